#include "runtime/log.h"

#include <algorithm>

#include "runtime/callables.h"
#include "runtime/hook/pause.h"
#include "runtime/report.h"

namespace framejit::runtime {
namespace {

constexpr long kDebug = 10;  // logging.DEBUG

// Never released, since a trace may be recorded while the interpreter exits.
PyObject* loggers = nullptr;
PyObject* on_trace = nullptr;
PyObject* on_fallback = nullptr;

bool is_on(PyObject* first) {
  PyRef logger = PyRef::borrow(first);
  while (logger.get() != Py_None) {
    const long level =
        PyLong_AsLong(PyRef::check(PyObject_GetAttrString(logger.get(), "level")).get());
    if (PyErr_Occurred() != nullptr) throw PythonError();
    if (level != 0) return level <= kDebug;
    logger = PyRef::check(PyObject_GetAttrString(logger.get(), "parent"));
  }
  return true;
}

template <class Send>
bool log(Send send) {
  const PyRef result = PyRef::steal(guarded([&] {
    if (loggers == nullptr || std::ranges::none_of(items_of(loggers), is_on))
      return PyRef::borrow(Py_None);
    const hook::Pause pause;
    return PyRef::check(send());
  }));
  // The stack may have room for the user's call, but not for ours.
  if (!result && PyErr_ExceptionMatches(PyExc_RecursionError) != 0) PyErr_Clear();
  return PyErr_Occurred() == nullptr;
}

}  // namespace

PyObject* set_log(PyObject* /*module*/, PyObject* arguments) {
  if (PyArg_ParseTuple(arguments, "O!OO", &PyTuple_Type, &loggers, &on_trace, &on_fallback) == 0) {
    loggers = nullptr;
    return nullptr;
  }
  Py_INCREF(arguments);
  Py_RETURN_NONE;
}

bool log_trace(const std::string& name, const CompiledTrace& trace) {
  return log(
      [&] { return PyObject_CallFunction(on_trace, "sO", name.c_str(), report(trace).get()); });
}

bool log_fallback(const std::string& name, const std::string& where, const std::string& reason) {
  return log([&] {
    return PyObject_CallFunction(on_fallback, "sss", name.c_str(), where.c_str(), reason.c_str());
  });
}

}  // namespace framejit::runtime
