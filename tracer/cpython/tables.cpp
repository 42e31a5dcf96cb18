#include "tracer/cpython/tables.h"

#include <algorithm>
#include <vector>

#include "tracer/cpython/layout.h"

namespace framejit::cpython {
namespace {

using Objects = std::span<PyObject* const>;

constexpr Py_ssize_t kCacheIsTyped = word(6);  // an int
constexpr Py_ssize_t kCacheTable = word(7);
constexpr Py_ssize_t kCacheLimit = word(10);  // an integer, negative for none
constexpr Py_ssize_t kCacheKeywordMark = word(12);
constexpr Py_ssize_t kCacheLinkResult = word(4);  // of an entry in a bounded cache

// The key under which an `lru_cache` keeps the result of a call.
PyRef cache_key(PyObject* wrapper, Objects values, Objects names) {
  const bool is_typed = *reinterpret_cast<int*>(&field_at(wrapper, kCacheIsTyped)) != 0;
  if (!is_typed && names.empty() && values.size() == 1 &&
      (PyUnicode_CheckExact(values[0]) || PyLong_CheckExact(values[0]))) {
    return PyRef::borrow(values[0]);
  }
  const Objects positional = values.first(values.size() - names.size());
  std::vector<PyObject*> parts(positional.begin(), positional.end());
  if (!names.empty()) parts.push_back(field_at(wrapper, kCacheKeywordMark));
  for (size_t index = 0; index < names.size(); ++index)
    parts.insert(parts.end(), {names[index], values[positional.size() + index]});
  for (PyObject* value : is_typed ? values : Objects{}) parts.push_back(as_object(Py_TYPE(value)));
  return tuple_of(parts);
}

}  // namespace

PyRef clone_set(PyObject* set) {
  PyRef clone = PyRef::check(PySet_New(nullptr));
  const auto& from = *reinterpret_cast<PySetObject*>(set);
  auto& to = *reinterpret_cast<PySetObject*>(clone.get());
  const size_t slots = from.mask + 1;
  if (slots > PySet_MINSIZE) {
    setentry* table = PyMem_New(setentry, slots);
    if (table == nullptr) return PyRef::steal(PyErr_NoMemory());
    to.table = table;
  }
  for (const setentry& entry : std::span(from.table, slots)) {
    if (entry.hash != -1) Py_XINCREF(entry.key);  // The mark of a removed member is not counted.
  }
  std::copy_n(from.table, slots, to.table);
  to.fill = from.fill;
  to.used = from.used;
  to.mask = from.mask;
  to.finger = from.finger;
  return clone;
}

PyObject* find_cached_result(PyObject* wrapper, Objects arguments, Objects keywords) {
  PyObject* found =
      PyDict_GetItem(field_at(wrapper, kCacheTable), cache_key(wrapper, arguments, keywords).get());
  const bool is_bounded = integer_at(wrapper, kCacheLimit) >= 0;
  return found != nullptr && is_bounded ? field_at(found, kCacheLinkResult) : found;
}

}  // namespace framejit::cpython
