// Checks and reads on the memory of tensors whose types are guarded.
#pragma once

#include <Python.h>

#include <span>

namespace framejit::guards {

bool share_storage(PyObject* first, PyObject* second);

// Whether the first `count` tensors, which have one element each, lie outside one another and
// outside the storages of the rest.
bool are_apart(std::span<PyObject* const> tensors, size_t count);

// What `item()` will give once `add_` has added each of the numbers. A new reference. The tensor is
// on the CPU, and of float32, float64 or int64.
PyObject* item_after(PyObject* tensor, std::span<PyObject* const> increments);

}  // namespace framejit::guards
