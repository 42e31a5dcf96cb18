#pragma once

#include <optional>

#include "ir/graph_values.h"
#include "ir/primitive_graph.h"

namespace framejit::ir {

// Rewrites each call that has a rule as primitives, and leaves the others as calls. Needs a
// verified graph; leaves dead nodes. Gives nothing if the graph changes a tensor's geometry in
// place or takes a view that its recorded type does not pin down.
//
// `default_float` is torch's default dtype, which Python floats promote integers to.
std::optional<PrimitiveGraph> decompose(const Graph& graph, const GraphValues& values,
                                        DType default_float);

}  // namespace framejit::ir
