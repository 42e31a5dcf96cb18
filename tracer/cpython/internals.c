// What internals.h offers on frames, generators and threads.
#define Py_BUILD_CORE_MODULE
#include "tracer/cpython/internals.h"

#if PY_MAJOR_VERSION != 3 || PY_MINOR_VERSION < 12 || PY_MINOR_VERSION > 14 || \
    defined(Py_GIL_DISABLED)
#error "framejit supports CPython 3.12 to 3.14, with the GIL"
#endif

#include <internal/pycore_ceval.h>
#include <internal/pycore_interp.h>

#include "tracer/cpython/frame_fields.h"

// Nothing exported grows the data stack. CPython frees its chunks with the arena allocator.
static int add_stack_chunk(PyThreadState* thread, int words) {
  size_t size = (size_t)16 << 10;
  while (size < sizeof(PyObject*) * (size_t)(words + 1000)) size *= 2;
  PyObjectArenaAllocator arena;
  PyObject_GetArenaAllocator(&arena);
  _PyStackChunk* chunk = arena.alloc(arena.ctx, size);
  if (chunk == NULL) return -1;
  _PyStackChunk* previous = thread->datastack_chunk;
  chunk->previous = previous;
  chunk->size = size;
  chunk->top = 0;
  if (previous != NULL) previous->top = thread->datastack_top - previous->data;
  thread->datastack_chunk = chunk;
  thread->datastack_limit = (PyObject**)((char*)chunk + size);
  // A frame at the very start of a chunk frees it when popped, and the first chunk has to stay.
  thread->datastack_top = chunk->data + (previous == NULL);
  return 0;
}

FjFrame* fj_push_frame(PyThreadState* thread, PyObject* function, PyObject* code) {
  const int words = ((PyCodeObject*)code)->co_framesize;
  if (!_PyThreadState_HasStackSpace(thread, words) && add_stack_chunk(thread, words) < 0) {
    PyErr_NoMemory();
    return NULL;
  }
  FjFrame* frame = (FjFrame*)thread->datastack_top;
  thread->datastack_top += words;
  initialize_frame(thread, frame, function, (PyCodeObject*)code);
  return frame;
}

#if PY_MINOR_VERSION == 12

static void release_stack_space(PyThreadState* thread, PyObject** start) {
  _PyStackChunk* chunk = thread->datastack_chunk;
  if (start != chunk->data) {
    thread->datastack_top = start;
    return;
  }
  _PyStackChunk* previous = chunk->previous;
  thread->datastack_chunk = previous;
  thread->datastack_top = previous->data + previous->top;
  thread->datastack_limit = (PyObject**)((char*)previous + previous->size);
  PyObjectArenaAllocator arena;
  PyObject_GetArenaAllocator(&arena);
  arena.free(arena.ctx, chunk, chunk->size);
}

// A frame object that outlives its frame takes over the frame's references.
static void move_into_frame_object(FjFrame* frame, PyFrameObject* object) {
  PyObject* pending = PyErr_GetRaisedException();
  object->f_back = PyFrame_GetBack(object);
  PyErr_SetRaisedException(pending);
  FjFrame* copy = (FjFrame*)object->_f_frame_data;
  *copy = *frame;
  for (int index = 0; index < frame->stacktop; ++index) {
    copy->localsplus[index] = frame->localsplus[index];
  }
  copy->owner = FRAME_OWNED_BY_FRAME_OBJECT;
  copy->previous = NULL;
  copy->frame_obj = NULL;
  object->f_frame = copy;
  if (!PyObject_GC_IsTracked((PyObject*)object)) PyObject_GC_Track(object);
  Py_DECREF(object);
}

void fj_pop_frame(PyThreadState* thread, FjFrame* frame) {
  if (frame->frame_obj != NULL) {
    move_into_frame_object(frame, frame->frame_obj);
  } else {
    fj_truncate_slots(frame, 0);
    Py_XDECREF(frame->f_locals);
    Py_DECREF(frame->f_funcobj);
    Py_DECREF(frame->f_code);
  }
  release_stack_space(thread, (PyObject**)frame);
}

static int suspended_state(FjFrame* Py_UNUSED(frame), int Py_UNUSED(position)) {
  return FRAME_SUSPENDED;
}

int fj_has_pending_work(PyThreadState* thread) {
  return _Py_atomic_load_relaxed(&thread->interp->ceval.eval_breaker);
}

int fj_is_being_debugged(PyThreadState* thread) { return thread->c_tracefunc != NULL; }

#else

void fj_pop_frame(PyThreadState* thread, FjFrame* frame) {
  _PyEval_FrameClearAndPop(thread, frame);
}

// A yield's argument says whether it is part of a `yield from`.
static int suspended_state(FjFrame* frame, int position) {
  return FRAME_SUSPENDED + _PyCode_CODE(FRAME_CODE(frame))[position].op.arg;
}

int fj_has_pending_work(PyThreadState* thread) {
  return _Py_eval_breaker_bit_is_set(thread, _PY_EVAL_EVENTS_MASK);
}

int fj_is_being_debugged(PyThreadState* thread) {
  if (thread->c_tracefunc != NULL) return 1;
  // The other bits count the changes to the events of sys.monitoring, which pdb uses from 3.14.
  if (!_Py_eval_breaker_bit_is_set(thread, ~(uintptr_t)_PY_EVAL_EVENTS_MASK)) return 0;
  const int debugger_id = 0;
  PyObject* events =
      PyObject_CallMethod(PySys_GetObject("monitoring"), "get_events", "i", debugger_id);
  const int has_events = events != NULL && PyObject_IsTrue(events);
  Py_XDECREF(events);
  PyErr_Clear();
  return has_events;
}

#endif

void fj_link_frame(PyThreadState* thread, FjFrame* frame) {
  frame->previous = CURRENT_FRAME(thread);
  CURRENT_FRAME(thread) = frame;
  thread->py_recursion_remaining -= !fj_is_code_hidden((PyObject*)FRAME_CODE(frame));
}

FjFrame* fj_unlink_frame(PyThreadState* thread) {
  FjFrame* frame = CURRENT_FRAME(thread);
  CURRENT_FRAME(thread) = frame->previous;
  thread->py_recursion_remaining += !fj_is_code_hidden((PyObject*)FRAME_CODE(frame));
  return frame;
}

FjFrame* fj_last_linked_frame(PyThreadState* thread) { return CURRENT_FRAME(thread); }

int fj_is_frame_shown(FjFrame* frame) { return !_PyFrame_IsIncomplete(frame); }

PyObject* fj_run_frame(PyThreadState* thread, FjFrame* frame, int throw_error) {
  return _PyEval_EvalFrameDefault(thread, frame, throw_error);
}

void fj_truncate_slots(FjFrame* frame, int count) {
  while (slot_count(frame) > count) fj_drop_top_slot(frame);
}

void fj_set_slot(FjFrame* frame, int index, PyObject* value) {
  Slot previous = frame->localsplus[index];
  frame->localsplus[index] = slot_stealing(value);
  release_slot(previous);
}

void fj_push_slot(FjFrame* frame, PyObject* value) {
  _PyFrame_StackPush(frame, slot_stealing(value));
}

PyObject* fj_top_slot(FjFrame* frame) {
  return slot_object(frame->localsplus[slot_count(frame) - 1]);
}

void fj_drop_top_slot(FjFrame* frame) {
  set_slot_count(frame, slot_count(frame) - 1);
  release_slot(frame->localsplus[slot_count(frame)]);
}

PyObject* fj_new_position(int position) { return new_position_marker(position); }

void fj_copy_closure(FjFrame* frame) {
  const int count = FRAME_CODE(frame)->co_nfreevars;
  const int first = FRAME_CODE(frame)->co_nlocalsplus - count;
  PyObject* closure = PyFunction_GET_CLOSURE(slot_object(frame->f_funcobj));
  for (int index = 0; index < count; ++index) {
    fj_set_slot(frame, first + index, Py_NewRef(PyTuple_GET_ITEM(closure, index)));
  }
}

void fj_set_executing(FjFrame* frame, int position) {
  FRAME_INSTRUCTION(frame) = _PyCode_CODE(FRAME_CODE(frame)) + position;
}

void fj_set_next(FjFrame* frame, int position) {
  fj_set_executing(frame, position - INSTRUCTION_LAG);
}

FjFrame* fj_generator_frame(PyObject* generator) {
  return (FjFrame*)&((PyGenObject*)generator)->gi_iframe;
}

void fj_suspend_generator(PyObject* generator, int position, int has_started, PyObject* handled) {
  PyGenObject* self = (PyGenObject*)generator;
  FjFrame* frame = fj_generator_frame(generator);
  fj_set_next(frame, position + 1);
  self->gi_frame_state = (int8_t)(has_started ? suspended_state(frame, position) : FRAME_CREATED);
  Py_XSETREF(self->gi_exc_state.exc_value, Py_XNewRef(handled));
}

// CPython's evaluator undoes this when the frame yields or ends.
void fj_enter_generator(PyThreadState* thread, PyObject* generator) {
  PyGenObject* self = (PyGenObject*)generator;
  self->gi_frame_state = FRAME_EXECUTING;
  Py_CLEAR(self->gi_exc_state.exc_value);
  self->gi_exc_state.previous_item = thread->exc_info;
  thread->exc_info = &self->gi_exc_state;
}

int fj_generator_position(PyObject* generator) {
  const PyGenObject* self = (PyGenObject*)generator;
  const PyObject* handled = self->gi_exc_state.exc_value;
  if (self->gi_frame_state >= FRAME_EXECUTING || (handled != NULL && handled != Py_None)) return -1;
  return _PyInterpreterFrame_LASTI(fj_generator_frame(generator)) + INSTRUCTION_LAG - 1;
}

PyObject* fj_generator_contents(PyObject* generator, PyObject* empty) {
  FjFrame* frame = fj_generator_frame(generator);
  PyObject* contents = PyTuple_New(2 + slot_count(frame));
  if (contents == NULL) return NULL;
  PyTuple_SET_ITEM(contents, 0, Py_NewRef(slot_object(frame->f_funcobj)));
  PyTuple_SET_ITEM(contents, 1, Py_NewRef(FRAME_CODE(frame)));
  for (int index = 0; index < slot_count(frame); ++index) {
    PyObject* value = copy_of_slot(frame->localsplus[index], empty);
    if (value == NULL) {
      Py_DECREF(contents);
      return NULL;
    }
    PyTuple_SET_ITEM(contents, 2 + index, value);
  }
  return contents;
}

void fj_mark_generator_running(PyObject* generator) {
  ((PyGenObject*)generator)->gi_frame_state = FRAME_EXECUTING;
  // CPython may still look at the frame, and then expects its cells and its stack to be there.
  FjFrame* frame = fj_generator_frame(generator);
  if (frame->frame_obj != NULL) return;  // Someone is looking.
  for (int index = slot_count(frame); index-- > 0;) {
    if (index >= FRAME_CODE(frame)->co_nlocalsplus) {
      fj_set_slot(frame, index, Py_NewRef(Py_None));
      continue;
    }
    PyObject* variable = slot_object(frame->localsplus[index]);
    if (variable != NULL && !PyCell_Check(variable)) fj_set_slot(frame, index, NULL);
  }
}

int fj_is_generator_finished(PyObject* generator) {
  return FRAME_STATE_FINISHED(((PyGenObject*)generator)->gi_frame_state);
}

void fj_finish_generator(PyObject* generator) {
  PyGenObject* self = (PyGenObject*)generator;
  FjFrame* frame = fj_generator_frame(generator);
  self->gi_frame_state = FRAME_COMPLETED;
  Py_CLEAR(self->gi_exc_state.exc_value);
  if (frame->frame_obj != NULL) return;  // Someone can still read it: leave it to the destructor.
  self->gi_frame_state = FRAME_CLEARED;
  fj_truncate_slots(frame, 0);
  Py_CLEAR(frame->f_locals);
  Slot function = frame->f_funcobj;
  frame->f_funcobj = slot_stealing(NULL);
  release_slot(function);
}

// CPython skips frames that have not reached their first traceable instruction.
// Code with none at all would loop in RESUME forever, once a debugger or profiler has been on.
void fj_hide_code(PyObject* code) {
  ((PyCodeObject*)code)->_co_firsttraceable = (int)Py_SIZE(code) - 1;
}

int fj_is_code_hidden(PyObject* code) {
  return ((PyCodeObject*)code)->_co_firsttraceable == Py_SIZE(code) - 1;
}
