// A dict's keys and values where they lie. Defined in objects.c.
#pragma once

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

// It holds until Python code runs. A key or a value may be null.
struct FjDictTable {
  PyObject* const* keys;  // every second word
  PyObject* const* values;
  Py_ssize_t value_stride;
  Py_ssize_t count;
};

// False unless the dict is of the kind that has only exact strings for keys.
int fj_dict_table(PyObject* dict, struct FjDictTable* table);

#ifdef __cplusplus
}
#endif
