#include "tracer/natives.h"

#include <frameobject.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "guards/function_modes.h"
#include "guards/tensor_memory.h"
#include "guards/tensors.h"
#include "tracer/cpython/frames.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/layout.h"
#include "tracer/cpython/py_ref.h"
#include "tracer/cpython/tables.h"
#include "tracer/tracer.h"

namespace framejit::tracer {
namespace {

using Objects = std::span<PyObject* const>;

using cpython::empty_slot;
using cpython::or_null;

PyRef none() { return PyRef::borrow(Py_None); }

// (object, offset)
PyRef field(Objects a) {
  PyObject* value = field_at(a[0], PyLong_AsSsize_t(a[1]));
  return PyRef::borrow(value == nullptr ? empty_slot : value);
}

// (object, offset, value)
PyRef set_field(Objects a) {
  Py_XSETREF(field_at(a[0], PyLong_AsSsize_t(a[1])), Py_XNewRef(or_null(a[2])));
  return none();
}

// (list, start, stop, *items)
PyRef replace_items(Objects a) {
  const PyRef items = tuple_of(a.subspan(3));
  if (PyList_SetSlice(a[0], PyLong_AsSsize_t(a[1]), PyLong_AsSsize_t(a[2]), items.get()) < 0) {
    throw PythonError();
  }
  return none();
}

// (code, globals, defaults, keyword defaults, annotations, closure)
PyRef new_function(Objects a) {
  PyRef result = PyRef::check(PyFunction_New(a[0], a[1]));
  auto* function = reinterpret_cast<PyFunctionObject*>(result.get());
  function->func_defaults = Py_XNewRef(or_null(a[2]));
  function->func_kwdefaults = Py_XNewRef(or_null(a[3]));
  function->func_closure = Py_XNewRef(or_null(a[5]));
  if (a[4] != empty_slot && fj_set_annotations(result.get(), a[4]) < 0) throw PythonError();
  return result;
}

// (function, code, position)
PyRef new_generator(Objects a) { return cpython::new_generator(a[0], a[1], PyLong_AsLong(a[2])); }

// (generator, position, has started, handled exception, *slots)
PyRef suspend_generator(Objects a) {
  std::vector<PyObject*> slots;
  for (PyObject* slot : a.subspan(4)) slots.push_back(or_null(slot));
  cpython::suspend_generator(a[0], PyLong_AsLong(a[1]), a[2] == Py_True, or_null(a[3]), slots);
  return none();
}

// (position, (function, code, *slots)), or None for a generator that CPython has to resume. A trace
// would keep what its frame holds alive for too long, if that has a finalizer.
PyRef generator_state(Objects a) {
  const int position = fj_generator_position(a[0]);
  if (position < 0) return none();
  const PyRef contents = PyRef::check(fj_generator_contents(a[0], empty_slot));
  if (std::ranges::any_of(items_of(contents.get()), may_act_when_it_dies)) return none();
  return PyRef::check(Py_BuildValue("iO", position, contents.get()));
}

PyRef start_generator(Objects a) {
  fj_mark_generator_running(a[0]);
  return none();
}

PyRef finish_generator(Objects a) {
  fj_finish_generator(a[0]);
  return none();
}

// (exception, function, code, position)
PyRef add_traceback(Objects a) {
  cpython::ShadowStack stack;
  stack.push(a[1], a[2], PyLong_AsLong(a[3]));
  PyFrameObject* frame = PyEval_GetFrame();
  PyErr_SetRaisedException(Py_NewRef(a[0]));
  PyTraceBack_Here(frame);
  take_error();
  return none();
}

// (exception, the one being handled): sets `__context__` as raising does.
PyRef chain_exception(Objects a) {
  cpython::chain_exception(a[0], or_null(a[1]));
  return none();
}

// (exception, cause or None)
PyRef set_cause(Objects a) {
  PyException_SetCause(a[0], a[1] == Py_None ? nullptr : Py_NewRef(a[1]));
  return none();
}

PyRef traceback_of(Objects a) {
  const PyRef traceback = PyRef::steal(PyException_GetTraceback(a[0]));
  return traceback ? traceback : none();
}

// (exception, the dropped generator that raised it)
PyRef report_unraisable(Objects a) {
  PyErr_SetRaisedException(Py_NewRef(a[0]));
  fj_report_close_error(a[1]);
  // CPython closes a dropped generator only once, even if it yields again.
  if (fj_is_generator_finished(a[1]) == 0) fj_finish_generator(a[1]);
  return none();
}

PyRef hide(Objects a) {
  fj_hide_code(a[0]);
  return none();
}

PyRef handled_exception(Objects /*unused*/) {
  PyObject* handled = cpython::handled_exception(PyThreadState_Get());
  return handled == nullptr ? none() : PyRef::borrow(handled);
}

// Takes one item from a C iterator, or lets it see that there is none.
PyRef advance(Objects a) {
  const PyRef item = PyRef::steal(PyIter_Next(a[0]));
  if (PyErr_Occurred() != nullptr) throw PythonError();
  return item ? item : PyRef::borrow(empty_slot);
}

// Takes the next number from an `enumerate` without touching its iterator.
PyRef take_count(Objects a) {
  return PyRef::check(PyLong_FromSsize_t(cpython::integer_at(a[0], cpython::kEnumerateCount)++));
}

// The keys of a dict or set as a tuple, whatever a subclass has overridden.
PyRef keys_of(Objects a) {
  PyTypeObject* base = &PySet_Type;
  if (PyDict_Check(a[0])) base = PyODict_Check(a[0]) ? &PyODict_Type : &PyDict_Type;
  return PyRef::check(PySequence_Tuple(PyRef::check(base->tp_iter(a[0])).get()));
}

PyRef clone_set(Objects a) { return cpython::clone_set(a[0]); }

// (lru_cache wrapper, keywords or None, *arguments): what it holds for them, or the empty marker.
PyRef cached_result(Objects a) {
  const Objects keywords = a[1] == Py_None ? Objects{} : items_of(a[1]);
  PyObject* found = cpython::find_cached_result(a[0], a.subspan(2), keywords);
  return PyRef::borrow(found == nullptr ? empty_slot : found);
}

// The descriptor that a bound C method came from, or None.
PyRef descriptor_of(Objects a) {
  const auto* method = reinterpret_cast<PyCFunctionObject*>(a[0]);
  if (method->m_self == nullptr) return none();
  const PyRef name = PyRef::check(PyUnicode_InternFromString(method->m_ml->ml_name));
  const bool is_class_method = (method->m_ml->ml_flags & METH_CLASS) != 0;
  PyObject* found = fj_lookup_in_class(
      is_class_method ? as_type(method->m_self) : Py_TYPE(method->m_self), name.get());
  const bool matches =
      found != nullptr &&
      Py_IS_TYPE(found, is_class_method ? &PyClassMethodDescr_Type : &PyMethodDescr_Type) &&
      reinterpret_cast<PyMethodDescrObject*>(found)->d_method == method->m_ml;
  return matches ? PyRef::borrow(found) : none();
}

// (class, name): the attribute as the class holds it.
PyRef class_attribute(Objects a) {
  if (PyObject* found = fj_lookup_in_class(as_type(a[0]), a[1])) return PyRef::borrow(found);
  PyErr_SetObject(PyExc_AttributeError, a[1]);
  throw PythonError();
}

// (object, name): a special method, bound as an operator would find it.
PyRef bind_special(Objects a) {
  const PyRef found = class_attribute(std::array{as_object(Py_TYPE(a[0])), a[1]});
  const descrgetfunc bind = Py_TYPE(found.get())->tp_descr_get;
  return bind == nullptr ? found : PyRef::check(bind(found.get(), a[0], as_object(Py_TYPE(a[0]))));
}

// (class, base): as the interpreter decides it, with no `__subclasscheck__`.
PyRef is_subtype(Objects a) {
  const bool answer = PyType_Check(a[0]) && PyType_IsSubtype(as_type(a[0]), as_type(a[1])) != 0;
  return PyRef::check(PyBool_FromLong(static_cast<long>(answer)));
}

PyRef backend_settings(Objects /*unused*/) {
  return PyRef::check(PyLong_FromLongLong(guards::backend_settings()));
}

PyRef current_cuda_device(Objects /*unused*/) {
  return PyRef::check(PyLong_FromLongLong(guards::current_cuda_device()));
}

PyRef allows_tf32(Objects /*unused*/) {
  return PyRef::check(PyBool_FromLong(static_cast<long>(guards::allows_tf32())));
}

// (binding, tensor)
PyRef call_without_device_mode(Objects a) {
  const guards::WithoutDeviceMode popped;
  return PyRef::check(PyObject_CallOneArg(a[0], a[1]));
}

// (tensor, *increments)
PyRef item_after(Objects a) { return PyRef::check(guards::item_after(a[0], a.subspan(1))); }

PyRef share_storage(Objects a) {
  return PyRef::borrow(guards::share_storage(a[0], a[1]) ? Py_True : Py_False);
}

// (number, limit)
PyRef is_within(Objects a) {
  const double number = PyFloat_AsDouble(a[0]);
  if (PyErr_Occurred() != nullptr) throw PythonError();
  return PyRef::borrow(std::abs(number) <= PyFloat_AS_DOUBLE(a[1]) ? Py_True : Py_False);
}

PyRef concatenate(Objects a) {
  const PyRef separator = PyRef::check(PyUnicode_New(0, 0));
  return PyRef::check(PyUnicode_Join(separator.get(), tuple_of(a).get()));
}

template <PyRef (*Function)(Objects)>
PyObject* entry(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] { return Function({arguments, static_cast<size_t>(count)}); });
}

template <PyRef (*Function)(Objects)>
PyMethodDef define(const char* name) {
  return {name, _PyCFunction_CAST(entry<Function>), METH_FASTCALL, nullptr};
}

}  // namespace

PyObject* create_natives_module() {
  static std::array methods = {
      define<field>("field"),
      define<set_field>("set_field"),
      define<replace_items>("replace_items"),
      define<new_function>("new_function"),
      define<new_generator>("new_generator"),
      define<suspend_generator>("suspend_generator"),
      define<generator_state>("generator_state"),
      define<start_generator>("start_generator"),
      define<finish_generator>("finish_generator"),
      define<add_traceback>("add_traceback"),
      define<chain_exception>("chain_exception"),
      define<set_cause>("set_cause"),
      define<handled_exception>("handled_exception"),
      define<traceback_of>("traceback_of"),
      define<hide>("hide"),
      define<advance>("advance"),
      define<report_unraisable>("report_unraisable"),
      define<class_attribute>("class_attribute"),
      define<backend_settings>("backend_settings"),
      define<current_cuda_device>("current_cuda_device"),
      define<allows_tf32>("allows_tf32"),
      define<take_count>("take_count"),
      define<keys_of>("keys_of"),
      define<clone_set>("clone_set"),
      define<cached_result>("cached_result"),
      define<descriptor_of>("descriptor_of"),
      define<bind_special>("bind_special"),
      define<is_subtype>("is_subtype"),
      define<call_without_device_mode>("call_without_device_mode"),
      define<item_after>("item_after"),
      define<share_storage>("share_storage"),
      define<is_within>("is_within"),
      define<concatenate>("concatenate"),
      PyMethodDef{},
  };
  PyRef module = PyRef::check(PyModule_New("framejit._C._natives"));
  empty_slot = PyRef::check(PyObject_CallNoArgs(as_object(&PyBaseObject_Type))).release();
  if (PyModule_AddFunctions(module.get(), methods.data()) < 0 ||
      PyModule_AddObjectRef(module.get(), "EMPTY", empty_slot) < 0) {
    throw PythonError();
  }
  return module.release();
}

}  // namespace framejit::tracer
