#define Py_BUILD_CORE_MODULE
#include "tracer/cpython/hook.h"

#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#endif

FjEvaluator* fj_hook_slot(PyInterpreterState* interpreter) { return &interpreter->eval_frame; }

// `sys.settrace` and `sys.setprofile` are tools of `sys.monitoring` too.
int fj_is_monitored(PyThreadState* thread) {
  const _Py_GlobalMonitors* monitors = &thread->interp->monitors;
  int tools = thread->tracing;
  for (size_t event = 0; event < sizeof monitors->tools; ++event) tools |= monitors->tools[event];
  return tools != 0;
}

PyCodeObject* fj_code_of_frame(FjFrame* frame) {
#if PY_VERSION_HEX >= 0x030D0000
  return _PyFrame_GetCode(frame);
#else
  return frame->f_code;
#endif
}

#if PY_VERSION_HEX >= 0x030E0000
#define OBJECT_IN(slot) PyStackRef_AsPyObjectBorrow(slot)
#else
#define OBJECT_IN(slot) (slot)
#endif

PyFunctionObject* fj_function_of_frame(FjFrame* frame) {
  return (PyFunctionObject*)OBJECT_IN(frame->f_funcobj);
}

PyObject* fj_globals_of_frame(FjFrame* frame) { return frame->f_globals; }

PyObject* fj_parameter_of_frame(FjFrame* frame, int index) {
  return OBJECT_IN(frame->localsplus[index]);
}

int fj_is_fresh_call(FjFrame* frame) {
  PyCodeObject* code = fj_code_of_frame(frame);
#if PY_VERSION_HEX >= 0x030D0000
  const int has_started = frame->instr_ptr != _PyCode_CODE(code);
#else
  const int has_started = frame->prev_instr >= _PyCode_CODE(code);
#endif
  return !has_started && frame->owner == FRAME_OWNED_BY_THREAD && frame->f_locals == NULL &&
         fj_function_of_frame(frame)->func_code == (PyObject*)code;
}

static FjFrame** current_frame(PyThreadState* thread) {
#if PY_VERSION_HEX >= 0x030D0000
  return &thread->current_frame;
#else
  return &thread->cframe->current_frame;
#endif
}

FjFrame* fj_innermost_frame(PyThreadState* thread) {
  return _PyFrame_GetFirstComplete(*current_frame(thread));
}

FjFrame* fj_caller_of_frame(FjFrame* frame) { return _PyFrame_GetFirstComplete(frame->previous); }

PyObject* fj_call_without_callers(PyObject* function, PyObject* const* arguments, size_t count) {
  FjFrame** current = current_frame(PyThreadState_Get());
  FjFrame* callers = *current;
  *current = NULL;
  PyObject* result = PyObject_Vectorcall(function, arguments, count, NULL);
  *current = callers;
  return result;
}
