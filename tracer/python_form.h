// The IR's sizes, types and calls as Python values, in the forms of framejit/_backend/forms.py.
#pragma once

#include <span>

#include "ir/graph.h"
#include "ir/size_parser.h"
#include "tracer/cpython/py_ref.h"

namespace framejit::tracer {

template <class... Items>
PyRef build_value(const char* format, Items... items) {
  return PyRef::check(Py_BuildValue(format, items...));
}

template <class Range, class Convert>
PyRef list_of(const Range& items, Convert convert) {
  PyRef list = PyRef::check(PyList_New(0));
  for (const auto& item : items) {
    if (PyList_Append(list.get(), convert(item).get()) < 0) throw PythonError();
  }
  return list;
}

// Calls a function of framejit._backend.bridge.
PyRef call_bridge(const char* function, const PyRef& arguments);

ir::DeclaredSymbols symbols_of(const ir::Graph& graph);
PyRef python_form(const ir::Graph& graph);

}  // namespace framejit::tracer
