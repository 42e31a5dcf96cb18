// The builder's symbols, the ints that stand for them, and the guards on what was assumed of them.
#include "tracer/builder.h"

namespace framejit::tracer {
namespace {

using ir::Op;

// Leaves room for arithmetic on it in 64 bits.
constexpr int64_t kLargestSize = int64_t{1} << 40;
constexpr int kDeepestDerivation = 4;

}  // namespace

ir::Size Builder::new_symbol(int64_t hint, int64_t least) {
  hints_.insert(hint);
  return ir::Size(ir::Symbol{recording_.trace.symbol_count++, hint, least});
}

Value Builder::box(const ir::Size& size) {
  const ir::Size simple = assumptions_.simplify(size);
  if (simple.is_constant()) return integer(simple.hint());
  if (const auto found = boxes_.find(simple); found != boxes_.end()) return found->second;
  recording_.trace.sizes.push_back(simple);
  const Value value = define(emit(Op::kBoxSize, std::ssize(recording_.trace.sizes) - 1, {}),
                             PyRef::check(PyLong_FromLongLong(simple.hint())));
  Facts& facts = facts_[value.id];
  facts.source = mix(facts.source, std::hash<std::string>{}(print(simple)));
  facts.is_varying = facts.has_fixed_type = true;
  facts.is_guess = options_.dynamic == true;
  sizes_.emplace(value.id, simple);
  return boxes_[simple] = value;
}

std::optional<ir::Size> Builder::size_of(Value value) { return size_of(value, 0); }

std::optional<ir::Size> Builder::size_of(Value value, int depth) {
  if (is_sized(value)) return assumptions_.simplify(sizes_.at(value.id));
  if (!PyLong_CheckExact(value.object)) return std::nullopt;
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value.object, &overflow);
  if (overflow == 0 && !keep_varying(value)) return number;
  if (overflow != 0 || number > kLargestSize || number < -kLargestSize) return std::nullopt;

  // So `x[i:i + 4]` has four items whatever `i` is.
  if (const auto found = derivations_.find(value.id);
      found != derivations_.end() && depth < kDeepestDerivation) {
    const Derivation derivation = found->second;
    const std::optional<ir::Size> left = size_of(derivation.left, depth + 1);
    const std::optional<ir::Size> right = size_of(derivation.right, depth + 1);
    if (left && right) return sizes_[value.id] = derivation.arithmetic(*left, *right);
  }
  const ir::Size symbol = new_symbol(std::abs(number), number < 0 ? 1 : 0);
  recording_.trace.sizes.push_back(number < 0 ? -symbol : symbol);
  guard(Op::kBindSize, std::ssize(recording_.trace.sizes) - 1, {value});
  return sizes_[value.id] = recording_.trace.sizes.back();
}

void Builder::note_arithmetic(Value result, Arithmetic arithmetic, Value left, Value right) {
  derivations_[result.id] = {arithmetic, left, right};
}

void Builder::guard_assumptions() {
  std::vector<ir::Condition>& guarded = recording_.trace.conditions;
  while (guarded.size() < assumptions_.conditions().size()) {
    keep_unsteady_guards_apart();
    guarded.push_back(assumptions_.conditions()[guarded.size()]);
    emit(Op::kGuardCondition, std::ssize(guarded) - 1, {});
  }
}

bool Builder::decide(const ir::Condition& condition) {
  const bool answer = assumptions_.decide(condition);
  guard_assumptions();
  return answer;
}

// A segment's guards all come before its graph, so its first operator may use what its last found.
void Builder::simplify_operations() {
  std::vector<ir::Operation>& operations = recording_.trace.operations;
  const size_t first = std::exchange(earlier_operations_, operations.size());
  // A condition that is yet to be guarded belongs to the next segment.
  if (!has_symbols() || recording_.trace.conditions.size() < assumptions_.conditions().size())
    return;
  const auto simplify = [&](ir::Size& size) {
    if (!size.is_constant()) size = assumptions_.simplify(size);
  };
  for (ir::Operation& operation : std::span(operations).subspan(first)) {
    for_each_size(operation.call, simplify);
    for (ir::Graph::Input& input : operation.operand_types) {
      if (auto* type = std::get_if<ir::TensorType>(&input)) for_each_size(*type, simplify);
    }
  }
}

}  // namespace framejit::tracer
