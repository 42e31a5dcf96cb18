// Where CPython keeps the fields of objects whose structs it does not publish.
#pragma once

#include <Python.h>

#include <cstddef>

namespace framejit::cpython {

constexpr Py_ssize_t word(int index) { return sizeof(PyObject) + (index * sizeof(void*)); }

constexpr Py_ssize_t tuple_item(Py_ssize_t index) {
  return static_cast<Py_ssize_t>(offsetof(PyTupleObject, ob_item) + (index * sizeof(void*)));
}

inline constexpr Py_ssize_t kType = offsetof(PyObject, ob_type);
inline constexpr Py_ssize_t kCellContents = offsetof(PyCellObject, ob_ref);
inline constexpr Py_ssize_t kMethodFunction = offsetof(PyMethodObject, im_func);
inline constexpr Py_ssize_t kMethodSelf = offsetof(PyMethodObject, im_self);
inline constexpr Py_ssize_t kBuiltinSelf = offsetof(PyCFunctionObject, m_self);
inline constexpr Py_ssize_t kFunctionCode = offsetof(PyFunctionObject, func_code);
inline constexpr Py_ssize_t kFunctionGlobals = offsetof(PyFunctionObject, func_globals);
inline constexpr Py_ssize_t kFunctionBuiltins = offsetof(PyFunctionObject, func_builtins);
inline constexpr Py_ssize_t kFunctionClosure = offsetof(PyFunctionObject, func_closure);
inline constexpr Py_ssize_t kFunctionDefaults = offsetof(PyFunctionObject, func_defaults);
inline constexpr Py_ssize_t kFunctionKeywordDefaults = offsetof(PyFunctionObject, func_kwdefaults);
inline constexpr Py_ssize_t kSliceStart = offsetof(PySliceObject, start);
inline constexpr Py_ssize_t kSliceStop = offsetof(PySliceObject, stop);
inline constexpr Py_ssize_t kSliceStep = offsetof(PySliceObject, step);
inline constexpr Py_ssize_t kPropertyGetter = word(0);
inline constexpr Py_ssize_t kPropertySetter = word(1);
inline constexpr Py_ssize_t kPropertyDeleter = word(2);
inline constexpr Py_ssize_t kWrappedCallable = word(0);  // of a classmethod or staticmethod
inline constexpr Py_ssize_t kSlotWrapperDescriptor = word(0);
inline constexpr Py_ssize_t kSlotWrapperSelf = word(1);
inline constexpr Py_ssize_t kSuperClass = word(0);
inline constexpr Py_ssize_t kSuperSelf = word(1);
inline constexpr Py_ssize_t kProxiedMapping = word(0);
inline constexpr Py_ssize_t kUnionMembers = word(0);
inline constexpr Py_ssize_t kPartialFunction = word(0);
inline constexpr Py_ssize_t kPartialArguments = word(1);
inline constexpr Py_ssize_t kPartialKeywords = word(2);
inline constexpr Py_ssize_t kAccumulatedTotal = word(0);
inline constexpr Py_ssize_t kAccumulateInitial = word(3);
inline constexpr Py_ssize_t kPairwisePrevious = word(1);
inline constexpr Py_ssize_t kEnumerateCount = word(0);    // an integer
inline constexpr Py_ssize_t kTupleGetterIndex = word(0);  // an integer

inline Py_ssize_t& integer_at(PyObject* object, Py_ssize_t offset) {
  return *reinterpret_cast<Py_ssize_t*>(reinterpret_cast<char*>(object) + offset);
}

// The exception that the innermost function or generator is handling. Owned; may be null or None.
inline PyObject*& handled_exception(PyThreadState* thread) { return thread->exc_info->exc_value; }

inline int frames_left(const PyThreadState* thread) { return thread->py_recursion_remaining; }

}  // namespace framejit::cpython
