// Real CPython frames, built from what a trace knows.
#pragma once

#include <cstdint>
#include <span>

#include "ir/trace.h"
#include "tracer/cpython/py_ref.h"

namespace framejit::cpython {

using LiveSnapshot = ir::BasicSnapshot<PyRef>;

// Stands for a null where only objects can go. Frames that are given it get a null.
inline PyObject* empty_slot = nullptr;
inline PyObject* or_null(PyObject* slot) { return slot == empty_slot ? nullptr : slot; }

// Does what the interpreter does between iterations: handles signals, and lets other threads run.
// False, with Python's error set, if a handler raises.
bool run_pending_work(PyObject* empty_function);

// Gives an error the context that raising it would, with `handled` (which may be null) as the
// innermost exception being handled.
void chain_exception(PyObject* error, PyObject* handled);

// For an error that arose while the frames were not there: gives it the context that they would
// have.
void chain_in_frames(PyObject* error, const LiveSnapshot& snapshot);
// Makes the frames go on with the thread's error, which arose while they were not there.
void interrupt(LiveSnapshot& snapshot);

// Rebuilds the frames and lets CPython finish them. Returns the outermost one's result, or null.
PyRef resume(LiveSnapshot snapshot);

// Frames that only show: while it lives, stack walks see the callers that a trace has inlined.
class ShadowStack {
 public:
  ShadowStack() : thread_(PyThreadState_Get()) {}
  ShadowStack(const ShadowStack&) = delete;
  ShadowStack& operator=(const ShadowStack&) = delete;
  ~ShadowStack();

  void push(PyObject* function, PyObject* code, uint32_t position);
  // Gives a variable of the frame pushed last a value.
  void set_local(int index, PyObject* value);
  // Makes `sys.exception()` give this one.
  void set_handled(PyObject* exception);

 private:
  PyThreadState* thread_;
  struct _PyInterpreterFrame* innermost_ = nullptr;  // NOLINT(bugprone-reserved-identifier)
  int depth_ = 0;
  bool has_replaced_handled_ = false;
  PyRef previously_handled_;
};

// A generator object whose frame is blank. `position` is where the function creates it.
PyRef new_generator(PyObject* function, PyObject* code, uint32_t position);
// Leaves a generator as the instruction at `position`, a yield or its creation, would.
void suspend_generator(PyObject* generator, uint32_t position, bool has_started, PyObject* handled,
                       std::span<PyObject* const> slots);

}  // namespace framejit::cpython
