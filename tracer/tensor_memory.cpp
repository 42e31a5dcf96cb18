#include "tracer/tensor_memory.h"

#include <algorithm>
#include <iterator>

#include "guards/tensor_memory.h"
#include "ir/layout.h"
#include "tracer/tensor_types.h"

namespace framejit::tracer {
namespace {

using ir::Op;

bool is_one(const ir::Argument& argument) {
  return argument == ir::Argument{int64_t{1}} || argument == ir::Argument{1.0};
}

bool is_counter(const ir::TensorType& type) {
  using enum ir::DType;
  return type.device.kind == ir::DeviceKind::kCpu && ir::element_count(type.sizes) == 1 &&
         (type.dtype == kFloat32 || type.dtype == kFloat64 || type.dtype == kInt64);
}

}  // namespace

TensorMemory::Segment& TensorMemory::segment() {
  if (segment_.number != builder_.segment()) segment_ = {builder_.segment()};
  return segment_;
}

Value TensorMemory::root_of(Value tensor) const {
  const ir::Trace& trace = builder_.recording().trace;
  while (!builder_.is_before_segment(tensor) && trace[tensor.id].op == Op::kResult) {
    const ir::Instruction& call = trace[trace[tensor.id].operands[0]];
    const auto& alias =
        trace.operations[call.immediate].call.results[trace[tensor.id].immediate].alias;
    if (!alias) break;
    tensor = builder_.value(call.operands[alias->operand]);
  }
  return tensor;
}

// The constant that `tensor.add_(other)` adds. `other` may be a `torch.tensor(number)`.
Value TensorMemory::increment_of(const ObservedCall& observed, const Values& operands) {
  const ir::Call& call = observed.call;
  if (call.name != "aten::add_.Tensor" || !is_one(call.arguments[2]) ||
      !is_counter(observed.operand_types[0]))
    return {};
  const auto& other = call.arguments[1].value;
  if (const auto* integer = std::get_if<int64_t>(&other)) return builder_.integer(*integer);
  if (const auto* real = std::get_if<double>(&other))
    return builder_.constant(PyRef::check(PyFloat_FromDouble(*real)));
  if (observed.operands.size() != 2 || builder_.is_before_segment(operands[1]) ||
      segment().unpredictable.contains(operands[1].id) || !is_counter(observed.operand_types[1]) ||
      observed.operand_types[1].dtype != observed.operand_types[0].dtype) {
    return {};
  }
  const ir::Trace& trace = builder_.recording().trace;
  if (trace[operands[1].id].op != Op::kResult) return {};
  const ir::Instruction& maker = trace[trace[operands[1].id].operands[0]];
  if (!trace.operations[maker.immediate].call.name.starts_with("aten::clone") ||
      trace[maker.operands[0]].op != Op::kConstant)
    return {};
  return builder_.constant(
      PyRef::check(guards::item_after(builder_.value(maker.operands[0]).object, {})));
}

void TensorMemory::note(const ObservedCall& observed, const Values& operands) {
  for (const uint32_t position : observed.call.writes) {
    const Value root = root_of(operands[position]);
    const bool is_known =
        segment().increments.contains(root.id) || segment().unpredictable.contains(root.id);
    if (!is_known && builder_.is_before_segment(root)) {
      builder_.pin(root);
      segment().written.push_back(root);
    }
    const bool is_direct = root == operands[position] && builder_.is_before_segment(root);
    if (const Value increment = is_direct ? increment_of(observed, operands) : Value{}) {
      segment().increments[root.id].push_back(increment);
    } else {
      segment().unpredictable.insert(root.id);
    }
  }
}

Value TensorMemory::read_item(Value tensor) {
  if (!builder_.is_before_segment(tensor) || !is_counter(observed_type(tensor))) return {};
  Segment& now = segment();
  if (now.unpredictable.contains(tensor.id)) return {};
  Values apart = now.read;
  if (std::ranges::count(apart, tensor) == 0) apart.push_back(tensor);
  const size_t read_count = apart.size();
  std::unordered_set<ir::ValueId> is_read;
  for (const Value each : apart) is_read.insert(each.id);
  std::ranges::copy_if(now.written, std::back_inserter(apart),
                       [&](Value each) { return !is_read.contains(each.id); });
  std::vector<PyObject*> objects(apart.size());
  std::ranges::transform(apart, objects.begin(), &Value::object);
  if (std::ranges::count(objects, nullptr) > 0 || !guards::are_apart(objects, read_count))
    return {};

  builder_.pin(tensor);
  now.read.assign(apart.begin(), apart.begin() + static_cast<ptrdiff_t>(read_count));
  if (!now.written.empty()) builder_.guard_apart(read_count, apart);
  const auto increments = now.increments.find(tensor.id);
  // The real tensor has had its increments already, so it gives the answer as it is.
  const Value item = builder_.query_with_answer(
      builder_.known("natives.item_after"),
      Arguments(increments != now.increments.end() ? increments->second : Values{}).after({tensor}),
      PyRef::check(guards::item_after(tensor.object, {})));
  builder_.mark_varying(item);
  return item;
}

bool TensorMemory::rule_out_overlap(const ObservedCall& observed, const Values& operands) {
  for (const uint32_t position : observed.call.writes) {
    const Value target = root_of(operands[position]);
    for (const Value operand : operands) {
      const Value other = root_of(operand);
      if (operand == operands[position]) continue;
      // Views of one tensor lie as they did when the operator accepted them.
      if (other == target && builder_.has_symbols()) return false;
      if (other == target || !builder_.is_before_segment(target) ||
          !builder_.is_before_segment(other))
        continue;
      if (!target || !other || guards::share_storage(target.object, other.object)) return false;
      builder_.specialize(builder_.query(builder_.known("natives.share_storage"), {target, other}));
    }
  }
  return true;
}

}  // namespace framejit::tracer
