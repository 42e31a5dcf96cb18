#include "tracer/known.h"

#include <algorithm>
#include <unordered_map>

#include "tracer/cpython/py_ref.h"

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

}  // namespace framejit::tracer
