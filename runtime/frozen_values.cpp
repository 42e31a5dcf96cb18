#include "runtime/frozen_values.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <set>
#include <string_view>

#include "guards/tensors.h"
#include "ir/convolution_layout.h"
#include "ir/freezing/constants.h"
#include "ir/freezing/weights.h"
#include "runtime/compiled_subgraph.h"
#include "runtime/tensor_layout.h"

// Declared here because their headers bring in pybind11 and most of ATen.
TORCH_API extern PyObject* ParameterClass;
TORCH_API PyObject* THPStorage_Wrap(c10::Storage storage);

namespace framejit::runtime {
namespace {

using ir::GraphValue;
using ir::Op;

// One trace may serve several models.
constexpr Py_ssize_t kMostMemos = 32;
constexpr size_t kSampledBytes = 256;

// What a weight was like when the frozen values were computed.
class Sighting {
 public:
  explicit Sighting(const at::Tensor& weight)
      : tensor_(weight.unsafeGetTensorImpl()),
        data_(weight.const_data_ptr()),
        version_(weight._version()),
        contents_(contents_of(weight)) {}

  [[nodiscard]] bool matches(const at::Tensor& weight) const {
    return weight.unsafeGetTensorImpl() == tensor_ && weight.const_data_ptr() == data_ &&
           weight._version() == version_ && contents_of(weight) == contents_;
  }

 private:
  // All of a vector, and the start of anything else. Batch norm writes its statistics, and a fused
  // optimizer its parameters, without making a new version.
  static std::string_view contents_of(const at::Tensor& weight) {
    const size_t bytes =
        at::detail::computeStorageNbytes(weight.sizes(), weight.strides(), weight.itemsize());
    return {static_cast<const char*>(weight.const_data_ptr()),
            weight.dim() == 1 ? bytes : std::min(bytes, kSampledBytes)};
  }

  const c10::TensorImpl* tensor_;
  const void* data_;
  int64_t version_;
  std::string contents_;
};

struct Memo {
  explicit Memo(size_t value_count) : values(value_count) {}

  std::vector<Sighting> sightings;
  std::set<const c10::StorageImpl*> storages;
  std::vector<PyRef> watchers;  // weak references, which drop the memo
  ValueTable values;
};

Memo& memo_in(PyObject* capsule) {
  return *static_cast<Memo*>(PyCapsule_GetPointer(capsule, nullptr));
}

class MemoisedValues final : public FrozenValues {
 public:
  MemoisedValues(const ir::freezing::Split& split, const CompiledGraph::Options& options,
                 const std::vector<GraphStep::Input>& inputs)
      : once_(split.once, options), value_count_(std::ranges::max(split.once.origins) + 1) {
    for (const GraphValue input : split.once.inputs())
      weights_.push_back({input, inputs[input].slot});
    const std::span rest_inputs = split.rest.inputs();
    for (size_t position = 0; position < rest_inputs.size(); ++position) {
      if (rest_inputs[position] >= inputs.size())
        results_.push_back({position, rest_inputs[position]});
    }
    const ir::GraphValues values(split.rest.graph);
    for (const ir::Graph::Node& node : split.rest.graph.nodes) {
      for (const uint32_t position : node.call.writes) {
        const GraphValue root = values[node.operands[position]].root;
        if (root < rest_inputs.size()) written_.insert(root);
      }
    }
  }
  MemoisedValues(const MemoisedValues&) = delete;
  MemoisedValues& operator=(const MemoisedValues&) = delete;
  // Through their watchers the memos hold the dict, unseen by the collector.
  ~MemoisedValues() override { PyDict_Clear(memos_.get()); }

  PyRef bind(Registers registers, GraphInput* inputs) const override {
    PyRef capsule = find_or_compute(registers);
    const Memo& memo = memo_in(capsule.get());
    for (const GraphValue input : written_) {
      if (memo.storages.contains(storage_of(*inputs[input].tensor))) return {};
    }
    for (const auto [position, value] : results_) inputs[position] = memo.values[value];
    return capsule;
  }

  [[nodiscard]] std::string describe() const override {
    return "frozen: " + std::to_string(results_.size()) + " tensors, from " +
           std::to_string(weights_.size()) + " parameters and buffers\n";
  }

 private:
  struct Weight {
    GraphValue value;
    Slot slot;

    [[nodiscard]] const at::Tensor& in(Registers registers) const {
      return guards::unwrap(slot.in(registers));
    }
  };
  struct Result {
    size_t position;  // among the inputs of the rest
    GraphValue value;
  };

  PyRef find_or_compute(Registers registers) const {
    size_t hash = 0;
    for (const Weight& weight : weights_)
      hash = c10::hash_combine(hash, reinterpret_cast<size_t>(weight.slot.in(registers)));
    const PyRef key = PyRef::check(PyLong_FromSize_t(hash));
    if (PyObject* found = PyDict_GetItem(memos_.get(), key.get())) {
      if (std::ranges::equal(memo_in(found).sightings, weights_,
                             [&](const Sighting& sighting, const Weight& weight) {
                               return sighting.matches(weight.in(registers));
                             }))
        return PyRef::borrow(found);
      PyDict_DelItem(memos_.get(), key.get());
    }
    if (PyDict_Size(memos_.get()) >= kMostMemos) PyDict_Clear(memos_.get());
    PyRef capsule = compute(registers, key.get());
    if (PyDict_SetItem(memos_.get(), key.get(), capsule.get()) < 0) throw PythonError();
    return capsule;
  }

  PyRef compute(Registers registers, PyObject* key) const {
    auto memo = std::make_unique<Memo>(value_count_);
    // Called with a dead reference, this is `memos.pop(key, reference)`.
    const PyRef drop = PyRef::check(
        PyMethod_New(PyRef::check(PyObject_GetAttrString(memos_.get(), "pop")).get(), key));
    for (const Weight& weight : weights_) {
      const at::Tensor& tensor = weight.in(registers);
      memo->sightings.emplace_back(tensor);
      memo->storages.insert(storage_of(tensor));
      // On the storage, because `swap_tensors` refuses a tensor that has a weak reference.
      const PyRef storage = PyRef::check(THPStorage_Wrap(tensor.storage()));
      memo->watchers.push_back(PyRef::check(PyWeakref_NewRef(storage.get(), drop.get())));
      memo->values.borrow(weight.value, {&tensor});
    }
    bool is_committed = false;
    once_.run(memo->values, nullptr, is_committed);
    return PyRef::check(
        PyCapsule_New(memo.release(), nullptr, [](PyObject* self) { delete &memo_in(self); }));
  }

  CompiledSubgraph once_;
  size_t value_count_;
  std::vector<Weight> weights_;
  std::vector<Result> results_;
  std::set<GraphValue> written_;  // inputs of the rest
  PyRef memos_ = PyRef::check(PyDict_New());
};

}  // namespace

std::unordered_set<ir::ValueId> find_weights(const ir::Trace& trace,
                                             const std::vector<PyObject*>& constants) {
  const auto is_in_module = [&](const ir::Instruction& load) {
    if (load.op != Op::kLookup || trace[load.operands[0]].op != Op::kLookup) return false;
    const ir::Instruction& key = trace[trace[load.operands[0]].operands[1]];
    if (key.op != Op::kConstant || !PyUnicode_Check(constants[key.immediate])) return false;
    const std::string name = utf8(constants[key.immediate]);
    return name == "_parameters" || name == "_buffers";
  };
  std::unordered_set<ir::ValueId> parameters;
  std::unordered_set<ir::ValueId> weights;
  for (const ir::Instruction& guard : trace.instructions) {
    if (guard.op == Op::kGuardType && guard.immediate == as_type(ParameterClass)->tp_version_tag)
      parameters.insert(guard.operands[0]);
    if (guard.op != Op::kGuardTensor) continue;
    const ir::ValueId tensor = guard.operands[0];
    const c10::DispatchKeySet keys(c10::DispatchKeySet::RAW,
                                   trace.tensor_guards[guard.immediate].dispatch_keys);
    if (keys.has(c10::DispatchKey::ADInplaceOrView) &&
        (parameters.contains(tensor) || is_in_module(trace[tensor])))
      weights.insert(tensor);
  }
  return weights;
}

std::optional<ir::Graph> freeze(const ir::Graph& graph, const std::vector<bool>& is_weight,
                                const CompiledGraph::Options& options, GraphStep& step) {
  const bool may_pack = at::hasMKLDNN() && at::globalContext().userEnabledMkldnn();
  std::optional<ir::freezing::Split> split = ir::freezing::split_off_constants(
      options.fuse ? ir::freezing::prepare_weights(graph, is_weight, may_pack) : graph, is_weight);
  if (!split) return std::nullopt;
  step.frozen = std::make_shared<MemoisedValues>(*split, options, step.inputs);
  const std::vector<GraphStep::Input> whole = std::exchange(step.inputs, {});
  for (const GraphValue input : split->rest.inputs())
    step.inputs.push_back(input < whole.size() ? whole[input] : GraphStep::Input{{-1, Py_None}});
  return options.fuse ? ir::lay_out_for_convolutions(split->rest.graph) : split->rest.graph;
}

}  // namespace framejit::runtime
