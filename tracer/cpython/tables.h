// What takes the private layout of a set or of an `lru_cache` to do.
#pragma once

#include <span>

#include "tracer/cpython/py_ref.h"

namespace framejit::cpython {

// `set.copy` may give the members another order.
PyRef clone_set(PyObject* set);

// What an `lru_cache` holds for a call, borrowed, or null. `keywords` name the last arguments.
PyObject* find_cached_result(PyObject* wrapper, std::span<PyObject* const> arguments,
                             std::span<PyObject* const> keywords);

}  // namespace framejit::cpython
