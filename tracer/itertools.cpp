// The classes of `itertools`. The real iterator keeps pace, so that it can escape at any time.
#include <algorithm>
#include <ranges>

#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using Step = Iteration::Kind;

constexpr size_t kMostItems = 4'096;

// An itertools class around one generator that does its work keeps its type, and needs no state.
Outcome model_chain_or_slice(Tracer& t, Value callee, const Arguments& a) {
  const bool is_chain = is_known(callee.object, "itertools.chain");
  a.expect(is_chain ? 0 : 2, a.size());
  const bool only_forwards = a.size() == (is_chain ? 1 : 2) &&
                             t.values.guard_type(a[0]) == &PyGen_Type &&
                             (is_chain || t.values.is_same_object(a[1], t.values.none()));
  if (only_forwards)
    return new_iterator(t, callee, a, {Step::kComputed, t.values.known("next"), {a[0]}});
  if (is_chain) return stand_in(t, "standins.chain", a);
  for (const Value bound : a.without_first().values) {
    if (!t.values.is_same_object(bound, t.values.none())) constant_index(t, bound);
  }
  Arguments trial = a;
  trial.values[0] = t.heap.new_tuple({});
  t.values.allocate(callee, trial);  // Declines bounds that are out of range.
  return stand_in(t, "standins.islice", a);
}

// For an iterator whose items are all known once it is made.
Value iterator_over(Tracer& t, Value callee, const Arguments& a, const Values& items) {
  const Value sequence = t.heap.new_tuple(items);
  t.values.pin(sequence);
  return new_iterator(t, callee, a, {Step::kSequence, sequence});
}

// The argument at that position or with that name, or nothing.
Value argument(const Arguments& a, size_t position, const char* name) {
  if (position < a.positional()) return a[position];
  for (size_t index = a.positional(); index < a.size(); ++index) {
    if (utf8(items_of(a.keywords)[index - a.positional()]) == name) return a[index];
  }
  return {};
}

// `count` and `cycle`, which never end.
Outcome model_of_constants(Tracer& t, Value callee, const Arguments& a) {
  for (const Value each : a.values) {
    // Equal sets need not iterate alike.
    if (!is_deeply_plain(each.object) || PyFrozenSet_Check(each.object) || !freeze(t, each))
      throw Decline{"its arguments are not constants"};
  }
  return new_iterator(t, callee, a, {Step::kConstant, callee});
}

Outcome model_repeat(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1, 2);
  if (a.size() == 1)
    return new_iterator(t, callee, a,
                        {Step::kComputed, t.values.known("standins.identity"), {a[0]}});
  if (t.values.is_varying(a[1])) throw Decline{"its count varies"};
  const size_t count = std::max<Py_ssize_t>(0, constant_index(t, a[1]));
  if (count > kMostItems) throw Decline{"it is long"};
  return iterator_over(t, callee, a, Values(count, a[0]));
}

// These read their pools at once. The same call on ranges tells which members each item has.
Outcome model_combinatorial(Tracer& t, Value callee, const Arguments& a) {
  const size_t pool_count = is_known(callee.object, "itertools.product") ? a.positional() : 1;
  if (a.positional() == 0) throw Decline{"these arguments are not modelled"};
  for (const Value count : a.values | std::views::drop(pool_count)) {
    if (t.values.is_varying(count) || constant_index(t, count) < 1)
      throw Decline{"its count varies, or is not positive"};
  }
  std::vector<Values> pools;
  Arguments on_ranges = a;
  for (Value& pool : on_ranges.values | std::views::take(pool_count)) {
    if (t.values.guard_type(pool) != &PyTuple_Type) {
      const Value count = t.values.integer(static_cast<Py_ssize_t>(pool_count));
      return stand_in(t, "standins.call_with_tuples", a.after({callee, count}));
    }
    if (t.heap.has_many_sizes(pool)) throw Decline{"the length varies"};
    pools.push_back(t.heap.items(pool));
    pool = call(t, "range", {t.values.integer(std::ssize(pools.back()))});
  }
  const Value positions = t.values.allocate(callee, on_ranges);
  Values items;
  while (const PyRef row = PyRef::steal(PyIter_Next(positions.object))) {
    if (items.size() == kMostItems) throw Decline{"it is long"};
    Values members;
    for (PyObject* position : items_of(row.get()))
      members.push_back(pools[members.size() % pools.size()][PyLong_AsSize_t(position)]);
    items.push_back(t.heap.new_tuple(members));
  }
  return iterator_over(t, callee, a, items);
}

Outcome model_starmap(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  return wrap_iterators(t, callee, a, 1, 2, "standins.next_of_starmap", a.values);
}

Outcome model_filterfalse(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  return wrap_iterators(t, callee, a, 1, 2, "standins.next_of_filterfalse", a.values);
}

Outcome model_compress(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  return wrap_iterators(t, callee, a, 0, 2, "standins.next_of_compress", a.values);
}

// For a class that ends with its source's first error. A stand-in does so only if the source does.
void expect_final_errors(Tracer& t, Value source) {
  if (t.values.guard_type(source)->tp_iter == PyObject_SelfIter && !PyGen_Check(source.object) &&
      !is_listed(as_object(source.type()), "SIMPLE_ITERATOR_TYPES")) {
    throw Decline{"its source could go on after an error"};
  }
}

Outcome model_batched(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  expect_final_errors(t, a[0]);
  if (constant_index(t, a[1]) < 1) throw Decline{"it raises"};
  return wrap_iterators(t, callee, a, 0, 1, "standins.next_of_batched", a.values);
}

Outcome model_zip_longest(Tracer& t, Value callee, const Arguments& a) {
  const Value fill = argument(a, a.size(), "fillvalue");
  Values parts = {fill ? fill : t.values.none()};
  for (const Value source : a.values | std::views::take(a.positional())) {
    expect_final_errors(t, source);
    parts.push_back(source);
  }
  return wrap_iterators(t, callee, a, 0, a.positional(), "standins.next_of_zip_longest", parts);
}

// Gives the stand-in the iterator itself, and the offsets of the fields that hold its state.
void share_fields(Tracer& t, Value iterator, const std::map<Py_ssize_t, Value>& fields) {
  Values& parts = t.heap.iteration(iterator)->parts;
  parts.push_back(iterator);
  for (const auto& [offset, initial] : fields) {
    t.heap.remember(iterator, offset, initial);
    parts.push_back(t.values.integer(offset));
  }
}

Outcome model_pairwise(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  expect_final_errors(t, a[0]);
  const Outcome iterator = wrap_iterators(t, callee, a, 0, 1, "standins.next_of_pairwise", {a[0]});
  if (iterator) share_fields(t, iterator, {{cpython::kPairwisePrevious, {}}});
  return iterator;
}

Outcome model_accumulate(Tracer& t, Value callee, const Arguments& a) {
  if (a.positional() == 0) throw Decline{"these arguments are not modelled"};
  const Value function = argument(a, 1, "func");
  const Value initial = argument(a, a.size(), "initial");
  const Outcome iterator = wrap_iterators(t, callee, a, 0, 1, "standins.next_of_accumulate",
                                          {a[0], function ? function : t.values.none()});
  if (!iterator) return iterator;
  share_fields(t, iterator,
               {{cpython::kAccumulatedTotal, {}},
                {cpython::kAccumulateInitial, initial ? initial : t.values.none()}});
  return iterator;
}

Outcome model_field(Tracer& t, Value /*callee*/, const Arguments& a) {
  return t.values.or_empty(t.heap.field(a[0], constant_index(t, a[1])));
}

Outcome model_set_field(Tracer& t, Value /*callee*/, const Arguments& a) {
  t.heap.set_field(a[0], constant_index(t, a[1]), a[2]);
  return t.values.none();
}

}  // namespace

void add_itertools_models(Rules& rules) {
  rules.add("itertools.chain, itertools.islice", model_chain_or_slice);
  rules.add("itertools.count, itertools.cycle", model_of_constants);
  rules.add("itertools.repeat", model_repeat);
  rules.add("COMBINATORIAL_TYPES", model_combinatorial);
  rules.add("itertools.starmap", model_starmap);
  rules.add("itertools.filterfalse", model_filterfalse);
  rules.add("itertools.compress", model_compress);
  rules.add("itertools.batched", model_batched);
  rules.add("itertools.zip_longest", model_zip_longest);
  rules.add("itertools.pairwise", model_pairwise);
  rules.add("itertools.accumulate", model_accumulate);
  rules.add("natives.field", model_field);
  rules.add("natives.set_field", model_set_field);
}

}  // namespace framejit::tracer
