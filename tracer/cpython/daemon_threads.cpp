// At shutdown, CPython before 3.14 may end a daemon thread by unwinding its stack without the GIL.
// Our destructors would then release objects and frames that are gone, so the thread sleeps
// instead, as it does in later releases. The linker sends the unwinder here for all our frames.
#include <Python.h>
#include <unistd.h>
#include <unwind.h>

#include <type_traits>

namespace {

bool is_shutting_down() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" std::remove_pointer_t<_Unwind_Personality_Fn> __real___gxx_personality_v0;

extern "C" _Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                           _Unwind_Exception_Class kind,
                                                           _Unwind_Exception* exception,
                                                           _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) != 0 && is_shutting_down()) {
    while (true) pause();
  }
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
