#include "runtime/callables.h"

#include <structmember.h>

#include <array>
#include <cstddef>

#include "runtime/hook/pause.h"
#include "tracer/cpython/layout.h"
#include "tracer/python_form.h"

namespace framejit::runtime {
namespace {

struct Wrapper {
  PyObject header;
  PyObject* target;
  vectorcallfunc vectorcall;
  PyObject* dict;
  PyObject* weak_references;
  TraceCache* cache;  // owned; null for a Disabled
};

static_assert(offsetof(Wrapper, target) == cpython::kWrappedCallable,
              "the tracer sees through a Compiled as it does through a staticmethod");

PyObject* compiled_type = nullptr;

Wrapper& as_wrapper(PyObject* self) { return *reinterpret_cast<Wrapper*>(self); }

PyObject* call_compiled(PyObject* self, PyObject* const* arguments, size_t flags,
                        PyObject* keywords) {
  if (keywords != nullptr && PyTuple_GET_SIZE(keywords) == 0) keywords = nullptr;
  const size_t count =
      PyVectorcall_NARGS(flags) + (keywords == nullptr ? 0 : PyTuple_GET_SIZE(keywords));
  const Wrapper& wrapper = as_wrapper(self);
  return guarded([&] { return wrapper.cache->call(wrapper.target, {arguments, count}, keywords); });
}

PyObject* call_disabled(PyObject* self, PyObject* const* arguments, size_t flags,
                        PyObject* keywords) {
  const hook::Pause pause;
  return PyObject_Vectorcall(as_wrapper(self).target, arguments, flags, keywords);
}

PyRef new_wrapper(PyTypeObject* type, PyObject* target, vectorcallfunc vectorcall) {
  if (PyCallable_Check(target) == 0) {
    PyErr_Format(PyExc_TypeError, "expected a callable, got %s", Py_TYPE(target)->tp_name);
    throw PythonError();
  }
  PyRef self = PyRef::check(type->tp_alloc(type, 0));
  as_wrapper(self.get()).target = Py_NewRef(target);
  as_wrapper(self.get()).vectorcall = vectorcall;
  return self;
}

PyObject* new_compiled(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  static std::array<const char*, 10> names = {
      "fn",      "fuse",   "fullgraph", "dynamic", "reduce_overhead", "splitting_ops",
      "backend", "freeze", "verify",    nullptr};
  PyObject* target = nullptr;
  int fuse = 1;
  int fullgraph = 0;
  PyObject* dynamic = Py_None;
  int reduce_overhead = 0;
  PyObject* splitting_ops = nullptr;
  PyObject* backend = Py_None;
  int verify = 0;
  int freeze = 0;
  if (PyArg_ParseTupleAndKeywords(arguments, keywords, "O|$ppOpO!Opp",
                                  const_cast<char**>(names.data()), &target, &fuse, &fullgraph,
                                  &dynamic, &reduce_overhead, &PyTuple_Type, &splitting_ops,
                                  &backend, &freeze, &verify) == 0) {
    return nullptr;
  }
  return guarded([&] {
    CompileOptions options{{{fuse != 0, reduce_overhead != 0, fullgraph != 0}}, fullgraph != 0};
    if (splitting_ops != nullptr) {
      for (PyObject* name : items_of(splitting_ops))
        options.graphs.splitting_ops.push_back(utf8(name));
    }
    if (backend != Py_None) options.graphs.backend = PyRef::borrow(backend);
    options.graphs.freeze = freeze != 0;
    options.graphs.verify = verify != 0;
    if (dynamic != Py_None) options.dynamic = dynamic == Py_True;
    PyRef self = new_wrapper(type, target, call_compiled);
    as_wrapper(self.get()).cache = new TraceCache(options);
    return self;
  });
}

PyObject* new_disabled(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  PyObject* target = nullptr;
  if (PyArg_ParseTuple(arguments, "O", &target) == 0) return nullptr;
  return guarded([&] { return new_wrapper(type, target, call_disabled); });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Wrapper& wrapper = as_wrapper(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(wrapper.target);
  Py_VISIT(wrapper.dict);
  int result = 0;
  if (wrapper.cache == nullptr) return result;
  Py_VISIT(wrapper.cache->options().graphs.backend.get());
  wrapper.cache->for_each_trace([&](const CompiledTrace& trace) {
    for (const PyRef& constant : trace.recording.owned) {
      if (result == 0) result = visit(constant.get(), arg);
    }
    for (const BackendStep& step : trace.program.backend_steps) {
      if (result == 0) result = visit(step.runner.get(), arg);
    }
  });
  return result;
}

// The target stays, so that a call from a finalizer is safe; it cannot be a cycle's only link.
int clear(PyObject* self) {
  Wrapper& wrapper = as_wrapper(self);
  Py_CLEAR(wrapper.dict);
  if (wrapper.cache != nullptr) wrapper.cache->clear();
  return 0;
}

void deallocate(PyObject* self) {
  Wrapper& wrapper = as_wrapper(self);
  const PyRef type = PyRef::steal(as_object(Py_TYPE(self)));
  PyObject_GC_UnTrack(self);
  if (wrapper.weak_references != nullptr) PyObject_ClearWeakRefs(self);
  delete wrapper.cache;
  Py_XDECREF(wrapper.dict);
  Py_XDECREF(wrapper.target);
  Py_TYPE(self)->tp_free(self);
}

PyObject* bind(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  return instance == nullptr || instance == Py_None ? Py_NewRef(self)
                                                    : PyMethod_New(self, instance);
}

PyObject* get_options(PyObject* self, void* /*closure*/) {
  const CompileOptions& options = as_wrapper(self).cache->options();
  const auto flag = [](bool value) { return value ? Py_True : Py_False; };
  return guarded([&] {
    const LoweringOptions& graphs = options.graphs;
    const PyRef names = tracer::list_of(graphs.splitting_ops, [](const std::string& name) {
      return tracer::build_value("s", name.c_str());
    });
    return tracer::build_value(
        "{sO sO sO sO sN sO sO sO}", "fuse", flag(graphs.fuse), "reduce_overhead",
        flag(graphs.reduce_overhead), "fullgraph", flag(options.fullgraph), "dynamic",
        options.dynamic ? flag(*options.dynamic) : Py_None, "splitting_ops",
        PyList_AsTuple(names.get()), "backend", graphs.backend ? graphs.backend.get() : Py_None,
        "freeze", flag(graphs.freeze), "verify", flag(graphs.verify));
  });
}

template <class Pointer>
PyType_Slot slot(int number, Pointer pointer) {
  return {number, reinterpret_cast<void*>(pointer)};
}

PyRef add_type(PyObject* module, const char* name, newfunc create, PyGetSetDef* properties) {
  static auto members = std::to_array<PyMemberDef>({
      {"_framejit_target", T_OBJECT_EX, offsetof(Wrapper, target), READONLY},
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Wrapper, vectorcall), READONLY},
      {"__dictoffset__", T_PYSSIZET, offsetof(Wrapper, dict), READONLY},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Wrapper, weak_references), READONLY},
      {},
  });
  std::array slots = {slot(Py_tp_new, create),
                      slot(Py_tp_call, PyVectorcall_Call),
                      slot(Py_tp_traverse, traverse),
                      slot(Py_tp_clear, clear),
                      slot(Py_tp_dealloc, deallocate),
                      slot(Py_tp_descr_get, bind),
                      slot(Py_tp_members, members.data()),
                      slot(Py_tp_getset, properties),
                      PyType_Slot{}};
  PyType_Spec spec{name, sizeof(Wrapper), 0,
                   Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                       Py_TPFLAGS_IMMUTABLETYPE,
                   slots.data()};
  PyRef type = PyRef::check(PyType_FromSpec(&spec));
  if (PyModule_AddType(module, as_type(type.get())) < 0) throw PythonError();
  return type;
}

}  // namespace

void add_callable_types(PyObject* module) {
  static auto properties = std::to_array<PyGetSetDef>({
      {"_framejit_options", get_options},
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
      {},
  });
  compiled_type =
      add_type(module, "framejit._C.Compiled", new_compiled, properties.data()).release();
  add_type(module, "framejit._C.Disabled", new_disabled, &properties[1]);
}

const TraceCache* cache_of(PyObject* object) {
  if (Py_IS_TYPE(object, as_type(compiled_type))) return as_wrapper(object).cache;
  PyErr_Format(PyExc_TypeError, "expected a compiled callable, got %s", Py_TYPE(object)->tp_name);
  return nullptr;
}

}  // namespace framejit::runtime
