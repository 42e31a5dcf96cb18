#pragma once

#include "ir/subgraph.h"

namespace framejit::ir::autodiff {

// Says, by value, which stand for an input of which eager would save a view. Unlike the tensor
// itself, a view keeps its memory when `.data` is assigned. So an input that the region also reads
// directly gets an `alias` call for its views, whose origin is the input's.
std::vector<bool> separate_viewed_inputs(Subgraph& region);

}  // namespace framejit::ir::autodiff
