// Builtins that ask about objects or convert them.
#include <algorithm>

#include "guards/tensors.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/layout.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

// The classes in a tuple or union, or nothing for a single class.
Value alternatives(Tracer& t, Value classes) {
  if (t.values.guard_type(classes) == &PyTuple_Type) return classes;
  if (!is_exactly(classes.object, "types.UnionType")) return {};
  return t.heap.fixed_field(classes, cpython::kUnionMembers);
}

// Whether `object.__class__` is sure to be its type.
bool reports_its_type(Tracer& t, Value object) {
  return is_known(find_special(t, object, "__class__"), "OBJECT_CLASS") &&
         Py_IS_TYPE(find_special(t, object, "__getattribute__"), &PyWrapperDescr_Type) &&
         !PyWeakref_CheckProxy(object.object);
}

Outcome model_type_instancecheck(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  const bool is_subtype =
      PyType_IsSubtype(t.values.guard_type(a[1]), t.values.guard_class(a[0])) != 0;
  if (is_subtype || reports_its_type(t, a[1])) return t.values.boolean(is_subtype);
  return stand_in(t, "standins.claims_to_be", {a[1], a[0]});
}

Outcome model_is_subtype(Tracer& t, Value /*callee*/, const Arguments& a) {
  t.values.guard_type(a[0]);
  return t.values.boolean(PyType_Check(a[0].object) &&
                          PyType_IsSubtype(t.values.guard_class(a[0]), t.values.guard_class(a[1])));
}

Outcome model_type_subclasscheck(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  if (!PyType_Check(a[1].object)) throw Decline{"its argument is not a class"};
  return model_is_subtype(t, callee, {a[1], a[0]});
}

Outcome model_isinstance(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  if (const Value classes = alternatives(t, a[1])) {
    return stand_in(t, "standins.any_class", {callee, a[0], classes});
  }
  const bool is_instance = is_known(callee.object, "isinstance");
  if (is_instance && as_object(t.values.guard_type(a[0])) == a[1].object) {
    t.values.guard_class(a[1]);
    return t.values.boolean(true);
  }
  const char* name = is_instance ? "__instancecheck__" : "__subclasscheck__";
  PyObject* method = find_special(t, a[1], name);
  if (method == nullptr || !PyFunction_Check(method)) return call_special(t, a[1], name, {a[0]});
  return stand_in(t, "standins.truth_of_call", {t.values.class_attribute(method), a[1], a[0]});
}

// The answer holds until some class is registered with an ABC, which changes the cache token.
Outcome model_abc_check(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  if (is_known(callee.object, "_abc._abc_instancecheck")) {
    if (!reports_its_type(t, a[1])) return stand_in(t, "standins.is_abc_instance", a);
  } else if (PyType_Check(a[1].object)) {
    t.values.guard_class(a[1]);
  } else {
    throw Decline{"its argument is not a class"};
  }
  t.values.guard_class(a[0]);
  t.values.specialize(t.values.query(t.values.known("_abc.get_cache_token"), {}));
  return thaw(t, a.pass_or_decline(callee.object).get());
}

Outcome model_callable(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  return t.values.boolean(t.values.guard_type(a[0])->tp_call != nullptr);
}

Outcome model_id(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  t.values.guard_type(a[0]);
  const Value id =
      t.values.is_fresh(a[0]) ? t.values.allocate(callee, a) : t.values.query(callee, a);
  t.values.mark_varying(id);
  // Whether two plain values are one object is chance, so their addresses stay mere numbers.
  t.heap.remember_fixed(id, kIdentified, is_plain(a[0].object) ? id : a[0]);
  return id;
}

// int(), float() and operator.index().
Outcome model_number(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  a.expect(1);
  if (!guards::is_tensor(a[0].object)) throw Decline{"its argument is not a plain value"};
  return call_special(t, a[0], ("__" + label_of(callee.object) + "__").c_str());
}

Outcome model_round(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  a.expect(1);
  return call_special(t, a[0], "__round__");
}

// str(), repr() and format().
Outcome model_text(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  const bool is_format = is_known(callee.object, "format");
  a.expect(1, is_format ? 2 : 1);
  const std::string name = "__" + label_of(callee.object) + "__";
  PyObject* method = find_special(t, a[0], name.c_str());
  Arguments rest = a.without_first();
  if (is_format && a.size() == 1) rest.values.push_back(t.values.constant(intern("")));
  if (PyFunction_Check(method)) {
    return stand_in(t, "standins.checked_text",
                    rest.after({a[0], t.values.constant(intern(name))}));
  }
  if (is_known(method, "object.__str__")) return call(t, "repr", {a[0]});
  if (is_known(method, "vars(type)['__repr__']")) return t.values.query(callee, a);
  if (is_known(method, "object.__format__") && freeze(t, rest[0]) &&
      PyObject_Not(rest[0].object) == 1) {
    return call(t, "str", {a[0]});
  }
  throw Decline{"it formats an object in C"};
}

Outcome model_join(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  if (const Value result = fold(t, callee, a)) return result;
  if (PyList_CheckExact(a[1].object) || find_special(t, a[1], "__iter__") == nullptr) {
    throw Decline{"its parts are not constant"};
  }
  return stand_in(t, "standins.join", a);
}

Outcome model_extreme(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  if (a.positional() == 0) throw Decline{"it raises"};
  return stand_in(t, "standins.extreme", a.after({callee}));
}

Outcome model_vars(Tracer& t, Value callee, const Arguments& a) {
  if (a.size() == 0) throw GiveUp{label_of(callee.object) + "() needs a real frame"};
  a.expect(1);
  if (!is_known(callee.object, "vars") || find_special(t, a[0], "__dict__") == nullptr) {
    throw Decline{"it is written in C"};
  }
  return call(t, "getattr", {a[0], t.values.constant(intern("__dict__"))});
}

Outcome model_weak_call(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  return t.values.query(callee, a);
}

// Without a callback, it is the same reference each time.
Outcome model_weak_reference(Tracer& t, Value callee, const Arguments& a) {
  const Value reference = model_weak_call(t, callee, a);
  t.values.escape(a[0]);
  return reference;
}

Outcome model_globals(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(0);
  if (fj_is_code_hidden(t.frames.top().code.object) != 0) throw Decline{"it is called indirectly"};
  return t.heap.fixed_field(t.frames.top().function, cpython::kFunctionGlobals);
}

void expect_only_a_dict(Tracer& t, Value instance) {
  PyTypeObject* type = instance.type();
  const Value slots = class_attribute(t, type, intern("__slotnames__"));
  if (type->tp_basicsize != PyBaseObject_Type.tp_basicsize || type->tp_dictoffset == 0 ||
      !is_known(find_special(t, instance, "__getattribute__"), "object.__getattribute__") ||
      (slots && (t.values.guard_type(slots) != &PyList_Type || t.heap.size(slots) > 0))) {
    throw Decline{"the object is more than its __dict__"};
  }
}

Outcome model_getstate(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  expect_only_a_dict(t, a[0]);
  return stand_in(t, "standins.instance_state", {t.heap.instance_dict(a[0])});
}

// What `copy` asks of an instance.
Outcome model_reduce(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  expect_only_a_dict(t, a[0]);
  if (constant_index(t, a[1]) < 2 ||
      !is_known(find_special(t, a[0], "__reduce__"), "object.__reduce__") ||
      find_special(t, a[0], "__getnewargs_ex__") || find_special(t, a[0], "__getnewargs__")) {
    throw Decline{"the class has its own way to be pickled"};
  }
  return stand_in(t, "standins.reduce_instance", {a[0]});
}

}  // namespace

void add_builtin_models(Rules& rules) {
  rules.add("isinstance, issubclass", model_isinstance);
  rules.add("vars(type)['__instancecheck__']", model_type_instancecheck);
  rules.add("vars(type)['__subclasscheck__']", model_type_subclasscheck);
  rules.add("natives.is_subtype", model_is_subtype);
  rules.add("_abc._abc_instancecheck, _abc._abc_subclasscheck", model_abc_check);
  rules.add("callable", model_callable);
  rules.add("id", model_id);
  rules.add("int, float, operator.index", model_number);
  rules.add("str, repr, format", model_text);
  rules.add("round", model_round);
  rules.add("str.join", model_join);
  rules.add("min, max", model_extreme);
  rules.add("vars, dir", model_vars);
  rules.add("vars(weakref.ref)['__call__']", model_weak_call);
  rules.add("weakref.ref", model_weak_reference);
  rules.add("globals", model_globals);
  rules.add("object.__getstate__", model_getstate);
  rules.add("object.__reduce_ex__", model_reduce);
}

}  // namespace framejit::tracer
