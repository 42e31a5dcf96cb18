// Operators, truth and subscripts: which special method each of them reaches.
#include <algorithm>
#include <functional>

#include "guards/tensors.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

// One of the methods that a binary operator tries in turn.
struct Attempt {
  PyObject* method = nullptr;
  std::string name;
  Value self;
  Value other;
};

// The row of OPERATORS for a function: symbol, method, reflected method, in-place method or None.
std::span<PyObject* const> row_of(Value callee) {
  return items_of(PyDict_GetItem(known_object("OPERATORS"), callee.object));
}

// Whether a C method is sure to answer NotImplemented, or to leave the other operand its turn.
bool is_sure_to_pass(const Attempt& attempt) {
  if (is_listed(attempt.method, "OBJECT_ORDERING")) return true;
  if (!Py_IS_TYPE(attempt.method, &PyWrapperDescr_Type)) return false;
  PyTypeObject* owner = PyDescr_TYPE(attempt.method);
  if (PyObject_TypeCheck(attempt.self.object, owner) == 0) return false;
  PyObject* other = attempt.other.object;
  if (owner == &PyLong_Type || owner == &PyBool_Type) return !PyLong_Check(other);
  if (owner == &PyFloat_Type) return !PyLong_Check(other) && !PyFloat_Check(other);
  if (is_known(as_object(owner), "torch.Size") && attempt.name == "__radd__")
    return !PyTuple_Check(other);
  const bool is_equality = attempt.name == "__eq__" || attempt.name == "__ne__";
  return is_equality && is_listed(as_object(owner), "EQUAL_ONLY_TO_THEIR_KIND") &&
         PyObject_TypeCheck(other, owner) == 0;
}

std::vector<Attempt> list_attempts(Tracer& t, std::span<PyObject* const> row, Value left,
                                   Value right) {
  const auto attempt = [&](PyObject* name, Value self, Value other) {
    return Attempt{t.values.look_up(t.values.guard_type(self), name), utf8(name), self, other};
  };
  const bool is_comparison = utf8(row[2]).size() == std::string_view("__eq__").size();
  std::vector<Attempt> attempts = {attempt(row[1], left, right)};
  const Attempt reflected = attempt(row[2], right, left);
  if (left.type() != right.type() || is_comparison) {
    const bool goes_first =
        left.type() != right.type() && PyType_IsSubtype(right.type(), left.type()) != 0 &&
        (is_comparison || reflected.method != t.values.look_up(left.type(), row[2]));
    attempts.insert(goes_first ? attempts.begin() : attempts.end(), reflected);
  }
  if (row[3] != Py_None) attempts.insert(attempts.begin(), attempt(row[3], left, right));
  std::erase_if(attempts, [](const Attempt& a) { return !a.method || is_sure_to_pass(a); });
  return attempts;
}

bool is_sequence_method(const Attempt& attempt) {
  return is_listed(attempt.method, "SEQUENCE_ARITHMETIC");
}

// Whether the method gives a result or raises, so that no other need be tried.
bool is_decisive(const Attempt& attempt) {
  if (PyFunction_Check(attempt.method) || !guards::is_exact_tensor(attempt.self.object))
    return false;
  PyObject* other = attempt.other.object;
  const bool is_number = PyLong_CheckExact(other) || PyFloat_CheckExact(other);
  return guards::is_exact_tensor(other) || (is_number && attempt.name != "__matmul__");
}

Outcome model_binary(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  const auto row = row_of(callee);
  const bool may_change_left =
      row[3] != Py_None && (PyList_Check(a[0].object) || PySet_Check(a[0].object));
  const auto is_foldable = [](Value v) {
    return is_plain(v.object) || PyAnySet_CheckExact(v.object);
  };
  if (!may_change_left &&
      (is_foldable(a[0]) || is_exactly(a[0].object, "torch.Size") ||
       is_exactly(a[1].object, "torch.Size")) &&
      !guards::is_tensor(a[1].object)) {
    if (const Value result = fold(t, callee, a)) return result;
  }
  const auto is_size = [](Value v) { return is_exactly(v.object, "torch.Size"); };
  const auto is_tuple = [&](Value v) { return PyTuple_CheckExact(v.object) || is_size(v); };
  if (is_listed(callee.object, "operator.add, operator.iadd") &&
      std::ranges::any_of(a.values, is_size) && std::ranges::all_of(a.values, is_tuple)) {
    for (const Value operand : a.values) t.values.guard_type(operand);
    return stand_in(t, "standins.size_concatenation", a);
  }
  std::vector<Attempt> attempts = list_attempts(t, row, a[0], a[1]);
  // Concatenation and repetition come after every numeric method, and never answer NotImplemented.
  std::ranges::stable_partition(attempts, std::not_fn(is_sequence_method));
  if (!attempts.empty() && (is_decisive(attempts[0]) || is_sequence_method(attempts[0]))) {
    return call_special(t, attempts[0].self, attempts[0].name.c_str(), {attempts[0].other});
  }
  if (std::ranges::any_of(attempts, is_sequence_method))
    throw Decline{"it mixes sequence and number"};
  const bool is_equality = is_listed(callee.object, "operator.eq, operator.ne");
  if (is_equality && std::ranges::all_of(attempts, [&](const Attempt& attempt) {
        return is_known(attempt.method, "object.__eq__") ||
               (is_known(attempt.method, "object.__ne__") &&
                is_known(find_special(t, attempt.self, "__eq__"), "object.__eq__"));
      })) {
    return t.values.boolean(t.values.is_same_object(a[0], a[1]) ==
                            is_known(callee.object, "operator.eq"));
  }
  const auto is_traceable = [](const Attempt& attempt) {
    return PyFunction_Check(attempt.method) || Rules::instance().find(attempt.method) != nullptr ||
           (is_enum_member(attempt.self.object) &&
            Py_IS_TYPE(attempt.method, &PyWrapperDescr_Type));
  };
  if (std::ranges::none_of(attempts, is_traceable)) throw Decline{"its methods are written in C"};
  Values steps;
  for (const Attempt& attempt : attempts) {
    steps.push_back(
        t.heap.new_tuple({attempt.self, t.values.constant(intern(attempt.name)), attempt.other}));
  }
  return stand_in(t, "standins.try_operators",
                  {t.values.constant(row[0]), a[0], a[1], t.heap.new_tuple(steps)});
}

Outcome model_unary(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  if (PyBool_Check(a[0].object) && is_known(callee.object, "operator.invert"))
    throw Decline{"it warns"};
  if (const Value result = is_plain(a[0].object) ? fold(t, callee, a) : Value{}) return result;
  const std::string name = "__" + label_of(callee.object) + "__";
  return call_special(t, a[0], name.c_str());
}

Outcome model_pow(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  a.expect(2);
  return call(t, "operator.pow", a);
}

Outcome model_truth(Tracer& t, Value callee, const Arguments& a) {
  a.expect(0, 1);
  if (a.size() == 1 && a[0].object == Py_NotImplemented) throw Decline{"it warns or raises"};
  if (a.size() == 0 || is_plain(a[0].object)) {
    return a.size() == 1 && t.values.guard_type(a[0]) == &PyBool_Type ? a[0] : fold(t, callee, a);
  }
  if (PyObject* method = find_special(t, a[0], "__bool__")) {
    if (PyFunction_Check(method)) return stand_in(t, "standins.truth_by_bool", a);
    if (!guards::is_tensor(a[0].object)) throw Decline{"its __bool__ is written in C"};
    return call_special(t, a[0], "__bool__");
  }
  PyObject* length = find_special(t, a[0], "__len__");
  if (length == nullptr) return t.values.boolean(true);
  if (is_listed(length, "list.__len__, tuple.__len__, dict.__len__, set.__len__")) {
    return fold(t, callee, {t.heap.length(a[0])});
  }
  return stand_in(t, "standins.truth_by_length", a);
}

Outcome model_len(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  PyObject* method = find_special(t, a[0], "__len__");
  if (method != nullptr && PyFunction_Check(method))
    return stand_in(t, "standins.checked_length", a);
  return call_special(t, a[0], "__len__");
}

Outcome model_contains(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  PyObject* method = find_special(t, a[0], "__contains__");
  if (method == nullptr && find_special(t, a[0], "__iter__") != nullptr) {
    return stand_in(t, "standins.contains_by_iteration", a);
  }
  if (method != nullptr && PyFunction_Check(method)) return stand_in(t, "standins.contains", a);
  return call_special(t, a[0], "__contains__", {a[1]});
}

Outcome model_getitem(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  const bool is_builtin_class =
      PyType_CheckExact(a[0].object) && is_immutable(as_type(a[0].object));
  if (is_builtin_class || is_listed(find_special(t, a[0], "__getitem__"), "TYPING_SUBSCRIPTS")) {
    return fold_type_expression(t, callee, a);
  }
  if (PyType_Check(a[0].object) && find_special(t, a[0], "__getitem__") == nullptr) {
    PyObject* method = t.values.look_up(t.values.guard_class(a[0]), intern("__class_getitem__"));
    if (is_listed(method, "GENERIC_SUBSCRIPTS")) return fold_type_expression(t, callee, a);
    if (method == nullptr || method == Py_None) throw Decline{"it raises"};
    return stand_in(t, "standins.call_method",
                    {a[0], t.values.constant(intern("__class_getitem__")), a[1]});
  }
  return call_special(t, a[0], "__getitem__", {a[1]});
}

Outcome model_setitem(Tracer& t, Value callee, const Arguments& a) {
  const bool is_set = is_known(callee.object, "operator.setitem");
  a.expect(is_set ? 3 : 2);
  const char* name = is_set ? "__setitem__" : "__delitem__";
  PyObject* method = find_special(t, a[0], name);
  if (method == nullptr || !PyFunction_Check(method))
    return call_special(t, a[0], name, a.without_first());
  return stand_in(t, "standins.call_for_effect", a.after({t.values.class_attribute(method)}));
}

Outcome model_object_eq(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  return t.values.constant(t.values.is_same_object(a[0], a[1]) ? Py_True : Py_NotImplemented);
}

Outcome model_is(Tracer& t, Value callee, const Arguments& a) {
  a.expect(2);
  return t.values.boolean(t.values.is_same_object(a[0], a[1]) ==
                          is_known(callee.object, "operator.is_"));
}

}  // namespace

void add_operator_models(Rules& rules) {
  rules.add("tuple(OPERATORS)", model_binary);
  rules.add("operator.neg, operator.pos, operator.invert, operator.abs, abs", model_unary);
  rules.add("bool, operator.truth", model_truth);
  rules.add("pow", model_pow);
  rules.add("len", model_len);
  rules.add("operator.contains", model_contains);
  rules.add("operator.getitem", model_getitem);
  rules.add("operator.setitem, operator.delitem", model_setitem);
  rules.add("object.__eq__", model_object_eq);
  rules.add("TYPE_UNIONS", fold_type_expression);
  rules.add("operator.is_, operator.is_not", model_is);
}

}  // namespace framejit::tracer
