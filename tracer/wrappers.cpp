// Callables written in C that call on: those of `functools` and `operator`, and our own.
#include <algorithm>

#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

// Makes the object, and keeps copies of the arguments that it is made with, from `first` on.
Value allocate_with_bound_arguments(Tracer& t, Value callee, const Arguments& a, ptrdiff_t first) {
  const Value wrapper = t.values.allocate(callee, a);
  const Value keywords = t.heap.new_dict();
  for (size_t index = a.positional(); index < a.size(); ++index) {
    t.heap.insert(keywords, t.values.constant(items_of(a.keywords)[index - a.positional()]),
                  a[index]);
  }
  const auto values = a.values.begin();
  const Value arguments =
      t.heap.new_tuple({values + first, values + static_cast<ptrdiff_t>(a.positional())});
  t.heap.remember(wrapper, kBoundArguments, arguments);
  t.heap.remember(wrapper, kBoundKeywords, keywords);
  t.values.pin(arguments);
  t.values.pin(keywords);
  return wrapper;
}

Outcome model_partial(Tracer& t, Value callee, const Arguments& a) {
  if (a.positional() == 0 || t.values.guard_type(a[0]) == as_type(callee.object)) {
    throw Decline{"it merges with another partial"};
  }
  const Value partial = allocate_with_bound_arguments(t, callee, a, 1);
  t.heap.remember(partial, cpython::kPartialFunction, a[0]);
  return partial;
}

Outcome model_partial_call(Tracer& t, Value /*callee*/, const Arguments& a) {
  const Value partial = a[0];
  Value arguments = t.heap.remembered(partial, kBoundArguments);
  Value keywords = t.heap.remembered(partial, kBoundKeywords);
  if (!keywords || t.heap.remembered(partial, cpython::kPartialKeywords)) {
    arguments = t.heap.field(partial, cpython::kPartialArguments);
    keywords = t.heap.field(partial, cpython::kPartialKeywords);
  }
  const Value function = t.heap.field(partial, cpython::kPartialFunction);
  return stand_in(t, "standins.call_partial",
                  a.without_first().after({function, arguments, keywords}));
}

// `itemgetter`, `attrgetter` and `methodcaller`.
Outcome model_getter(Tracer& t, Value callee, const Arguments& a) {
  return allocate_with_bound_arguments(t, callee, a, 0);
}

Outcome model_getter_call(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  Value arguments = t.heap.remembered(a[0], kBoundArguments);
  Value keywords = t.heap.remembered(a[0], kBoundKeywords);
  const Value type = t.heap.type_of(a[0]);
  if (!keywords) {  // It shows what it was made with only to `pickle`.
    const Value recipe =
        t.values.query(t.values.constant(find_special(t, a[0], "__reduce__")), {a[0]});
    if (!t.values.is_same_object(t.heap.item(recipe, 0), type)) throw Decline{"it has keywords"};
    arguments = t.heap.item(recipe, 1);
    keywords = t.heap.new_dict();
  }
  const Value step = t.values.constant(PyDict_GetItem(known_object("GETTERS"), type.object));
  return inline_call(t, step, {arguments, keywords, a[1]});
}

// A hit of an `lru_cache` is a read among the guards. The call itself still has to count it.
Outcome model_cached_call(Tracer& t, Value /*callee*/, const Arguments& a) {
  Arguments key({a[0], t.values.constant(a.keywords == nullptr ? Py_None : a.keywords)});
  for (const Value argument : a.without_first().values) {
    if (!t.heap.is_inert_key(argument)) throw Decline{"an argument has a __hash__ of its own"};
    key.values.push_back(argument);
  }
  const Value result =
      t.values.query_unless(cpython::empty_slot, t.values.known("natives.cached_result"), key);
  if (!result) throw Decline{"its cache did not hold the result"};
  t.values.is_same_object(result, t.values.or_empty({}));
  t.values.write(a[0], a.without_first());
  return result;
}

// Objects that only pass their calls on: a staticmethod, or a callable that we compiled.
Outcome model_forwarding_call(Tracer& t, Value /*callee*/, const Arguments& a) {
  return call(t, t.heap.field(a[0], cpython::kWrappedCallable), a.without_first());
}

Outcome model_operator_call(Tracer& t, Value /*callee*/, const Arguments& a) {
  if (a.positional() == 0) throw Decline{"it raises"};
  return call(t, a[0], a.without_first());
}

}  // namespace

void add_wrapper_models(Rules& rules) {
  rules.add("functools.partial", model_partial);
  rules.add("vars(functools.partial)['__call__']", model_partial_call);
  rules.add("tuple(GETTERS)", model_getter);
  rules.add("_own(GETTERS, '__call__')", model_getter_call);
  rules.add("vars(CACHE_WRAPPER)['__call__']", model_cached_call);
  rules.add("vars(staticmethod)['__call__'], vars(Compiled)['__call__']", model_forwarding_call);
  rules.add("operator.call", model_operator_call);
}

}  // namespace framejit::tracer
