// The only door to CPython's internal headers, which do not compile as C++.
#pragma once

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using): C reads this header too.
typedef struct _PyInterpreterFrame FjFrame;  // NOLINT(bugprone-reserved-identifier)
// NOLINTEND(modernize-use-using)

// Positions in bytecode count code units.

// A frame with empty slots on the thread's data stack. Null, with MemoryError set, on failure.
FjFrame* fj_push_frame(PyThreadState* thread, PyObject* function, PyObject* code);
// Pops an unlinked frame that CPython never ran. From 3.13, it may be an entered generator's.
void fj_pop_frame(PyThreadState* thread, FjFrame* frame);
// Makes a frame the innermost one that Python code can see, and undoes that.
void fj_link_frame(PyThreadState* thread, FjFrame* frame);
FjFrame* fj_unlink_frame(PyThreadState* thread);
FjFrame* fj_last_linked_frame(PyThreadState* thread);
// Whether tracebacks and stack walks include it.
int fj_is_frame_shown(FjFrame* frame);
// Runs an unlinked frame, raising the thread's error in it first if asked, and pops it.
PyObject* fj_run_frame(PyThreadState* thread, FjFrame* frame, int throw_error);

void fj_truncate_slots(FjFrame* frame, int count);
// Both steal their reference.
void fj_set_slot(FjFrame* frame, int index, PyObject* value);
void fj_push_slot(FjFrame* frame, PyObject* value);
PyObject* fj_top_slot(FjFrame* frame);  // borrowed
void fj_drop_top_slot(FjFrame* frame);
// What an exception handler that wants a position gets in its slot. Null on failure.
PyObject* fj_new_position(int position);
// Fills the free variables, which `f_locals` reads without checking.
void fj_copy_closure(FjFrame* frame);
void fj_set_executing(FjFrame* frame, int position);
void fj_set_next(FjFrame* frame, int position);

FjFrame* fj_generator_frame(PyObject* generator);
void fj_suspend_generator(PyObject* generator, int position, int has_started, PyObject* handled);
void fj_enter_generator(PyThreadState* thread, PyObject* generator);
// The yield, or the instruction that created it, at which it waits. -1 if it is running or
// finished, or is handling an exception.
int fj_generator_position(PyObject* generator);
// A waiting generator's function, code and then slots, as a tuple with `empty` for each null.
PyObject* fj_generator_contents(PyObject* generator, PyObject* empty);
// Its frame lets go of what it holds, which the trace may now drop.
void fj_mark_generator_running(PyObject* generator);
int fj_is_generator_finished(PyObject* generator);
void fj_finish_generator(PyObject* generator);
// Reports the thread's error as one that closing a dropped generator raised.
void fj_report_close_error(PyObject* generator);

// Whether a signal, another thread or the collector is waiting for its turn.
int fj_has_pending_work(PyThreadState* thread);
int fj_is_being_debugged(PyThreadState* thread);

// Keeps a function's frames out of tracebacks and stack walks. Its last instruction must never run.
void fj_hide_code(PyObject* code);
int fj_is_code_hidden(PyObject* code);

// The value under an interned string, borrowed, or null. `hint` remembers where the key was.
PyObject* fj_lookup_string(PyObject* dict, PyObject* key, Py_ssize_t* hint);
// The value under a key with this hash, borrowed. Null, perhaps with an error set, if there is
// none.
PyObject* fj_lookup_hashed(PyObject* dict, PyObject* key, Py_hash_t hash);
// What a class or one of its bases holds under a name, borrowed, or null.
PyObject* fj_lookup_in_class(PyTypeObject* type, PyObject* name);
// An instance's dict, borrowed. Null if it has none yet, unless `create` is set.
PyObject* fj_instance_dict(PyObject* object, int create);
// Makes sure that a class has a version tag. False if it cannot have one.
int fj_assign_version(PyTypeObject* type);
// Gives a new function what its `def` computes for annotations. Negative on failure.
int fj_set_annotations(PyObject* function, PyObject* annotations);

#ifdef __cplusplus
}
#endif
