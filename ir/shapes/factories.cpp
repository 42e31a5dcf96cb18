#include "ir/shapes/rules.h"

namespace framejit::ir::shapes {
namespace {

Rule sized_by(size_t position) {
  return dense([position](ShapeCall& call) { return call.sizes(position); });
}

Shape like_other(ShapeCall& call) {
  call.ignore(0);
  return call.sizes(1);
}

Shape identity(ShapeCall& call) { return {call.size(0), call.size(0)}; }
Shape rectangle(ShapeCall& call) { return {call.size(0), call.size(1)}; }

Shape range(Decisions& decisions, const Size& start, const Size& end, int64_t step) {
  decisions.require(step > 0 ? end >= start : end <= start);
  return {ceil_div(end - start, step)};
}

Shape range_to(ShapeCall& call) { return range(call, 0, call.size(0), 1); }
Shape range_between(ShapeCall& call) { return range(call, call.size(0), call.size(1), 1); }
Shape range_in_steps(ShapeCall& call) {
  return range(call, call.size(0), call.size(1), call.integer(2));
}

// Eager checks bounds against the dtype, so those of a narrower one stay pinned.
bool gives_int64(const ShapeCall& call) { return call.observed().type->dtype == DType::kInt64; }

Shape integers_below(ShapeCall& call) {
  if (gives_int64(call)) call.require(call.size(0) > 0);
  return call.sizes(1);
}

Shape integers_between(ShapeCall& call) {
  if (gives_int64(call)) call.require(call.size(0) < call.size(1));
  return call.sizes(2);
}

Shape permutation(ShapeCall& call) { return {gives_int64(call) ? call.size(0) : call.integer(0)}; }

void add_strided(ShapeCall& call, size_t position) {
  const Shape strides = call.sizes(position + 1);
  for (const Size& stride : strides) call.require(stride >= 0);
  call.add_new(call.sizes(position), strides);
}

void empty_strided(ShapeCall& call) { add_strided(call, 0); }
void new_empty_strided(ShapeCall& call) {
  call.ignore(0);
  add_strided(call, 1);
}

}  // namespace

RuleRows factory_rules() {
  return {
      {"empty.memory_format full ones rand rand.generator randn randn.generator zeros",
       sized_by(0)},
      {"linspace logspace normal.float_float", sized_by(2)},
      {"new_empty new_full new_ones new_zeros", dense(like_other)},
      {"eye", dense(identity)},
      {"eye.m", dense(rectangle)},
      {"arange", dense(range_to)},
      {"arange.start", dense(range_between)},
      {"arange.start_step", dense(range_in_steps)},
      {"randint randint.generator", dense(integers_below)},
      {"randint.low randint.low_generator", dense(integers_between)},
      {"randperm randperm.generator", dense(permutation)},
      {"empty_strided", empty_strided},
      {"new_empty_strided", new_empty_strided},
  };
}

}  // namespace framejit::ir::shapes
