// iter(), next() and the interpreter's own iterators.
#include <algorithm>

#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using Step = Iteration::Kind;

// The item that a sequence or table iterator gives next, or nothing.
Value upcoming(Tracer& t, const Iteration& state) {
  if (state.kind == Step::kSequence) {
    const bool has_more = state.index >= 0 && state.index < t.heap.size(state.source);
    return has_more ? t.heap.item(state.source, state.index) : Value{};
  }
  if (state.is_stale || ordered_keys(t, state.source) != state.parts)
    throw Decline{"the keys changed meanwhile"};
  if (state.index < 0 || state.index == std::ssize(state.parts)) return {};
  const Value key = state.parts[state.index];
  if (state.kind == Step::kKeys) return key;
  const Value value = t.heap.find(state.source, key);
  return state.kind == Step::kValues ? value : t.heap.new_tuple({key, value});
}

Outcome advance(Tracer& t, Value iterator, Iteration& state) {
  if (state.kind == Step::kComputed) return call(t, state.source, Arguments(state.parts));
  if (state.kind != Step::kExhausted) {
    const bool is_constant = state.kind == Step::kConstant;
    Value item = is_constant ? Value{} : upcoming(t, state);
    const PyRef real = t.values.mutate(t.values.known("natives.advance"), {iterator});
    if (is_constant && real.get() != cpython::empty_slot) item = thaw(t, real.get());
    state.index += state.step;
    if (item) return item;
    state.kind = Step::kExhausted;
  }
  raise_new(t, PyExc_StopIteration, Arguments{});
}

Outcome model_iter(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  PyObject* method = find_special(t, a[0], "__iter__");
  if (method != nullptr && Py_IS_TYPE(method, &PyWrapperDescr_Type)) {
    return call_special(t, a[0], "__iter__");
  }
  if (method == nullptr || method == Py_None) throw Decline{"it has no __iter__"};
  return stand_in(t, "standins.get_iterator", a);
}

Outcome model_next(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1, 2);
  return a.size() == 1 ? next_item(t, a[0]) : stand_in(t, "standins.next_or_default", a);
}

Outcome model_container_next(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  if (Iteration* state = t.heap.iteration(a[0])) return advance(t, a[0], *state);
  const bool runs_no_code = is_listed(as_object(a[0].type()), "SIMPLE_ITERATOR_TYPES");
  return run_residual(t, {callee, a, runs_no_code ? Reach::kNothing : Reach::kAnything,
                          "the iterator was not made in this trace, or has escaped"});
}

Outcome model_sequence_iter(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  if (t.heap.has_many_sizes(a[0])) return iterator_of_varying_length(t, callee, a);
  return new_iterator(t, callee, a, {Step::kSequence, a[0]});
}

Outcome model_reversed(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  if (t.values.guard_type(a[0]) != &PyList_Type && !is_list_or_tuple(a[0])) {
    return call_special(t, a[0], "__reversed__");
  }
  return new_iterator(t, callee, a, {Step::kSequence, a[0], {}, t.heap.size(a[0]) - 1, -1});
}

Outcome model_zip(Tracer& t, Value callee, const Arguments& a) {
  bool is_strict = false;
  if (a.size() > a.positional()) {
    if (!PyBool_Check(a.values.back().object)) throw Decline{"`strict` is not a bool"};
    t.values.specialize(a.values.back());
    is_strict = a.values.back().object == Py_True;
  }
  const Values iterators(a.values.begin(),
                         a.values.begin() + static_cast<ptrdiff_t>(a.positional()));
  return wrap_iterators(t, callee, a, 0, a.positional(),
                        is_strict ? "standins.next_of_strict_zip" : "standins.next_of_zip",
                        iterators);
}

Outcome model_map(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2, a.size());
  const char* step =
      is_known(callee.object, "map") ? "standins.next_of_map" : "standins.next_of_filter";
  return wrap_iterators(t, callee, a, 1, a.size(), step, a.values);
}

Outcome model_enumerate(Tracer& t, Value callee, const Arguments& a) {
  if (a.positional() == 0 || a.size() > 2) throw Decline{"these arguments are not modelled"};
  if (a.size() == 2 && constant_index(t, a[1]) > PY_SSIZE_T_MAX / 2)
    throw Decline{"it counts too far"};
  const Outcome result = wrap_iterators(t, callee, a, 0, 1, "standins.next_of_enumerate", {a[0]});
  if (result) t.heap.iteration(result)->parts.push_back(result);
  return result;
}

Outcome model_take_count(Tracer& t, Value callee, const Arguments& a) {
  if (!t.values.is_fresh(a[0])) throw Decline{"the iterator has escaped"};
  return t.values.constant(t.values.mutate(callee, a));
}

}  // namespace

Value new_iterator(Tracer& t, Value callee, const Arguments& arguments, Iteration iteration) {
  const Value iterator = t.values.allocate(callee, arguments);
  t.heap.start_iteration(iterator, std::move(iteration));
  return iterator;
}

Outcome wrap_iterators(Tracer& t, Value callee, const Arguments& a, size_t first, size_t last,
                       const char* step, const Values& parts) {
  for (size_t index = first; index < last; ++index) {
    if (t.values.guard_type(a[index])->tp_iter != PyObject_SelfIter) {
      const auto number = [&](size_t n) { return t.values.integer(static_cast<Py_ssize_t>(n)); };
      if (PyIter_Check(a[index].object) != 0) throw Decline{"its iterator is written in Python"};
      return stand_in(t, "standins.call_with_iterators",
                      a.after({callee, number(first), number(last)}));
    }
  }
  const Value iterator = new_iterator(t, callee, a, {Step::kComputed, t.values.known(step), parts});
  if (std::ranges::any_of(parts, [&](Value part) { return t.values.is_varying(part); }))
    t.values.mark_varying(iterator);
  return iterator;
}

Value iterator_of_varying_length(Tracer& t, Value callee, const Arguments& a) {
  return run_residual(t, {callee, a, Reach::kNothing, "the number of items varies"});
}

Outcome iterate_constant(Tracer& t, Value callee, const Arguments& arguments) {
  arguments.expect(1);
  if (!is_plain(arguments[0].object)) throw Decline{"it is called on a subclass"};
  if (t.values.has_many_values(arguments[0]) ||
      (PyRange_Check(arguments[0].object) && t.values.is_varying(arguments[0]))) {
    return iterator_of_varying_length(t, callee, arguments);
  }
  // Equal sets need not iterate alike.
  if (PyFrozenSet_Check(arguments[0].object)) t.values.guard_identity(arguments[0]);
  t.values.specialize(arguments[0]);
  return new_iterator(t, callee, arguments, {Step::kConstant, arguments[0]});
}

Outcome next_item(Tracer& t, Value iterator) {
  if (Iteration* state = t.heap.iteration(iterator)) return advance(t, iterator, *state);
  return call_special(t, iterator, "__next__");
}

void add_iterator_models(Rules& rules) {
  rules.add("iter", model_iter);
  rules.add("next", model_next);
  rules.add("ITERATOR_STEPS", model_container_next);
  rules.add("list.__iter__, tuple.__iter__", model_sequence_iter);
  rules.add("reversed", model_reversed);
  rules.add("zip", model_zip);
  rules.add("map, filter", model_map);
  rules.add("enumerate", model_enumerate);
  rules.add("natives.take_count", model_take_count);
}

}  // namespace framejit::tracer
