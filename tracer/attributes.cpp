// getattr, setattr and their kin, for instances, classes, modules and super().
#include "tracer/cpython/interrupts.h"
#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

// Where an attribute was found. Finding it has run none of the user's code.
struct Found {
  Value value;  // empty if there is no such attribute
  bool needs_binding = false;
  Value instance;  // what to bind it to; empty for a class's own attribute
  Value owner;     // the object whose class to bind it with, or that class itself
};

bool is_data_descriptor(Tracer& t, Value value) {
  return value && t.values.guard_type(value)->tp_descr_set != nullptr &&
         value.type()->tp_descr_get != nullptr;
}

Found find_on_instance(Tracer& t, Value object, Value name, Value dict = {}) {
  const Value inherited = class_attribute(t, t.values.guard_type(object), name.object);
  if (!is_data_descriptor(t, inherited)) {
    if (const Value own = dict ? t.heap.find(dict, name) : t.heap.own_attribute(object, name))
      return {own};
  }
  return {inherited, true, object, object};
}

Found find_on_class(Tracer& t, Value type, Value name) {
  const Value from_metaclass = class_attribute(t, t.values.guard_type(type), name.object);
  if (!is_data_descriptor(t, from_metaclass)) {
    if (const Value own = class_attribute(t, t.values.guard_class(type), name.object)) {
      return {own, true, {}, type};
    }
  }
  return {from_metaclass, true, type, type};
}

Outcome bind(Tracer& t, const Found& found) {
  if (!found.needs_binding || t.values.guard_type(found.value)->tp_descr_get == nullptr) {
    return found.value;
  }
  const Value type = found.instance ? t.heap.type_of(found.owner) : found.owner;
  return bind_descriptor(t, found.value, found.instance, type);
}

// Whether binding could run code that raises AttributeError.
bool may_fail(const Found& found) {
  const PyTypeObject* type = found.value.type();
  return found.needs_binding && type->tp_descr_get != nullptr &&
         (type->tp_flags & Py_TPFLAGS_METHOD_DESCRIPTOR) == 0;
}

bool wraps(PyObject* method, getattrofunc function) {
  return Py_IS_TYPE(method, &PyWrapperDescr_Type) &&
         reinterpret_cast<PyWrapperDescrObject*>(method)->d_wrapped ==
             reinterpret_cast<void*>(function);
}

// What the class's `__getattribute__` would find, if that is one of the interpreter's own.
std::optional<Found> find_directly(Tracer& t, Value object, Value name) {
  // `torch.ops` looks an operator up when it is first named, which need not be part of the trace.
  if (is_listed(as_object(object.type()), "OPERATOR_NAMESPACES") &&
      !PyRef::steal(PyObject_GetAttr(object.object, name.object)))
    dismiss_error();
  PyObject* method = find_special(t, object, "__getattribute__");
  if (wraps(method, PyObject_GenericGetAttr)) return find_on_instance(t, object, name);
  if (wraps(method, PyType_Type.tp_getattro)) return find_on_class(t, object, name);
  if (wraps(method, PyModule_Type.tp_getattro)) {
    const Found found = find_on_instance(t, object, name);
    if (found.value || !t.heap.own_attribute(object, t.values.constant(intern("__getattr__")))) {
      return found;
    }
  }
  return std::nullopt;
}

Outcome get_attribute(Tracer& t, Value object, Value name, Value fallback) {
  const std::optional<Found> found = find_directly(t, object, name);
  const bool has_hook = find_special(t, object, "__getattr__") != nullptr;
  if (found && found->value && !(may_fail(*found) && (has_hook || fallback)))
    return bind(t, *found);
  const bool is_missing = found && !found->value;
  if (fallback) {
    if (is_missing && !has_hook) return fallback;
    return stand_in(t, "standins.attribute_or_default", {object, name, fallback});
  }
  if (!has_hook) return call_special(t, object, "__getattribute__", {name});
  if (is_missing) return call_special(t, object, "__getattr__", {name});
  return stand_in(t, "standins.attribute_or_hook", {object, name});
}

Outcome model_getattr(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2, 3);
  return get_attribute(t, a[0], constant_name(t, a[1]), a.size() == 3 ? a[2] : Value{});
}

Outcome model_hasattr(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  const Value name = constant_name(t, a[1]);
  if (const std::optional<Found> found = find_directly(t, a[0], name)) {
    if (found->value && !may_fail(*found)) return t.values.boolean(true);
    if (!found->value && !find_special(t, a[0], "__getattr__")) return t.values.boolean(false);
  }
  return stand_in(t, "standins.has_attribute", {a[0], name});
}

Outcome model_setattr(Tracer& t, Value callee, const Arguments& a) {
  const bool is_set = is_known(callee.object, "setattr");
  a.expect(is_set ? 3 : 2);
  const char* method = is_set ? "__setattr__" : "__delattr__";
  Arguments rest = a.without_first();
  rest.values[0] = constant_name(t, a[1]);
  if (!PyFunction_Check(find_special(t, a[0], method))) return call_special(t, a[0], method, rest);
  const Value function = class_attribute(t, a[0].type(), intern(method));
  return stand_in(t, "standins.call_for_effect", rest.after({function, a[0]}));
}

Outcome model_type_getattribute(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  const Value name = constant_name(t, a[1]);
  const Found found = find_on_class(t, a[0], name);
  if (!found.value) raise_missing_attribute(t, a[0], name);
  return bind(t, found);
}

Outcome model_module_getattribute(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  const Value name = constant_name(t, a[1]);
  if (const Found found = find_on_instance(t, a[0], name); found.value) return bind(t, found);
  const Value hook = t.heap.own_attribute(a[0], t.values.constant(intern("__getattr__")));
  if (!hook) raise_missing_attribute(t, a[0], name);
  return call(t, hook, {name});
}

Outcome model_method_getattribute(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  const Value name = constant_name(t, a[1]);
  if (const Found found = find_on_instance(t, a[0], name); found.value) return bind(t, found);
  return call(t, "getattr", {t.heap.fixed_field(a[0], cpython::kMethodFunction), name});
}

Outcome model_super_getattribute(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  const Value self = t.heap.field(a[0], cpython::kSuperSelf);
  if (!self) throw Decline{"it is unbound"};
  return get_super_attribute(t, t.heap.field(a[0], cpython::kSuperClass), self,
                             constant_name(t, a[1]));
}

Outcome model_bind_special(Tracer& t, Value /*callee*/, const Arguments& a) {
  const Value method = class_attribute(t, t.values.guard_type(a[0]), constant_name(t, a[1]).object);
  if (!method) throw Decline{"it raises"};
  return bind(t, {method, true, a[0], a[0]});
}

// `descriptor.__get__(instance, type)` and `__set__`, written out.
Outcome model_descriptor_get(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2, 3);
  if (find_special(t, a[0], "__get__") != callee.object) throw Decline{"a subclass overrides it"};
  const bool is_unbound = t.values.is_same_object(a[1], t.values.none());
  if (is_unbound && (a.size() == 2 || !PyType_Check(a[2].object))) throw Decline{"it raises"};
  const bool has_type = a.size() == 3 && !t.values.is_same_object(a[2], t.values.none());
  return bind_descriptor(t, a[0], is_unbound ? Value{} : a[1],
                         has_type ? a[2] : t.heap.type_of(a[1]));
}

Outcome model_property_set(Tracer& t, Value callee, const Arguments& a) {
  a.expect(3);
  if (find_special(t, a[0], "__set__") != callee.object) throw Decline{"a subclass overrides it"};
  return set_through_descriptor(t, a[0], a[1], a[2]);
}

// The class whose method resolution order super() searches.
PyTypeObject* super_start(Tracer& t, PyTypeObject* type, Value self) {
  if (PyType_Check(self.object) && PyType_IsSubtype(as_type(self.object), type) != 0) {
    return t.values.guard_class(self);
  }
  if (PyType_IsSubtype(t.values.guard_type(self), type) == 0) throw Decline{"it may raise"};
  return self.type();
}

}  // namespace

Value constant_name(Tracer& t, Value name) {
  if (!PyUnicode_CheckExact(name.object)) throw Decline{"the name is not a str"};
  t.values.specialize(name);
  PyObject* text = Py_NewRef(name.object);
  PyUnicode_InternInPlace(&text);
  return t.values.constant(PyRef::steal(text));
}

void raise_missing_attribute(Tracer& t, Value object, Value name) {
  // The attribute is known to be missing, so asking the interpreter for its message runs no code.
  PyTypeObject* base = PyType_Check(object.object) ? &PyType_Type : &PyBaseObject_Type;
  if (PyModule_CheckExact(object.object)) base = &PyModule_Type;
  if (PyRef::steal(base->tp_getattro(object.object, name.object))) throw Decline{"it is found"};
  const Value message = t.values.constant(PyRef::check(PyObject_Str(take_error().get())));
  raise_new(t, PyExc_AttributeError,
            Arguments({message, name, object}, known_object("('name', 'obj')")));
}

Outcome get_attribute_with_dict(Tracer& t, Value object, Value name, Value dict) {
  const Found found = find_on_instance(t, object, name, dict);
  if (!found.value) raise_missing_attribute(t, object, name);
  return bind(t, found);
}

Outcome get_generic_attribute(Tracer& t, Value /*callee*/, const Arguments& arguments) {
  arguments.expect(2);
  if (PyType_Check(arguments[0].object)) throw Decline{"it reads a class as an instance"};
  return get_attribute_with_dict(t, arguments[0], constant_name(t, arguments[1]), {});
}

Outcome set_generic_attribute(Tracer& t, Value /*callee*/, const Arguments& arguments) {
  const Value object = arguments[0];
  const Value name = constant_name(t, arguments[1]);
  const Value value = arguments.size() == 3 ? arguments[2] : Value{};
  PyTypeObject* base = object.type();
  while (!is_immutable(base)) base = base->tp_base;
  if (base->tp_setattro != PyObject_GenericSetAttr) throw Decline{"the attribute is set in C"};

  const Value inherited = class_attribute(t, object.type(), name.object);
  if (inherited && t.values.guard_type(inherited)->tp_descr_set != nullptr) {
    return set_through_descriptor(t, inherited, object, value);
  }
  if (object.type()->tp_dictoffset == 0) throw Decline{"the object has no __dict__"};
  const Value dict = t.heap.instance_dict(object);
  if (value) {
    t.heap.insert(dict, name, value);
  } else if (t.heap.find(dict, name)) {
    t.heap.erase(dict, name);
  } else {
    throw Decline{"it raises"};
  }
  return t.values.none();
}

Outcome get_super_attribute(Tracer& t, Value type, Value self, Value name) {
  if (!PyType_Check(type.object) || name.object == intern("__class__")) {
    throw Decline{"it is no ordinary use of super()"};
  }
  PyTypeObject* start = super_start(t, t.values.guard_class(type), self);
  t.values.look_up(start, name.object);
  bool is_past = false;
  const PyRef bases = PyRef::borrow(start->tp_mro);
  for (PyObject* base : items_of(bases.get())) {
    if (is_past) {
      const PyRef dict = PyRef::check(PyType_GetDict(as_type(base)));
      if (PyObject* found = PyDict_GetItem(dict.get(), name.object)) {
        const Value instance = self.object == as_object(start) ? Value{} : self;
        return bind(t, {t.values.class_attribute(found), true, instance, self});
      }
    }
    is_past = is_past || base == type.object;
  }
  throw Decline{"no base class has the attribute"};
}

void add_attribute_models(Rules& rules) {
  rules.add("getattr", model_getattr);
  rules.add("hasattr", model_hasattr);
  rules.add("setattr, delattr", model_setattr);
  rules.add("vars(type)['__getattribute__']", model_type_getattribute);
  rules.add("types.ModuleType.__getattribute__", model_module_getattribute);
  rules.add("types.MethodType.__getattribute__", model_method_getattribute);
  rules.add("super.__getattribute__", model_super_getattribute);
  rules.add("natives.bind_special", model_bind_special);
  rules.add("property.__get__, types.FunctionType.__get__", model_descriptor_get);
  rules.add("property.__set__", model_property_set);
}

}  // namespace framejit::tracer
