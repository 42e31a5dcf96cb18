// Finds where the numbers that a binding was passed went among its operators' arguments.
#pragma once

#include <optional>
#include <vector>

#include "tracer/dispatch_observer.h"
#include "tracer/tracer.h"

namespace framejit::tracer {

// Each puts Sizes or operands in place of the varying numbers that it can follow, by their position
// and never by their value alone. The others are returned, once for each time that they were
// passed.

// `numbers` gets the further operands of the only operator.
Values pass_varying_arguments(Tracer& t, const Arguments& arguments,
                              std::vector<ObservedCall>& calls, Values& numbers);

// For `x[index]` and `x[index] = value`. Also guards the sizes at which the binding skips a slice.
// Nothing if the index is too unusual to follow.
std::optional<Values> pass_varying_subscript(Tracer& t, const Arguments& arguments,
                                             std::vector<ObservedCall>& calls);

}  // namespace framejit::tracer
