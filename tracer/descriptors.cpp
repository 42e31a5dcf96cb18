// Binding the descriptors that classes hold.
#include <structmember.h>

#include "guards/tensors.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

Value new_method(Tracer& t, Value function, Value self) {
  const Value method = t.values.allocate(t.values.known("types.MethodType"), {function, self});
  t.heap.remember_fixed(method, cpython::kMethodFunction, function);
  t.heap.remember_fixed(method, cpython::kMethodSelf, self);
  return method;
}

Value bind_c_method(Tracer& t, Value descriptor, Value self) {
  t.values.guard_identity(descriptor);
  const bool is_slot = Py_IS_TYPE(descriptor.object, &PyWrapperDescr_Type);
  const Value bind = t.values.known(is_slot ? "types.WrapperDescriptorType.__get__"
                                            : "types.MethodDescriptorType.__get__");
  const Value method = t.values.allocate(
      bind, {descriptor, self, t.values.constant(as_object(PyDescr_TYPE(descriptor.object)))});
  t.heap.remember_fixed(method, is_slot ? cpython::kSlotWrapperDescriptor : kBoundDescriptor,
                        descriptor);
  t.heap.remember_fixed(method, is_slot ? cpython::kSlotWrapperSelf : cpython::kBuiltinSelf, self);
  return method;
}

Value bind_c_class_method(Tracer& t, Value descriptor, Value type) {
  t.values.guard_identity(descriptor);
  const Value method = t.values.allocate(t.values.known("types.ClassMethodDescriptorType.__get__"),
                                         {descriptor, t.values.none(), type});
  t.heap.remember_fixed(method, kBoundDescriptor, descriptor);
  t.heap.remember_fixed(method, cpython::kBuiltinSelf, type);
  return method;
}

// An attribute that C code computes from the object alone.
Outcome get_computed(Tracer& t, Value descriptor, Value instance) {
  const Value getter = getter_of(t, descriptor);
  PyTypeObject* owner = PyDescr_TYPE(descriptor.object);
  if (is_plain(instance.object)) {
    if (const Value result = fold(t, getter, {instance})) return result;
  }
  if (is_listed(as_object(owner), "SELF_DESCRIBING_TYPES"))
    return t.values.query(getter, {instance},
                          t.values.is_fresh(instance) ? Builder::Reuse::kNever
                                                      : Builder::Reuse::kUntilSettingsChange);
  const bool is_harmless = is_listed(as_object(owner), "HARMLESS_ATTRIBUTE_TYPES");
  return run_residual(t, {getter,
                          {instance},
                          is_harmless ? Reach::kNothing : Reach::kAnything,
                          "it computes " + label_of(descriptor.object) + " in C"});
}

Outcome get_member(Tracer& t, Value descriptor, Value instance) {
  const PyMemberDef* member = reinterpret_cast<PyMemberDescrObject*>(descriptor.object)->d_member;
  if (member->type != T_OBJECT && member->type != T_OBJECT_EX) {
    return get_computed(t, descriptor, instance);
  }
  if (member->offset == instance.type()->tp_dictoffset) return t.heap.instance_dict(instance);
  Value value = t.heap.remembered(instance, member->offset);
  if (!value || (member->flags & READONLY) == 0) value = t.heap.field(instance, member->offset);
  if (value) return value;
  if (member->type == T_OBJECT) return t.values.none();
  raise_missing_attribute(t, instance, t.values.constant(PyDescr_NAME(descriptor.object)));
}

Outcome get_getset(Tracer& t, Value descriptor, Value instance) {
  PyObject* name = PyDescr_NAME(descriptor.object);
  if (is_known(descriptor.object, "OBJECT_CLASS")) return t.heap.type_of(instance);
  if (name == intern("__dict__") && !PyType_Check(instance.object) &&
      instance.type()->tp_dictoffset != 0) {
    return t.heap.instance_dict(instance);
  }
  if (guards::is_tensor(instance.object)) return get_tensor_property(t, descriptor, instance);
  if (PyFunction_Check(instance.object)) {
    for (const auto& [field, offset] : {std::pair{"__code__", cpython::kFunctionCode},
                                        {"__defaults__", cpython::kFunctionDefaults},
                                        {"__kwdefaults__", cpython::kFunctionKeywordDefaults}}) {
      if (name != intern(field)) continue;
      const Value value = t.heap.field(instance, offset);
      return value ? value : t.values.none();
    }
  }
  return get_computed(t, descriptor, instance);
}

Outcome get_property(Tracer& t, Value descriptor, Value instance) {
  const Value getter = t.heap.field(descriptor, cpython::kPropertyGetter);
  if (!getter) throw Decline{"the property has no getter"};
  return call(t, getter, {instance});
}

}  // namespace

Outcome bind_descriptor(Tracer& t, Value descriptor, Value instance, Value type) {
  const PyTypeObject* kind = t.values.guard_type(descriptor);
  const descrgetfunc get = kind->tp_descr_get;
  if (get == nullptr || kind == &PyMethod_Type) return descriptor;
  if (get == PyStaticMethod_Type.tp_descr_get) {
    return t.heap.field(descriptor, cpython::kWrappedCallable);
  }
  if (get == PyClassMethod_Type.tp_descr_get) {
    const Value function = t.heap.field(descriptor, cpython::kWrappedCallable);
    if (t.values.guard_type(function) != &PyFunction_Type) throw Decline{"it wraps no function"};
    return new_method(t, function, type);
  }
  if (kind == &PyClassMethodDescr_Type && type) return bind_c_class_method(t, descriptor, type);
  if (PyFunction_Check(t.values.look_up(descriptor.type(), intern("__get__")))) {
    return call_special(t, descriptor, "__get__", {instance ? instance : t.values.none(), type});
  }
  const bool is_property = get == PyProperty_Type.tp_descr_get;
  const bool is_tuple_getter = is_exactly(descriptor.object, "TUPLE_GETTER");
  const bool is_in_c = is_listed(as_object(descriptor.type()), "C_DESCRIPTOR_TYPES");
  const bool is_function = kind == &PyFunction_Type || kind == &PyInstanceMethod_Type ||
                           is_listed(as_object(descriptor.type()), "BOUND_LIKE_FUNCTIONS");
  if (!is_property && !is_tuple_getter && !is_in_c && !is_function) {
    throw Decline{"it is a descriptor written in C"};
  }
  if (kind == &PyInstanceMethod_Type) {
    descriptor = t.heap.fixed_field(descriptor, cpython::kWrappedCallable);
  }
  if (!instance) return descriptor;
  if (is_function) return new_method(t, descriptor, instance);
  if (is_property) return get_property(t, descriptor, instance);
  if (is_tuple_getter) {
    const Py_ssize_t index = cpython::integer_at(descriptor.object, cpython::kTupleGetterIndex);
    if (!PyTuple_Check(instance.object) || index >= t.heap.size(instance))
      throw Decline{"it raises"};
    return t.heap.item(instance, index);
  }
  if (PyObject_TypeCheck(instance.object, PyDescr_TYPE(descriptor.object)) == 0) {
    throw Decline{"it raises"};
  }
  if (kind == &PyMemberDescr_Type) return get_member(t, descriptor, instance);
  if (kind == &PyGetSetDescr_Type) return get_getset(t, descriptor, instance);
  return bind_c_method(t, descriptor, instance);
}

Outcome set_through_descriptor(Tracer& t, Value descriptor, Value instance, Value value) {
  const char* method = value ? "__set__" : "__delete__";
  const Arguments arguments = value ? Arguments{instance, value} : Arguments{instance};
  if (PyObject* found = find_special(t, descriptor, method); found && PyFunction_Check(found)) {
    return call_special(t, descriptor, method, arguments);
  }
  if (descriptor.type()->tp_descr_set == PyProperty_Type.tp_descr_set) {
    const Value function =
        t.heap.field(descriptor, value ? cpython::kPropertySetter : cpython::kPropertyDeleter);
    if (!function) throw Decline{"the property refuses"};
    return stand_in(t, "standins.call_for_effect", arguments.after({function}));
  }
  if (value && t.values.is_fresh(instance) && is_listed(descriptor.object, "FUNCTION_LABELS")) {
    const Value name = t.values.constant(PyDescr_NAME(descriptor.object));
    t.values.mutate(t.values.known("setattr"), {instance, name, value});
    return t.values.none();
  }
  if (descriptor.type() != &PyMemberDescr_Type ||
      PyObject_TypeCheck(instance.object, PyDescr_TYPE(descriptor.object)) == 0) {
    throw Decline{"the attribute is set in C"};
  }
  const PyMemberDef* member = reinterpret_cast<PyMemberDescrObject*>(descriptor.object)->d_member;
  if ((member->type != T_OBJECT_EX && member->type != T_OBJECT) || member->flags != 0 ||
      (!value && !t.heap.field(instance, member->offset))) {
    throw Decline{"the attribute is set in C"};
  }
  t.heap.set_field(instance, member->offset, value);
  return t.values.none();
}

Value getter_of(Tracer& t, Value descriptor) {
  return t.values.constant(PyRef::check(PyObject_GetAttr(descriptor.object, intern("__get__"))));
}

Value class_attribute(Tracer& t, PyTypeObject* type, PyObject* name) {
  PyObject* found = fj_lookup_in_class(type, name);
  if (found != nullptr && can_vary(found) && !is_immutable(type) &&
      t.values.count_values(std::hash<std::string>{}(type->tp_name + ("." + utf8(name))), found) >
          1) {
    const Value value =
        t.values.query(t.values.known("natives.class_attribute"),
                       {t.values.class_attribute(as_object(type)), t.values.constant(name)});
    t.values.mark_varying(value);
    return value;
  }
  return t.values.look_up(type, name) == nullptr ? Value{} : t.values.class_attribute(found);
}

PyObject* find_special(Tracer& t, Value object, const char* name) {
  return t.values.look_up(t.values.guard_type(object), intern(name));
}

Outcome call_special(Tracer& t, Value object, const char* name, const Arguments& arguments) {
  PyObject* method = find_special(t, object, name);
  if (method == nullptr || method == Py_None) throw Decline{std::string("it has no ") + name};
  if (PyType_HasFeature(Py_TYPE(method), Py_TPFLAGS_METHOD_DESCRIPTOR) != 0) {
    return call(t, t.values.class_attribute(method), arguments.after({object}));
  }
  return stand_in(t, "standins.call_special",
                  arguments.after({object, t.values.constant(intern(name))}));
}

}  // namespace framejit::tracer
