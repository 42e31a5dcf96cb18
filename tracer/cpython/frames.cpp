#include "tracer/cpython/frames.h"

#include <vector>

#include "tracer/cpython/bytecode.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/layout.h"

namespace framejit::cpython {
extern "C" {
// Exported by every version, but from 3.13 declared only in an internal header.
PyAPI_FUNC(int) _PyGen_FetchStopIterationValue(PyObject**);
PyAPI_FUNC(int) _PyGen_SetStopIterationValue(PyObject*);
}

namespace {

using LiveFrame = ir::BasicFrameState<PyRef>;

FjFrame* push_frame(PyThreadState* thread, PyObject* function, PyObject* code) {
  FjFrame* frame = fj_push_frame(thread, function, code);
  if (frame == nullptr) throw PythonError();
  return frame;
}

void rebuild(PyThreadState* thread, LiveFrame& state, const Instruction& instruction) {
  FjFrame* frame = nullptr;
  if (state.generator) {
    frame = fj_generator_frame(state.generator.get());
    fj_enter_generator(thread, state.generator.get());
  } else {
    frame = fj_push_frame(thread, state.function.get(), state.code.get());
    // The frames that are already linked cannot be abandoned.
    if (frame == nullptr) Py_FatalError("no memory to resume a Python frame");
  }
  fj_truncate_slots(frame, 0);
  for (PyRef& slot : state.slots)
    fj_push_slot(frame, slot.get() == empty_slot ? nullptr : slot.release());
  if (state.handled) Py_XSETREF(handled_exception(thread), state.handled.release());
  fj_set_executing(frame, static_cast<int>(instruction.position));
  fj_link_frame(thread, frame);
}

// Readies a linked frame to go on at `offset`. False if it has to raise.
bool go_to(FjFrame* frame, PyObject* code, uint32_t offset) {
  if (is_second_half(code, offset)) {  // CPython cannot start there.
    const Instruction rest = decode(code, offset);
    PyObject* pushed = nullptr;
    if (rest.opcode == Opcode::kToBool) {
      const int truth = PyObject_IsTrue(fj_top_slot(frame));
      fj_drop_top_slot(frame);
      if (truth < 0) return false;
      pushed = PyBool_FromLong(truth);
    }
    fj_push_slot(frame, pushed);
    offset = rest.next;
  }
  fj_set_next(frame, static_cast<int>(offset));
  return true;
}

// Raises the thread's error in the linked frame, at `position`, and lets CPython finish the frame.
PyObject* run_raising(PyThreadState* thread, FjFrame* frame, const LiveFrame& state,
                      uint32_t position) {
  if constexpr (PY_MINOR_VERSION == 12) return fj_run_frame(thread, fj_unlink_frame(thread), 1);
  // Later versions would look for the handler of the instruction before.
  auto* code = reinterpret_cast<PyCodeObject*>(state.code.get());
  if (fj_is_frame_shown(frame) != 0) {
    PyRef error = take_error();
    PyFrameObject* shown = PyEval_GetFrame();
    PyErr_SetRaisedException(error.release());
    if (shown != nullptr) PyTraceBack_Here(shown);
  }
  PyRef error = take_error();
  const std::optional<Handler> handler = find_handler(state.code.get(), position);
  fj_truncate_slots(frame, code->co_nlocalsplus + (handler ? handler->stack_depth : 0));
  fj_unlink_frame(thread);
  if (!handler) {
    fj_pop_frame(thread, frame);
    PyErr_SetRaisedException(error.release());
    return nullptr;
  }
  if (handler->wants_position) {
    PyObject* marker = fj_new_position(static_cast<int>(position));
    if (marker == nullptr) Py_FatalError("no memory to resume a Python frame");
    fj_push_slot(frame, marker);
  }
  fj_push_slot(frame, error.release());
  fj_set_next(frame, static_cast<int>(handler->target));
  return fj_run_frame(thread, frame, 0);
}

// Passes a callee's result, or the thread's error, to a frame. False if the frame has to raise.
bool deliver(FjFrame* frame, const LiveFrame& state, const Instruction& instruction, PyRef result) {
  using enum ir::Continuation;
  uint32_t next = ir::moves_on(state.continuation) ? instruction.next : state.offset;
  if (result) {
    if (ir::keeps_result(state.continuation)) fj_push_slot(frame, result.release());
  } else {
    if (state.continuation != kIterate && state.continuation != kSend) return false;
    PyObject* returned = nullptr;
    if (_PyGen_FetchStopIterationValue(&returned) < 0) return false;
    result = PyRef::steal(returned);
    if (state.continuation == kSend) {
      fj_push_slot(frame, result.release());
    } else {
      fj_drop_top_slot(frame);
    }
    next = instruction.target;
  }
  return go_to(frame, state.code.get(), next);
}

}  // namespace

bool run_pending_work(PyObject* empty_function) {
  // Nothing exported does it, but entering any function does.
  return fj_has_pending_work(PyThreadState_Get()) == 0 ||
         PyRef::steal(PyObject_CallNoArgs(empty_function));
}

void chain_exception(PyObject* error, PyObject* handled) {
  ShadowStack shadow;
  if (handled != nullptr) shadow.set_handled(handled);
  PyErr_SetObject(as_object(Py_TYPE(error)), error);
  take_error();
}

void chain_in_frames(PyObject* error, const LiveSnapshot& snapshot) {
  const PyRef context = PyRef::steal(PyException_GetContext(error));
  if (context.get() != PyRef::steal(PyErr_GetHandledException()).get()) return;  // It has its own.
  PyObject* handled = nullptr;
  for (const LiveFrame& frame : snapshot.frames) {
    if (frame.handled && frame.handled.get() != Py_None) handled = frame.handled.get();
  }
  chain_exception(error, handled);
}

void interrupt(LiveSnapshot& snapshot) {
  snapshot.resume = ir::Resume::kThrow;
  snapshot.value = take_error();
  chain_in_frames(snapshot.value.get(), snapshot);
}

PyRef resume(LiveSnapshot snapshot) {
  PyThreadState* thread = PyThreadState_Get();
  std::vector<Instruction> instructions;
  instructions.reserve(snapshot.frames.size());
  for (const LiveFrame& state : snapshot.frames) {
    instructions.push_back(decode(state.code.get(), state.offset));
  }
  for (size_t depth = 0; depth < instructions.size(); ++depth) {
    rebuild(thread, snapshot.frames[depth], instructions[depth]);
  }

  PyRef result = std::move(snapshot.value);
  if (snapshot.resume == ir::Resume::kThrow) PyErr_SetRaisedException(result.release());
  bool restarts = snapshot.resume == ir::Resume::kRestart;
  for (size_t depth = instructions.size(); depth-- > 0;) {
    const LiveFrame& state = snapshot.frames[depth];
    FjFrame* frame = fj_last_linked_frame(thread);
    const bool goes_on = std::exchange(restarts, false)
                             ? go_to(frame, state.code.get(), state.offset)
                             : deliver(frame, state, instructions[depth], std::move(result));
    result =
        PyRef::steal(goes_on ? fj_run_frame(thread, fj_unlink_frame(thread), 0)
                             : run_raising(thread, frame, state, instructions[depth].position));
    if (result && state.generator && fj_is_generator_finished(state.generator.get()) != 0) {
      const PyRef returned = std::exchange(result, {});
      if (returned.get() == Py_None) {
        PyErr_SetNone(PyExc_StopIteration);  // with no arguments, as a generator raises it
      } else {
        _PyGen_SetStopIterationValue(returned.get());
      }
    }
    snapshot.frames.pop_back();  // Its caller may be about to drop the generator.
  }
  return result;
}

ShadowStack::~ShadowStack() {
  for (; depth_ > 0; --depth_) fj_pop_frame(thread_, fj_unlink_frame(thread_));
  if (has_replaced_handled_) Py_XSETREF(handled_exception(thread_), previously_handled_.release());
}

void ShadowStack::push(PyObject* function, PyObject* code, uint32_t position) {
  innermost_ = push_frame(thread_, function, code);
  fj_copy_closure(innermost_);
  fj_set_executing(innermost_, static_cast<int>(position));
  fj_link_frame(thread_, innermost_);
  ++depth_;
}

void ShadowStack::set_local(int index, PyObject* value) {
  fj_set_slot(innermost_, index, Py_XNewRef(or_null(value)));
}

void ShadowStack::set_handled(PyObject* exception) {
  PyRef previous = PyRef::steal(std::exchange(handled_exception(thread_), Py_NewRef(exception)));
  if (!std::exchange(has_replaced_handled_, true)) previously_handled_ = std::move(previous);
}

PyRef new_generator(PyObject* function, PyObject* code, uint32_t position) {
  PyThreadState* thread = PyThreadState_Get();
  FjFrame* frame = push_frame(thread, function, code);
  fj_set_next(frame, static_cast<int>(position));
  return PyRef::check(fj_run_frame(thread, frame, 0));
}

void suspend_generator(PyObject* generator, uint32_t position, bool has_started, PyObject* handled,
                       std::span<PyObject* const> slots) {
  FjFrame* frame = fj_generator_frame(generator);
  fj_truncate_slots(frame, 0);
  for (PyObject* slot : slots) fj_push_slot(frame, Py_XNewRef(slot));
  fj_suspend_generator(generator, static_cast<int>(position), static_cast<int>(has_started),
                       handled);
}

}  // namespace framejit::cpython
