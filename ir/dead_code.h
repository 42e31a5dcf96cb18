#pragma once

#include "ir/trace.h"

namespace framejit::ir {

// Turns into `nop` the constants, reads, tensor results and virtual objects that no guard, effect
// or snapshot needs. Operators stay: the graph compiler knows which of them can go.
void remove_dead_code(Trace& trace);

}  // namespace framejit::ir
