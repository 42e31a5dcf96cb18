#define Py_BUILD_CORE_MODULE
#include "tracer/cpython/internals.h"

#if PY_VERSION_HEX < 0x030C0000 || PY_VERSION_HEX >= 0x030D0000
#error "framejit supports CPython 3.12"
#endif

#include <internal/pycore_code.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_object.h>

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

FjFrame* fj_push_frame(PyThreadState* thread, PyObject* function, PyObject* code) {
  const int words = ((PyCodeObject*)code)->co_framesize;
  if (!_PyThreadState_HasStackSpace(thread, words) && add_stack_chunk(thread, words) < 0) {
    PyErr_NoMemory();
    return NULL;
  }
  FjFrame* frame = (FjFrame*)thread->datastack_top;
  thread->datastack_top += words;
  _PyFrame_Initialize(frame, (PyFunctionObject*)Py_NewRef(function), NULL, (PyCodeObject*)code, 0);
  return frame;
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
    fj_reset_slots(frame, 0);
    Py_XDECREF(frame->f_locals);
    Py_DECREF(frame->f_funcobj);
    Py_DECREF(frame->f_code);
  }
  release_stack_space(thread, (PyObject**)frame);
}

void fj_link_frame(PyThreadState* thread, FjFrame* frame) {
  frame->previous = thread->cframe->current_frame;
  thread->cframe->current_frame = frame;
  thread->py_recursion_remaining -= !fj_is_code_hidden((PyObject*)frame->f_code);
}

FjFrame* fj_unlink_frame(PyThreadState* thread) {
  FjFrame* frame = thread->cframe->current_frame;
  thread->cframe->current_frame = frame->previous;
  thread->py_recursion_remaining += !fj_is_code_hidden((PyObject*)frame->f_code);
  return frame;
}

PyObject* fj_run_frame(PyThreadState* thread, FjFrame* frame, int throw_error) {
  return _PyEval_EvalFrameDefault(thread, frame, throw_error);
}

void fj_reset_slots(FjFrame* frame, int count) {
  while (frame->stacktop > 0) fj_drop_top_slot(frame);
  for (int index = 0; index < count; ++index) frame->localsplus[index] = NULL;
  frame->stacktop = count;
}

void fj_set_slot(FjFrame* frame, int index, PyObject* value) {
  Py_XSETREF(frame->localsplus[index], value);
}

void fj_push_slot(FjFrame* frame, PyObject* value) { _PyFrame_StackPush(frame, value); }

void fj_drop_top_slot(FjFrame* frame) {
  PyObject* top = frame->localsplus[--frame->stacktop];
  Py_XDECREF(top);
}

void fj_copy_closure(FjFrame* frame) {
  const int count = frame->f_code->co_nfreevars;
  const int first = frame->f_code->co_nlocalsplus - count;
  for (int index = 0; index < count; ++index) {
    PyObject* cell = PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(frame->f_funcobj), index);
    fj_set_slot(frame, first + index, Py_NewRef(cell));
  }
}

void fj_set_executing(FjFrame* frame, int position) {
  frame->prev_instr = _PyCode_CODE(frame->f_code) + position;
}

void fj_set_next(FjFrame* frame, int position) { fj_set_executing(frame, position - 1); }

FjFrame* fj_generator_frame(PyObject* generator) {
  return (FjFrame*)((PyGenObject*)generator)->gi_iframe;
}

void fj_suspend_generator(PyObject* generator, int has_started, PyObject* handled) {
  PyGenObject* self = (PyGenObject*)generator;
  self->gi_frame_state = has_started ? FRAME_SUSPENDED : FRAME_CREATED;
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
  return _PyInterpreterFrame_LASTI(fj_generator_frame(generator));
}

PyObject* fj_generator_contents(PyObject* generator, PyObject* empty) {
  FjFrame* frame = fj_generator_frame(generator);
  PyObject* contents = PyTuple_New(2 + frame->stacktop);
  if (contents == NULL) return NULL;
  PyTuple_SET_ITEM(contents, 0, Py_NewRef(frame->f_funcobj));
  PyTuple_SET_ITEM(contents, 1, Py_NewRef(frame->f_code));
  for (int index = 0; index < frame->stacktop; ++index) {
    PyObject* slot = frame->localsplus[index];
    PyTuple_SET_ITEM(contents, 2 + index, Py_NewRef(slot == NULL ? empty : slot));
  }
  return contents;
}

void fj_mark_generator_running(PyObject* generator) {
  ((PyGenObject*)generator)->gi_frame_state = FRAME_EXECUTING;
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
  fj_reset_slots(frame, 0);
  Py_CLEAR(frame->f_locals);
  Py_CLEAR(frame->f_funcobj);
}

// CPython skips frames that have not reached their first traceable instruction.
int fj_has_pending_work(PyThreadState* thread) {
  return _Py_atomic_load_relaxed(&thread->interp->ceval.eval_breaker);
}

// Code with none at all would loop in RESUME forever, once a debugger or profiler has been on.
void fj_hide_code(PyObject* code) {
  ((PyCodeObject*)code)->_co_firsttraceable = (int)Py_SIZE(code) - 1;
}

int fj_is_code_hidden(PyObject* code) {
  return ((PyCodeObject*)code)->_co_firsttraceable == Py_SIZE(code) - 1;
}

static Py_ssize_t entry_in_bucket(const PyDictKeysObject* keys, size_t bucket) {
  if (keys->dk_log2_size < 8) return ((const int8_t*)keys->dk_indices)[bucket];
  if (keys->dk_log2_size < 16) return ((const int16_t*)keys->dk_indices)[bucket];
  if (keys->dk_log2_size < 32) return ((const int32_t*)keys->dk_indices)[bucket];
  return ((const int64_t*)keys->dk_indices)[bucket];
}

static Py_hash_t cached_hash(PyObject* text) { return ((PyASCIIObject*)text)->hash; }

// Follows CPython's probe sequence, for a table whose keys are all exact strings.
static Py_ssize_t find_string(PyDictKeysObject* keys, PyObject* key) {
  const size_t mask = (size_t)DK_SIZE(keys) - 1;
  size_t perturb = (size_t)cached_hash(key);
  for (size_t bucket = perturb & mask;; bucket = (bucket * 5 + perturb + 1) & mask) {
    const Py_ssize_t index = entry_in_bucket(keys, bucket);
    if (index == DKIX_EMPTY) return index;
    if (index >= 0) {
      PyObject* other = DK_UNICODE_ENTRIES(keys)[index].me_key;
      if (other == key) return index;
      if (cached_hash(other) == cached_hash(key) && _PyUnicode_Equal(other, key)) return index;
    }
    perturb >>= 5;
  }
}

PyObject* fj_lookup_string(PyObject* dict, PyObject* key, Py_ssize_t* hint) {
  PyDictObject* self = (PyDictObject*)dict;
  PyDictKeysObject* keys = self->ma_keys;
  if (!DK_IS_UNICODE(keys)) return PyDict_GetItem(dict, key);
  Py_ssize_t index = *hint;
  if (index >= keys->dk_nentries || DK_UNICODE_ENTRIES(keys)[index].me_key != key) {
    index = find_string(keys, key);
    if (index < 0) return NULL;
    *hint = index;
  }
  if (self->ma_values != NULL) return self->ma_values->values[index];
  return DK_UNICODE_ENTRIES(keys)[index].me_value;
}

PyObject* fj_instance_dict(PyObject* object, int create) {
  if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_MANAGED_DICT) {
    const PyDictOrValues stored = *_PyObject_DictOrValuesPointer(object);
    if (!_PyDictOrValues_IsValues(stored) && (stored.dict != NULL || !create)) return stored.dict;
  } else {
    PyObject** place = _PyObject_GetDictPtr(object);
    if (place == NULL) return NULL;
    if (*place != NULL || !create) return *place;
  }
  PyObject* dict = PyObject_GenericGetDict(object, NULL);
  Py_XDECREF(dict);  // The instance holds it.
  return dict;
}
