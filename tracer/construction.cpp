// Calling classes.
#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

// The class that `__new__` is asked for, if its instances can stay virtual.
Value class_to_make(Tracer& t, const Arguments& a) {
  if (a.positional() == 0 || !PyType_Check(a[0].object)) throw Decline{"it raises"};
  if (t.values.guard_class(a[0])->tp_finalize != nullptr) throw Decline{"the class has a __del__"};
  return a[0];
}

// These `__new__` methods leave their arguments to `__init__`.
Outcome model_blank_new(Tracer& t, Value callee, const Arguments& a) {
  const Value type = class_to_make(t, a);
  if (a.size() > 1 && is_known(callee.object, "object.__new__") &&
      (as_type(type.object)->tp_new != PyBaseObject_Type.tp_new ||
       as_type(type.object)->tp_init == PyBaseObject_Type.tp_init)) {
    throw Decline{"it raises"};
  }
  const Value object = t.values.allocate(callee, {type}, type);
  t.heap.mark_blank(object);
  return object;
}

Outcome model_tuple_new(Tracer& t, Value callee, const Arguments& a) {
  const Value type = class_to_make(t, a);
  a.expect(1, 2);
  Value source = a.size() == 2 ? a[1] : t.heap.new_tuple({});
  t.values.guard_type(source);
  if (!is_list_or_tuple(source)) return stand_in(t, "standins.new_tuple", a);
  const Values items = t.heap.items(source);
  if (!PyTuple_CheckExact(source.object)) source = t.heap.new_tuple(items);
  if (as_type(type.object) == &PyTuple_Type) return source;
  const Value tuple = t.values.allocate(callee, {type, source}, type);
  t.heap.remember_items(tuple, items);
  return tuple;
}

Outcome model_exception_new(Tracer& t, Value callee, const Arguments& a) {
  return t.values.allocate(callee, a, class_to_make(t, a));
}

Outcome model_exception_init(Tracer& t, Value callee, const Arguments& a) {
  if (!t.values.is_fresh(a[0])) throw Decline{"the exception is not new"};
  t.values.mutate(callee, a);
  t.heap.forget_fields(a[0]);
  return t.values.none();
}

Outcome model_object_init(Tracer& t, Value callee, const Arguments& a) {
  if (a.pass_to(callee.object)) return t.values.none();
  PyErr_Clear();
  throw Decline{"it raises"};
}

Outcome model_type(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  return t.heap.type_of(a[0]);
}

Outcome model_type_call(Tracer& t, Value /*callee*/, const Arguments& a) {
  return construct(t, a[0], a.without_first());
}

Outcome model_super(Tracer& t, Value callee, const Arguments& a) {
  if (a.size() == 0) throw GiveUp{"super() is kept as an object"};
  a.expect(2);
  if (!PyType_Check(a[0].object)) throw Decline{"it raises"};
  PyTypeObject* type = t.values.guard_class(a[0]);
  if (PyType_IsSubtype(t.values.guard_type(a[1]), type) == 0 &&
      (!PyType_Check(a[1].object) || PyType_IsSubtype(t.values.guard_class(a[1]), type) == 0)) {
    throw Decline{"it may raise"};
  }
  const Value result = t.values.allocate(callee, a);
  t.heap.remember(result, cpython::kSuperClass, a[0]);
  t.heap.remember(result, cpython::kSuperSelf, a[1]);
  return result;
}

Outcome model_slice(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1, 3);
  const Value slice = t.values.allocate(callee, a);
  const Value none = t.values.none();
  t.heap.remember_fixed(slice, cpython::kSliceStart, a.size() > 1 ? a[0] : none);
  t.heap.remember_fixed(slice, cpython::kSliceStop, a[a.size() > 1 ? 1 : 0]);
  t.heap.remember_fixed(slice, cpython::kSliceStep, a.size() > 2 ? a[2] : none);
  return slice;
}

Outcome model_method_type(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  if (t.values.guard_type(a[0]) != &PyFunction_Type ||
      t.values.is_same_object(a[1], t.values.none())) {
    throw Decline{"it binds no function"};
  }
  return bind_descriptor(t, a[0], a[1], {});
}

Outcome model_mapping_proxy(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  t.values.guard_type(a[0]);
  const Value proxy = t.values.allocate(callee, a);
  t.heap.remember_fixed(proxy, cpython::kProxiedMapping, a[0]);
  return proxy;
}

Outcome model_partial(Tracer& t, Value callee, const Arguments& a) {
  if (a.positional() == 0 || t.values.guard_type(a[0]) == as_type(callee.object)) {
    throw Decline{"it merges with another partial"};
  }
  const Value partial = t.values.allocate(callee, a);
  const Value keywords = t.heap.new_dict();
  for (size_t index = a.positional(); index < a.size(); ++index) {
    t.heap.insert(keywords, t.values.constant(items_of(a.keywords)[index - a.positional()]),
                  a[index]);
  }
  const auto first = a.values.begin();
  const Value arguments =
      t.heap.new_tuple({first + 1, first + static_cast<ptrdiff_t>(a.positional())});
  t.heap.remember(partial, cpython::kPartialFunction, a[0]);
  t.heap.remember(partial, kBoundArguments, arguments);
  t.heap.remember(partial, kBoundKeywords, keywords);
  t.values.pin(arguments);
  t.values.pin(keywords);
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

// Objects that only pass their calls on: a staticmethod, or a callable that we compiled.
Outcome model_forwarding_call(Tracer& t, Value /*callee*/, const Arguments& a) {
  return call(t, t.heap.field(a[0], cpython::kWrappedCallable), a.without_first());
}

}  // namespace

Outcome construct(Tracer& t, Value type, const Arguments& arguments) {
  PyTypeObject* made = t.values.guard_class(type);
  const Value allocator = class_attribute(t, made, intern("__new__"));
  if (!allocator || made->tp_new == nullptr) throw Decline{"it raises"};
  if (!PyCFunction_Check(allocator.object)) {
    return stand_in(t, "standins.construct", arguments.after({type}));
  }
  const Rule* rule = Rules::instance().find(allocator.object);
  if (rule == nullptr) throw Decline{"the class is written in C"};
  const Value initializer = class_attribute(t, made, intern("__init__"));
  const bool needs_no_init = is_known(initializer.object, "object.__init__");
  if (is_known(allocator.object, "tuple.__new__") && !needs_no_init) {
    return stand_in(t, "standins.construct", arguments.after({type}));
  }
  t.values.guard_identity(allocator);
  const Outcome object = rule->model(t, allocator, arguments.after({type}));
  if (needs_no_init) return object;
  return stand_in(t, "standins.initialize", arguments.after({object}));
}

void add_construction_models(Rules& rules) {
  rules.add("object.__new__, list.__new__, dict.__new__, set.__new__", model_blank_new);
  rules.add("tuple.__new__", model_tuple_new);
  rules.add("EXCEPTION_ALLOCATORS", model_exception_new);
  rules.add("EXCEPTION_INITIALIZERS", model_exception_init);
  rules.add("object.__init__", model_object_init);
  rules.add("type", model_type);
  rules.add("TYPE_CALL", model_type_call);
  rules.add("super", model_super);
  rules.add("slice", model_slice);
  rules.add("types.MethodType", model_method_type);
  rules.add("types.MappingProxyType", model_mapping_proxy);
  rules.add("functools.partial", model_partial);
  rules.add("vars(functools.partial)['__call__']", model_partial_call);
  rules.add("vars(staticmethod)['__call__'], vars(Compiled)['__call__']", model_forwarding_call);
}

}  // namespace framejit::tracer
