// The checks and loads on Python objects that are too long to inline into glue. None raises.
#pragma once

#include <Python.h>

#include <cstddef>

namespace framejit::guards {

// Equal in type and value. Floats compare by their bits, so NaN matches and -0.0 does not match
// 0.0.
bool is_same_value(PyObject* value, PyObject* expected);

// Reorders `objects`.
bool are_distinct(PyObject** objects, size_t count);

// The value under a key whose hash is known, borrowed, or null. Runs no `__hash__`.
PyObject* lookup_hashed(PyObject* dict, PyObject* key, Py_hash_t hash);
// Likewise for an int, or a key that hashes by its address.
PyObject* lookup_varying(PyObject* dict, PyObject* key);

// Whether the instance's own dict, if it has one, lacks an interned name.
bool lacks_attribute(PyObject* object, PyObject* name, Py_ssize_t* hint);

}  // namespace framejit::guards
