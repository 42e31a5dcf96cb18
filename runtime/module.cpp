// The extension module, framejit._C. Its interface is documented in _C.pyi.
#include <array>

#include "codegen/kernel_cache.h"
#include "ir/autodiff/composites.h"
#include "ir/autodiff/vjp.h"
#include "ir/planted_fault.h"
#include "ir/rules/rules.h"
#include "runtime/callables.h"
#include "runtime/cuda/simulation.h"
#include "runtime/hook/candidates.h"
#include "runtime/hook/functions.h"
#include "runtime/log.h"
#include "runtime/report.h"
#include "runtime/settings.h"
#include "runtime/splitter_binding.h"
#include "tracer/natives.h"

namespace framejit::runtime {
namespace {

constexpr auto kCounterNames = std::to_array<std::pair<const char*, int64_t Counters::*>>({
    {"calls", &Counters::calls},
    {"replays", &Counters::replays},
    {"recordings", &Counters::recordings},
    {"side_exits", &Counters::side_exits},
    {"fallbacks", &Counters::fallbacks},
    {"residual_calls", &Counters::residual_calls},
    {"recorded_ops", &Counters::recorded_ops},
    {"missed_ops", &Counters::missed_ops},
    {"graphs", &Counters::graphs},
    {"kernels", &Counters::kernels},
});

PyObject* stats(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] {
    PyRef dict = PyRef::check(PyDict_New());
    for (const auto& [name, counter] : kCounterNames) {
      const PyRef value = PyRef::check(PyLong_FromLongLong(counters.*counter));
      if (PyDict_SetItemString(dict.get(), name, value.get()) < 0) throw PythonError();
    }
    return dict;
  });
}

PyObject* reset(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] {
    hook::forget_candidates();
    TraceCache::clear_all();
    codegen::forget_kernels();
    counters = {};
    return PyRef::borrow(Py_None);
  });
}

PyObject* describe(PyObject* /*module*/, PyObject* arguments) {
  PyObject* compiled = nullptr;
  CodeForm form = CodeForm::kNone;
  if (PyArg_ParseTuple(arguments, "O|b", &compiled, &form) == 0) return nullptr;
  const TraceCache* cache = cache_of(compiled);
  return cache == nullptr ? nullptr : guarded([&] { return report(*cache, form); });
}

PyObject* set_test_mode(PyObject* /*module*/, PyObject* arguments, PyObject* keywords) {
  static std::array<const char*, 6> names = {"strict",     "forced_exits", "split",
                                             "jump_after", "hook_after",   nullptr};
  int strict = 0;
  int forced_exits = 0;
  int split = 0;
  int jump_after = 0;
  int hook_after = -1;
  if (PyArg_ParseTupleAndKeywords(arguments, keywords, "|$pppii", const_cast<char**>(names.data()),
                                  &strict, &forced_exits, &split, &jump_after, &hook_after) == 0) {
    return nullptr;
  }
  test_mode.is_strict = strict != 0;
  test_mode.counts_guards = forced_exits != 0;
  test_mode.splits_everywhere = split != 0;
  test_mode.jump_after = jump_after;
  test_mode.hook_after = hook_after < 0 ? std::nullopt : std::optional<int64_t>(hook_after);
  Py_RETURN_NONE;
}

PyObject* force_exit(PyObject* /*module*/, PyObject* number) {
  const size_t count = PyLong_AsSize_t(number);
  if (PyErr_Occurred() != nullptr) return nullptr;
  test_mode.guards_until_exit = static_cast<int64_t>(count);
  test_mode.is_exit_armed = count != 0;
  Py_RETURN_NONE;
}

PyObject* force_exit_pending(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(static_cast<long>(test_mode.guards_until_exit != 0));
}

PyObject* plant_fault(PyObject* /*module*/, PyObject* number) {
  const size_t count = PyLong_AsSize_t(number);
  if (PyErr_Occurred() != nullptr) return nullptr;
  return PyLong_FromLongLong(ir::points_until_fault.exchange(static_cast<int64_t>(count)));
}

PyObject* simulate_cuda(PyObject* /*module*/, PyObject* arguments) {
  const char* library = nullptr;
  int ordinal = 0;
  if (PyArg_ParseTuple(arguments, "z|i", &library, &ordinal) == 0) return nullptr;
  return guarded([&] {
    library != nullptr ? cuda::start_simulation(library, ordinal) : cuda::stop_simulation();
    return PyRef::borrow(Py_None);
  });
}

template <std::vector<std::string> (*kNames)()>
PyObject* operator_names(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] {
    PyRef names = PyRef::check(PySet_New(nullptr));
    for (const std::string& name : kNames()) {
      const PyRef text = PyRef::check(PyUnicode_FromString(name.c_str()));
      if (PySet_Add(names.get(), text.get()) < 0) throw PythonError();
    }
    return names;
  });
}

PyRef create_module() {
  static auto methods = std::to_array<PyMethodDef>({
      {"stats", stats, METH_NOARGS, "stats()\n--\n\nThe process-wide counters, as a dict."},
      {"reset", reset, METH_NOARGS, "reset()\n--\n\nDrop all traces and zero the counters."},
      {"describe", describe, METH_VARARGS},
      {"set_log", set_log, METH_VARARGS},
      {"assign_pieces", assign_pieces, METH_VARARGS},
      {"set_test_mode", _PyCFunction_CAST(set_test_mode), METH_VARARGS | METH_KEYWORDS},
      {"force_exit", force_exit, METH_O},
      {"force_exit_pending", force_exit_pending, METH_NOARGS},
      {"plant_fault", plant_fault, METH_O},
      {"simulate_cuda", simulate_cuda, METH_VARARGS},
      {"fused_operators", operator_names<ir::fused_operators>, METH_NOARGS},
      {"composite_operators", operator_names<ir::autodiff::composite_operators>, METH_NOARGS},
      {"differentiable_operators", operator_names<ir::autodiff::differentiable_operators>,
       METH_NOARGS},
      {},
  });
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "framejit._C", nullptr, -1, methods.data()};
  PyRef module = PyRef::check(PyModule_Create(&definition));
  add_callable_types(module.get());
  hook::add_functions(module.get());
  trace_error = PyRef::check(PyErr_NewException("framejit.TraceError", PyExc_RuntimeError, nullptr))
                    .release();
  const PyRef natives = PyRef::steal(tracer::create_natives_module());
  if (PyModule_AddObjectRef(module.get(), "TraceError", trace_error) < 0 ||
      PyModule_AddObjectRef(module.get(), "_natives", natives.get()) < 0) {
    throw PythonError();
  }
  return module;
}

}  // namespace
}  // namespace framejit::runtime

// NOLINTNEXTLINE(bugprone-reserved-identifier): CPython chooses the name.
PyMODINIT_FUNC PyInit__C() { return framejit::guarded(framejit::runtime::create_module); }
