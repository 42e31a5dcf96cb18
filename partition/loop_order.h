#pragma once

#include "partition/loop_nest.h"

namespace framejit::partition {

// Orders the loops of a nest with one store so that it runs through memory, with the loop that
// suits vectors (or neighbouring GPU threads) innermost. Drops loops of size 1 and merges what it
// can. A scatter keeps its order, which decides its result.
void order_loops(LoopNest& nest);

}  // namespace framejit::partition
