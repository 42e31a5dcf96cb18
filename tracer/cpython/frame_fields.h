// The fields of frames and threads that differ between versions, behind one set of names. For C.
#pragma once

#include <Python.h>
#include <internal/pycore_code.h>
#include <internal/pycore_frame.h>

#if PY_MINOR_VERSION == 12

#define CURRENT_FRAME(thread) ((thread)->cframe->current_frame)
#define FRAME_CODE(frame) ((frame)->f_code)
#define FRAME_INSTRUCTION(frame) ((frame)->prev_instr)
// How far before its next instruction a frame that is not running points.
#define INSTRUCTION_LAG 1

#else

#define CURRENT_FRAME(thread) ((thread)->current_frame)
#define FRAME_CODE(frame) _PyFrame_GetCode(frame)
#define FRAME_INSTRUCTION(frame) ((frame)->instr_ptr)
#define INSTRUCTION_LAG 0

#endif

// A slot may be empty.
#if PY_MINOR_VERSION < 14

typedef PyObject* Slot;

static inline Slot slot_stealing(PyObject* value) { return value; }
static inline PyObject* slot_object(Slot slot) { return slot; }
static inline void release_slot(Slot slot) { Py_XDECREF(slot); }
static inline PyObject* new_position_marker(int position) { return PyLong_FromLong(position); }

static inline PyObject* copy_of_slot(Slot slot, PyObject* empty) {
  return Py_NewRef(slot == NULL ? empty : slot);
}

static inline int slot_count(const _PyInterpreterFrame* frame) { return frame->stacktop; }
static inline void set_slot_count(_PyInterpreterFrame* frame, int count) {
  frame->stacktop = count;
}

static inline void initialize_frame(PyThreadState* Py_UNUSED(thread), _PyInterpreterFrame* frame,
                                    PyObject* function, PyCodeObject* code) {
  _PyFrame_Initialize(frame, (PyFunctionObject*)Py_NewRef(function), NULL, code, 0);
}

#else

#include <internal/pycore_genobject.h>
#include <internal/pycore_interpframe.h>

typedef _PyStackRef Slot;

// On the stack, the position that a handler is given is a tagged int. Traces hold only objects, so
// there it is a capsule, whose pointer is the slot's bits.
static const char kPositionMarker[] = "framejit.position";

static inline PyObject* new_position_marker(int position) {
  return PyCapsule_New((void*)PyStackRef_TagInt(position).bits, kPositionMarker, NULL);
}

static inline Slot slot_stealing(PyObject* value) {
  if (value == NULL) return PyStackRef_NULL;
  if (!PyCapsule_CheckExact(value) || PyCapsule_GetName(value) != kPositionMarker) {
    return PyStackRef_FromPyObjectSteal(value);
  }
  const Slot position = {.bits = (uintptr_t)PyCapsule_GetPointer(value, kPositionMarker)};
  Py_DECREF(value);
  return position;
}

static inline PyObject* slot_object(Slot slot) { return PyStackRef_AsPyObjectBorrow(slot); }
static inline void release_slot(Slot slot) { PyStackRef_XCLOSE(slot); }

static inline PyObject* copy_of_slot(Slot slot, PyObject* empty) {
  if (PyStackRef_IsTaggedInt(slot)) return new_position_marker((int)PyStackRef_UntagInt(slot));
  return Py_NewRef(PyStackRef_IsNull(slot) ? empty : slot_object(slot));
}

static inline int slot_count(const _PyInterpreterFrame* frame) {
  return (int)(frame->stackpointer - frame->localsplus);
}

static inline void set_slot_count(_PyInterpreterFrame* frame, int count) {
  frame->stackpointer = frame->localsplus + count;
}

static inline void initialize_frame(PyThreadState* thread, _PyInterpreterFrame* frame,
                                    PyObject* function, PyCodeObject* code) {
  _PyFrame_Initialize(thread, frame, PyStackRef_FromPyObjectNew(function), NULL, code, 0, NULL);
}

#endif
