// What the tracer knows about particular objects. The lists are in framejit/_known.py.
#pragma once

#include <Python.h>

#include <cstdint>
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
inline bool is_plain(PyObject* object) { return is_plain_type(Py_TYPE(object)); }

}  // namespace framejit::tracer
