#pragma once

#include <string>
#include <vector>

#include "tracer/dispatch_observer.h"
#include "tracer/tracer.h"

namespace framejit::tracer {

// Gives the operators that one binding reached their operands' symbolic types, and infers their
// results'. One without a shape rule is left untyped. Returns why they cannot be repeated at other
// sizes; empty if they can.
std::string infer_symbolic_types(Tracer& t, const Values& tensors, bool is_subscript,
                                 size_t number_count, std::vector<ObservedCall>& calls);

// The dimensions of an untyped result whose sizes are likely to vary.
Dims likely_varying_dims(const ObservedCall& observed, PyObject* result);

}  // namespace framejit::tracer
