// What the tracer knows about particular objects. The lists are in framejit/_known.py.
#pragma once

#include <Python.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace framejit::tracer {

// The value of an expression in the namespace of framejit._known. Evaluated once, and kept.
PyObject* known_object(const char* expression);
bool is_known(PyObject* object, const char* expression);
bool is_exactly(PyObject* object, const char* type_expression);
// Whether a tuple of framejit._known holds this very object.
bool is_listed(PyObject* object, const char* tuple);

PyObject* intern(std::string_view name);

// Immutable, with nothing inside that could differ between two equal objects.
bool is_plain_type(PyTypeObject* type);
bool is_plain(PyObject* object);
// Or a tuple or slice of such.
bool is_deeply_plain(PyObject* object);

bool is_c_descriptor(PyObject* object);

// A short description for reports. Runs none of the user's code.
std::string label_of(PyObject* object);
// The attribute that shows the field at this offset, or null.
const char* label_of_field(PyObject* owner, Py_ssize_t offset);

// Whether such a value can be left to vary in a trace.
inline bool can_vary(PyObject* object) {
  return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
}

inline bool is_immutable(PyTypeObject* type) {
  return PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0;
}

inline bool is_enum_member(PyObject* object) {
  return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(known_object("enum.Enum"))) !=
         0;
}

}  // namespace framejit::tracer
