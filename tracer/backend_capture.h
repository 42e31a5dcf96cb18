// What a recording does besides when its graphs are for a custom backend.
#pragma once

#include "tracer/dispatch_observer.h"
#include "tracer/tracer.h"

namespace framejit::tracer {

inline bool has_backend(const Tracer& t) { return t.values.options().backend != nullptr; }

// Whether an exception raised now could stop short of the caller, or be replaced on its way.
bool could_be_caught(Tracer& t);

// Gives the call's results the types that torch's fake kernel works out, and guards what that took
// for granted. False if they cannot be known or presumed, as when sizes depend on data.
bool infer_with_fake_kernel(Tracer& t, ObservedCall& observed, const Values& numbers,
                            PyObject* result);

// A custom operator without a fake kernel is presumed to give the types that it gave this time.
// That is checked after its graph has run, and is why it counts as one that can be repeated.
inline bool is_presumed(const ObservedCall& observed) {
  return observed.is_custom && !observed.call.is_random;
}
// Whether the current part has such an operator.
bool part_presumes(Tracer& t);

// Keeps what the backend will be told about an operator that has just been emitted. `result` is
// needed only if it has no type.
void note_operator(Tracer& t, ir::ValueId id, const Values& operands, PyObject* result);

}  // namespace framejit::tracer
