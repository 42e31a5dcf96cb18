#include "tracer/tensor_types.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "guards/tensors.h"
#include "ir/layout.h"
#include "tracer/cpython/internals.h"

namespace framejit::tracer {
namespace {

// Parameters keep their shapes, so that only a trace that serves many layers sees them change.
constexpr size_t kManyParameterShapes = 8;
constexpr Dims kAllDims = ~Dims{0};

bool has(Dims dims, size_t dim) { return ((dims >> dim) & 1U) != 0; }

bool has_same_hints(const ir::TensorType& a, const ir::TensorType& b) {
  return std::ranges::equal(a.sizes, b.sizes, {}, &ir::Size::hint, &ir::Size::hint) &&
         std::ranges::equal(a.strides, b.strides, {}, &ir::Size::hint, &ir::Size::hint);
}

// The dimensions that the user marked as dynamic, and as static.
std::pair<Dims, Dims> marks_of(PyObject* tensor, Py_ssize_t rank) {
  PyObject* attributes = fj_instance_dict(tensor, 0);
  if (attributes == nullptr || PyDict_GET_SIZE(attributes) == 0) return {};
  const PyRef marks =
      PyRef::check(PyObject_CallFunction(known_object("marked_dims"), "On", attributes, rank));
  return {PyLong_AsUnsignedLongLongMask(items_of(marks.get())[0]),
          PyLong_AsUnsignedLongLongMask(items_of(marks.get())[1])};
}

}  // namespace

ir::TensorType observed_type(Value tensor) {
  return guards::describe(guards::unwrap(tensor.object)).value_or(ir::TensorGuard{}).type;
}

bool has_symbols(const ir::TensorType& type) {
  return !std::ranges::all_of(type.sizes, &ir::Size::is_constant) ||
         !std::ranges::all_of(type.strides, &ir::Size::is_constant);
}

bool TensorTypes::needs_guard(Value tensor) const {
  const bool is_made_here = builder_.is_fresh(tensor) && !builder_.is_available(tensor);
  return !is_made_here && !guarded_.contains(tensor.id);
}

void TensorTypes::guard(Value tensor) {
  if (!needs_guard(tensor)) return;
  std::optional<ir::TensorGuard> guard = guards::describe(guards::unwrap(tensor.object));
  if (!guard) throw Decline{"it is passed a tensor that is not plain and strided"};
  Recording& recording = builder_.recording();
  guard->first_new_symbol = recording.trace.symbol_count;
  Freedom freedom;
  if (const ir::TensorType* last = last_type(tensor.id);
      last != nullptr && has_same_hints(*last, guard->type)) {
    guard->type.sizes = last->sizes;
    guard->type.strides = last->strides;
  } else {
    freedom = choose_freedom(tensor, guard->type);
    generalize(guard->type, freedom);
  }
  guards_[tensor.id] = recording.trace.tensor_guards.size();
  recording.trace.tensor_guards.push_back(std::move(*guard));
  builder_.guard(ir::Op::kGuardTensor, std::ssize(recording.trace.tensor_guards) - 1, {tensor});
  if (freedom.is_learned)
    recording.speculations[recording.trace.size() - 1] = builder_.source(tensor);
  guarded_.insert(tensor.id);
}

TensorTypes::Freedom TensorTypes::choose_freedom(Value tensor, const ir::TensorType& type) {
  const RecordingOptions& options = builder_.options();
  const bool is_computed =
      builder_.is_varying(tensor) || builder_.recording().trace[tensor.id].op == ir::Op::kResult;
  const bool is_parameter = is_exactly(tensor.object, "torch.nn.Parameter");
  const auto [marked_dynamic, marked_static] = marks_of(tensor.object, std::ssize(type.sizes));
  Dims presumed = marked_dynamic | (presumed_.contains(tensor.id) ? presumed_[tensor.id] : 0);
  if (options.dynamic == true && !is_parameter) presumed = kAllDims;
  for (size_t dim = 0; is_computed && !is_parameter && dim < type.sizes.size(); ++dim) {
    if (builder_.is_hint_of_symbol(type.sizes[dim].hint())) presumed |= Dims{1} << dim;
  }

  Freedom freedom{presumed, 0, !is_parameter && (options.dynamic != false || is_computed)};
  const Source source = builder_.source(tensor);
  options.history.note_shape(source, ir::hints_of(type.sizes), ir::hints_of(type.strides));
  ValueHistory::Shapes& seen = options.history.shapes(source, type.sizes.size());
  if (freedom.is_learned || (options.dynamic != false && seen.changes >= kManyParameterShapes)) {
    freedom.sizes = seen.varying_sizes |= presumed;
    freedom.strides = seen.varying_strides;
  }
  // A slice's outer strides follow from the sizes of what it was cut from.
  const auto is_gapless = [](const ir::Size& stride) { return stride.hint() == 1; };
  if (presumed != 0 && std::ranges::any_of(type.strides, is_gapless)) freedom.strides = kAllDims;
  freedom.sizes &= ~marked_static;
  presume(tensor, freedom.sizes);
  return freedom;
}

// Sizes 0 and 1 stay constant: they broadcast, and make strides meaningless.
void TensorTypes::generalize(ir::TensorType& type, const Freedom& freedom) {
  if (freedom.sizes == 0 && freedom.strides == 0) return;
  std::vector<size_t> inner_first(type.sizes.size());
  std::iota(inner_first.begin(), inner_first.end(), 0);
  for (const size_t dim : inner_first) {
    const int64_t size = type.sizes[dim].hint();
    if (has(freedom.sizes, dim) && size > 1) type.sizes[dim] = builder_.new_symbol(size, 2);
  }
  std::ranges::stable_sort(inner_first, {}, [&](size_t dim) { return type.strides[dim].hint(); });
  std::map<int64_t, ir::Size> explained = {{0, 0}, {1, 1}};
  for (const size_t dim : inner_first) {
    ir::Size& stride = type.strides[dim];
    if (const auto found = explained.find(stride.hint()); found != explained.end()) {
      stride = found->second;
    } else if (has(freedom.strides, dim)) {
      stride = builder_.new_symbol(stride.hint(), 2);
      explained.emplace(stride.hint(), stride);
    }
    const ir::Size extent = stride * type.sizes[dim];
    explained.try_emplace(extent.hint(), extent);
  }
}

const ir::TensorType* TensorTypes::last_type(ir::ValueId tensor) const {
  const ir::Trace& trace = builder_.recording().trace;
  if (const auto found = guards_.find(tensor); found != guards_.end()) {
    return &trace.tensor_guards[found->second].type;
  }
  if (trace[tensor].op != ir::Op::kResult) return nullptr;
  const ir::Call& call = trace.operations[trace[trace[tensor].operands[0]].immediate].call;
  const std::optional<ir::TensorType>& type = call.results[trace[tensor].immediate].type;
  return type ? &*type : nullptr;
}

const ir::TensorType* TensorTypes::symbolic_type(Value tensor) const {
  const ir::TensorType* type = builder_.has_symbols() ? last_type(tensor.id) : nullptr;
  return type != nullptr && has_symbols(*type) ? type : nullptr;
}

Dims TensorTypes::varying_dims(ir::ValueId tensor) const {
  const auto presumed = presumed_.find(tensor);
  Dims dims = presumed == presumed_.end() ? 0 : presumed->second;
  if (const ir::TensorType* type = symbolic_type({tensor})) {
    for (size_t dim = 0; dim < type->sizes.size(); ++dim) {
      if (!builder_.assumptions().simplify(type->sizes[dim]).is_constant()) dims |= Dims{1} << dim;
    }
  }
  return dims;
}

}  // namespace framejit::tracer
