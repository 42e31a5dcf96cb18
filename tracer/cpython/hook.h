// What a PEP 523 hook needs of the interpreter, and of the frames that it is given.
#pragma once

#include "tracer/cpython/internals.h"

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTNEXTLINE(modernize-use-using): C reads this header too.
typedef PyObject* (*FjEvaluator)(PyThreadState* thread, FjFrame* frame, int throw_error);

// Where the interpreter keeps its hook, which is null if there is none. Unlike the setter, a store
// here does not throw away the code of CPython's own JIT.
FjEvaluator* fj_hook_slot(PyInterpreterState* interpreter);

// Whether a debugger, profiler or coverage tool expects to see the thread's frames.
int fj_is_monitored(PyThreadState* thread);

// All borrowed.
PyCodeObject* fj_code_of_frame(FjFrame* frame);
PyFunctionObject* fj_function_of_frame(FjFrame* frame);
PyObject* fj_globals_of_frame(FjFrame* frame);
// Of a frame that has not started: its parameters come first, then `*args` and `**kwargs`.
PyObject* fj_parameter_of_frame(FjFrame* frame, int index);

// Whether the frame has not started, and calling its function would make the same one.
int fj_is_fresh_call(FjFrame* frame);

// The frames that Python code can see, from the innermost out. Null after the last.
FjFrame* fj_innermost_frame(PyThreadState* thread);
FjFrame* fj_caller_of_frame(FjFrame* frame);

// Calls a function as if the thread had no frames.
PyObject* fj_call_without_callers(PyObject* function, PyObject* const* arguments, size_t count);

#ifdef __cplusplus
}
#endif
