#define Py_BUILD_CORE_MODULE
#include "tracer/cpython/hook.h"

#include <internal/pycore_interp.h>

#include "tracer/cpython/frame_fields.h"

FjEvaluator* fj_hook_slot(PyInterpreterState* interpreter) { return &interpreter->eval_frame; }

// `sys.settrace` and `sys.setprofile` are tools of `sys.monitoring` too.
int fj_is_monitored(PyThreadState* thread) {
  const _Py_GlobalMonitors* monitors = &thread->interp->monitors;
  int tools = thread->tracing;
  for (size_t event = 0; event < sizeof monitors->tools; ++event) tools |= monitors->tools[event];
  return tools != 0;
}

PyCodeObject* fj_code_of_frame(FjFrame* frame) { return FRAME_CODE(frame); }

PyFunctionObject* fj_function_of_frame(FjFrame* frame) {
  return (PyFunctionObject*)slot_object(frame->f_funcobj);
}

PyObject* fj_globals_of_frame(FjFrame* frame) { return frame->f_globals; }

PyObject* fj_parameter_of_frame(FjFrame* frame, int index) {
  return slot_object(frame->localsplus[index]);
}

int fj_is_fresh_call(FjFrame* frame) {
  PyCodeObject* code = fj_code_of_frame(frame);
  const int has_started = FRAME_INSTRUCTION(frame) + INSTRUCTION_LAG != _PyCode_CODE(code);
  return !has_started && frame->owner == FRAME_OWNED_BY_THREAD && frame->f_locals == NULL &&
         fj_function_of_frame(frame)->func_code == (PyObject*)code;
}

FjFrame* fj_innermost_frame(PyThreadState* thread) {
  return _PyFrame_GetFirstComplete(CURRENT_FRAME(thread));
}

FjFrame* fj_caller_of_frame(FjFrame* frame) { return _PyFrame_GetFirstComplete(frame->previous); }

PyObject* fj_call_without_callers(PyObject* function, PyObject* const* arguments, size_t count) {
  FjFrame** current = &CURRENT_FRAME(PyThreadState_Get());
  FjFrame* callers = *current;
  *current = NULL;
  PyObject* result = PyObject_Vectorcall(function, arguments, count, NULL);
  *current = callers;
  return result;
}
