// Calling classes.
#include <algorithm>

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
  a.pass_or_decline(callee.object);
  return t.values.none();
}

Outcome model_type(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  return t.heap.type_of(a[0]);
}

Outcome model_type_call(Tracer& t, Value /*callee*/, const Arguments& a) {
  return construct(t, a[0], a.without_first());
}

// The class that the running method is written in, and its first argument.
Arguments implicit_super_arguments(Tracer& t) {
  const Frame& frame = t.frames.top();
  PyCodeObject* code = code_of(frame);
  const auto names = items_of(code->co_localsplusnames);
  const auto free_names = names.last(code->co_nfreevars);
  const auto cell = std::ranges::find(free_names, intern("__class__"));
  Value self = code->co_argcount > 0 && frame.slots[0] ? t.values.adopt(frame.slots[0]) : Value{};
  if (self && PySequence_Contains(PyRef::check(PyCode_GetCellvars(code)).get(), names[0]) > 0)
    self = t.heap.field(self, cpython::kCellContents);
  const Value type = cell == free_names.end()
                         ? Value{}
                         : t.heap.field(frame.slots[&*cell - names.data()], cpython::kCellContents);
  if (!type || !self || self.object == cpython::empty_slot)
    throw GiveUp{"super() finds no arguments"};
  return {type, self};
}

Outcome model_super(Tracer& t, Value callee, const Arguments& a) {
  if (a.size() == 0) return call(t, callee, implicit_super_arguments(t));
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
  rules.add(
      "object.__new__, list.__new__, dict.__new__, set.__new__, types.SimpleNamespace.__new__",
      model_blank_new);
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
}

}  // namespace framejit::tracer
