// Hands events to framejit/_log.py. No Python code runs while all of its loggers are off.
#pragma once

#include <string>

#include "runtime/trace_table.h"

namespace framejit::runtime {

// As _C.pyi describes it.
PyObject* set_log(PyObject* module, PyObject* arguments);

// Both are false, with Python's error set, if a handler raised, or a signal's did meanwhile.
bool log_trace(const std::string& name, const CompiledTrace& trace);
bool log_fallback(const std::string& name, const std::string& where, const std::string& reason);

}  // namespace framejit::runtime
