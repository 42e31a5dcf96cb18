#include "guards/objects.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "guards/tensors.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/py_ref.h"

namespace framejit::guards {

bool is_same_value(PyObject* value, PyObject* expected) {
  if (value == expected) return true;
  if (Py_TYPE(value) != Py_TYPE(expected)) return false;
  const auto same_bits = [](double a, double b) {
    return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
  };
  if (PyFloat_Check(value)) return same_bits(PyFloat_AS_DOUBLE(value), PyFloat_AS_DOUBLE(expected));
  if (PyComplex_Check(value)) {
    return same_bits(PyComplex_RealAsDouble(value), PyComplex_RealAsDouble(expected)) &&
           same_bits(PyComplex_ImagAsDouble(value), PyComplex_ImagAsDouble(expected));
  }
  if (PyRange_Check(value)) {  // Ranges are equal whenever their items are.
    return std::ranges::all_of(std::array{"start", "stop", "step"}, [&](const char* name) {
      return is_same_value(PyRef::steal(PyObject_GetAttrString(value, name)).get(),
                           PyRef::steal(PyObject_GetAttrString(expected, name)).get());
    });
  }
  if (PyFrozenSet_Check(value)) {  // Equal sets can differ in order, and {2} equals {2.0}.
    const PyRef members = PyRef::steal(PySequence_Tuple(value));
    const PyRef expected_members = PyRef::steal(PySequence_Tuple(expected));
    if (!members || !expected_members) PyErr_Clear();
    return members && expected_members && is_same_value(members.get(), expected_members.get());
  }
  if (PyTuple_Check(value))
    return std::ranges::equal(items_of(value), items_of(expected), is_same_value);
  const int equal = PyObject_RichCompareBool(value, expected, Py_EQ);
  if (equal < 0) PyErr_Clear();
  return equal > 0;
}

bool are_distinct(PyObject** objects, size_t count) {
  std::sort(objects, objects + count);
  return std::adjacent_find(objects, objects + count) == objects + count;
}

PyObject* lookup_hashed(PyObject* dict, PyObject* key, Py_hash_t hash) {
  PyObject* value = fj_lookup_hashed(dict, key, hash);
  if (value == nullptr) PyErr_Clear();
  return value;
}

PyObject* lookup_varying(PyObject* dict, PyObject* key) {
  // Tensor.__hash__ is `id(self)`, in Python; the others are C.
  const bool is_in_c = PyLong_CheckExact(key) || !is_tensor(key);
  return lookup_hashed(dict, key, is_in_c ? PyObject_Hash(key) : reinterpret_cast<Py_hash_t>(key));
}

bool lacks_attribute(PyObject* object, PyObject* name, Py_ssize_t* hint) {
  PyObject* dict = fj_instance_dict(object, 0);
  return dict == nullptr || fj_lookup_string(dict, name, hint) == nullptr;
}

}  // namespace framejit::guards
