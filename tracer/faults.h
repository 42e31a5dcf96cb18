// Keeps a fault in the tracer from repeating, or losing, a call that has already run.
#pragma once

#include <exception>
#include <string>

#include "ir/planted_fault.h"
#include "tracer/frame_stack.h"

namespace framejit::tracer {

// The frames are waiting for the call's outcome.
struct FaultAfterCall {
  std::string fault;
  ir::Resume resume;
  PyRef outcome;
};

// Runs `record`, which notes in the trace that a call returned or raised `outcome`.
template <class Record>
Value record_finished_call(ir::Resume resume, PyRef outcome, Record record) {
  try {
    ir::pass_fault_point();
    return record();
  } catch (const PythonError&) {
    throw;
  } catch (const std::exception& fault) {
    throw FaultAfterCall{fault.what(), resume, std::move(outcome)};
  }
}

}  // namespace framejit::tracer
