#include "tracer/known.h"

#include <algorithm>
#include <unordered_map>

#include "tracer/cpython/interrupts.h"
#include "tracer/cpython/layout.h"

namespace framejit::tracer {

PyObject* known_object(const char* expression) {
  // Keyed by the literal's address. The objects are never released: traces refer to them until
  // exit.
  static auto& cache = *new std::unordered_map<const char*, PyObject*>();
  if (const auto found = cache.find(expression); found != cache.end()) return found->second;
  const PyRef module = PyRef::check(PyImport_ImportModule("framejit._known"));
  PyObject* names = PyModule_GetDict(module.get());
  PyRef value = PyRef::check(PyRun_String(expression, Py_eval_input, names, names));
  return cache[expression] = value.release();
}

bool is_known(PyObject* object, const char* expression) {
  return object == known_object(expression);
}

bool is_exactly(PyObject* object, const char* type_expression) {
  return is_known(as_object(Py_TYPE(object)), type_expression);
}

bool is_listed(PyObject* object, const char* tuple) {
  const auto members = items_of(known_object(tuple));
  return std::ranges::find(members, object) != members.end();
}

PyObject* intern(std::string_view name) {
  // The reference is never released.
  return PyRef::check(PyUnicode_InternFromString(std::string(name).c_str())).release();
}

bool is_plain_type(PyTypeObject* type) { return is_listed(as_object(type), "PLAIN_TYPES"); }

bool is_plain(PyObject* object) {
  if (!PyFrozenSet_CheckExact(object)) return is_plain_type(Py_TYPE(object));
  const PyRef members = PyRef::check(PySequence_Tuple(object));
  return is_deeply_plain(members.get());
}

bool is_deeply_plain(PyObject* object) {
  if (PyTuple_CheckExact(object) || is_exactly(object, "torch.Size")) {
    return std::ranges::all_of(items_of(object), is_deeply_plain);
  }
  if (PySlice_Check(object)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(object);
    return is_plain(slice->start) && is_plain(slice->stop) && is_plain(slice->step);
  }
  return is_plain(object);
}

bool is_c_descriptor(PyObject* object) {
  return is_listed(as_object(Py_TYPE(object)), "C_DESCRIPTOR_TYPES");
}

std::string label_of(PyObject* object) {
  constexpr size_t kLongestLabel = 60;
  if (PyCode_Check(object)) {
    return "code of " + utf8(reinterpret_cast<PyCodeObject*>(object)->co_qualname);
  }
  if (PyType_Check(object)) return as_type(object)->tp_name;
  if (PyFunction_Check(object)) {
    return utf8(reinterpret_cast<PyFunctionObject*>(object)->func_qualname);
  }
  if (PyCFunction_Check(object)) return reinterpret_cast<PyCFunctionObject*>(object)->m_ml->ml_name;
  if (is_exactly(object, "Disabled")) return label_of(field_at(object, cpython::kWrappedCallable));
  if (is_c_descriptor(object)) {
    return PyDescr_TYPE(object)->tp_name + ("." + utf8(PyDescr_NAME(object)));
  }
  if (is_plain(object) && !PyFrozenSet_Check(object)) {
    // PyObject_Repr would run signal handlers, whose errors are the program's.
    if (const PyRef text = PyRef::steal(Py_TYPE(object)->tp_repr(object))) {
      return utf8(PyRef::check(PyUnicode_Substring(text.get(), 0, kLongestLabel)).get());
    }
    dismiss_error();  // An integer can have too many digits.
  }
  return std::string("a ") + Py_TYPE(object)->tp_name;
}

const char* label_of_field(PyObject* owner, Py_ssize_t offset) {
  if (offset == cpython::kType) return "__class__";
  if (PyCell_Check(owner)) return "cell_contents";
  if (PyFunction_Check(owner)) {
    if (offset == cpython::kFunctionCode) return "__code__";
    if (offset == cpython::kFunctionDefaults) return "__defaults__";
    if (offset == cpython::kFunctionKeywordDefaults) return "__kwdefaults__";
  }
  for (const PyTypeObject* type = Py_TYPE(owner); type != nullptr; type = type->tp_base) {
    for (const PyMemberDef* member = type->tp_members; member != nullptr && member->name != nullptr;
         ++member) {
      if (member->offset == offset) return member->name;
    }
  }
  return nullptr;
}

}  // namespace framejit::tracer
