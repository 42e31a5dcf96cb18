#pragma once

#include "tracer/tracer.h"

namespace framejit::tracer {

// Runs the top frame's next instruction. Returns the outermost frame's result once it has one.
// Throws Raised or GiveUp.
Value step(Tracer& t);

// Gives the top frame the result of the call that it waits for.
void deliver(Tracer& t, Value result);

// Runs a call for the top frame, which has popped the operands and goes on as `continuation` says.
template <class Call>
void await(Tracer& t, ir::Continuation continuation, Call call) {
  t.frames.top().continuation = continuation;
  if (const Outcome result = call()) deliver(t, result);
}

inline void await_call(Tracer& t, ir::Continuation continuation, const char* callee,
                       const Arguments& arguments) {
  await(t, continuation, [&] { return call(t, callee, arguments); });
}

// The evaluator's groups of instructions. Each returns false for those of another group, and leaves
// the frame at its next instruction or waiting for a call.
bool run_variable_instruction(Tracer& t, const cpython::Instruction& instruction);
bool run_container_instruction(Tracer& t, const cpython::Instruction& instruction);
bool run_exception_instruction(Tracer& t, const cpython::Instruction& instruction);

}  // namespace framejit::tracer
