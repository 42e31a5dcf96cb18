#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "tracer/cpython/py_ref.h"

namespace framejit::guards {

// What a trace relies on in one mutable class.
//
// The version tag answers at once while nothing has changed. Any assignment to the class or a base
// changes the tag for good, so then the attributes that the trace looked at are compared instead.
class ClassGuard {
 public:
  explicit ClassGuard(PyTypeObject* type);

  // Call while the class is still as it was at construction.
  void rely_on(PyTypeObject* type, PyObject* name);

  static bool matches_class(PyTypeObject* type, const ClassGuard* guard) {
    return type->tp_version_tag == guard->version_ || guard->revalidate(type);
  }
  static bool matches_instance(PyObject* object, const ClassGuard* guard) {
    return matches_class(Py_TYPE(object), guard);
  }

 private:
  // Addresses only, so that the guard keeps nothing alive. An object that takes over an address is
  // as good as the old one if its type is the same, for traces read all else from it on each run.
  using Addresses = std::vector<const void*>;

  static Addresses structure_of(PyTypeObject* type);
  static Addresses definitions_of(PyTypeObject* type, PyObject* name);
  bool revalidate(PyTypeObject* type) const;

  mutable uint32_t version_;
  PyRef weak_class_;
  Addresses structure_;
  std::map<PyObject*, Addresses> definitions_;  // by interned name
};

}  // namespace framejit::guards
