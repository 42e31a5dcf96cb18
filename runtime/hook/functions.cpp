#include "runtime/hook/functions.h"

#include <array>
#include <vector>

#include "runtime/callables.h"
#include "runtime/hook/candidates.h"
#include "runtime/hook/code_records.h"
#include "runtime/hook/evaluator.h"
#include "runtime/report.h"

namespace framejit::runtime::hook {
namespace {

Roles read_roles(PyObject* dict) {
  Roles roles;
  PyObject* name = nullptr;
  PyObject* role = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &role) != 0;)
    roles[utf8(name)] = static_cast<Role>(PyLong_AsLong(role));
  return roles;
}

PyObject* install_hook(PyObject* /*module*/, PyObject* arguments) {
  PyObject* tensor_class = nullptr;
  PyObject* subject_classes = nullptr;
  PyObject* roles = nullptr;
  if (PyArg_ParseTuple(arguments, "O!O!O!", &PyType_Type, &tensor_class, &PyTuple_Type,
                       &subject_classes, &PyDict_Type, &roles) == 0) {
    return nullptr;
  }
  return guarded([&] {
    set_roles(read_roles(roles));
    set_subject_classes(subject_classes);
    install(as_type(tensor_class));
    return PyRef::borrow(Py_None);
  });
}

PyObject* uninstall_hook(PyObject* /*module*/, PyObject* /*unused*/) {
  uninstall();
  Py_RETURN_NONE;
}

PyObject* describe_roots(PyObject* /*module*/, PyObject* arguments) {
  PyObject* is_wanted = nullptr;
  CodeForm form = CodeForm::kNone;
  if (PyArg_ParseTuple(arguments, "O|b", &is_wanted, &form) == 0) return nullptr;
  return guarded([&] {
    std::vector<std::pair<Key, std::shared_ptr<Root>>> roots;
    for_each_root([&](const Key& key, const auto& root) { roots.emplace_back(key, root); });
    PyRef list = PyRef::check(PyList_New(0));
    for (const auto& [key, root] : roots) {
      const PyRef answer = PyRef::check(PyObject_CallFunction(
          is_wanted, "NN", PyLong_FromVoidPtr(key.subject), PyLong_FromVoidPtr(key.routine)));
      const PyRef description =
          answer.get() == Py_True ? report(root->cache(), form) : PyRef::borrow(Py_None);
      const PyRef row = PyRef::check(
          Py_BuildValue("szO", root->name().c_str(), root->verdict(), description.get()));
      if (PyList_Append(list.get(), row.get()) < 0) throw PythonError();
    }
    return list;
  });
}

PyObject* call_without_callers(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count == 0) return PyErr_Format(PyExc_TypeError, "expected a function to call");
  return fj_call_without_callers(arguments[0], arguments + 1, count - 1);
}

}  // namespace

void add_functions(PyObject* module) {
  static auto methods = std::to_array<PyMethodDef>({
      {"install_hook", install_hook, METH_VARARGS},
      {"uninstall_hook", uninstall_hook, METH_NOARGS},
      {"describe_roots", describe_roots, METH_VARARGS},
      {"call_without_callers", _PyCFunction_CAST(call_without_callers), METH_FASTCALL},
      {},
  });
  if (PyModule_AddFunctions(module, methods.data()) < 0) throw PythonError();
}

}  // namespace framejit::runtime::hook
