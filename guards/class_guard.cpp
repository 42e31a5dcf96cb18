#include "guards/class_guard.h"

#include <algorithm>

namespace framejit::guards {

ClassGuard::ClassGuard(PyTypeObject* type)
    : version_(type->tp_version_tag),
      weak_class_(PyRef::check(PyWeakref_NewRef(as_object(type), nullptr))),
      structure_(structure_of(type)) {}

void ClassGuard::rely_on(PyTypeObject* type, PyObject* name) {
  if (!definitions_.contains(name)) definitions_[name] = definitions_of(type, name);
}

ClassGuard::Addresses ClassGuard::structure_of(PyTypeObject* type) {
  const auto address = [](auto slot) { return reinterpret_cast<const void*>(slot); };
  Addresses structure = {address(type->tp_flags & ~Py_TPFLAGS_VALID_VERSION_TAG),
                         address(type->tp_new),
                         address(type->tp_init),
                         address(type->tp_finalize),
                         address(type->tp_call),
                         address(type->tp_hash),
                         address(type->tp_iter),
                         address(type->tp_iternext),
                         address(type->tp_descr_get),
                         address(type->tp_descr_set)};
  for (PyObject* base : items_of(type->tp_mro)) structure.push_back(base);
  return structure;
}

// In every base, since super() may start at any of them.
ClassGuard::Addresses ClassGuard::definitions_of(PyTypeObject* type, PyObject* name) {
  Addresses definitions;
  const PyRef bases = PyRef::borrow(type->tp_mro);  // A key's `__eq__` could replace them.
  for (PyObject* base : items_of(bases.get())) {
    PyObject* found = PyDict_GetItem(PyRef::steal(PyType_GetDict(as_type(base))).get(), name);
    definitions.insert(definitions.end(), {found, found == nullptr ? nullptr : Py_TYPE(found)});
  }
  return definitions;
}

bool ClassGuard::revalidate(PyTypeObject* type) const {
  if (PyRef::steal(PyObject_CallNoArgs(weak_class_.get())).get() != as_object(type)) return false;
  const auto is_unchanged = [&](const auto& entry) {
    return definitions_of(type, entry.first) == entry.second;
  };
  if (structure_of(type) != structure_ || !std::ranges::all_of(definitions_, is_unchanged))
    return false;
  if (PyUnstable_Type_AssignVersionTag(type) != 0) version_ = type->tp_version_tag;
  return true;
}

}  // namespace framejit::guards
