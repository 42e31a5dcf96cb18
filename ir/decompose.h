#pragma once

#include <optional>

#include "ir/graph_values.h"
#include "ir/premises.h"
#include "ir/primitive_graph.h"

namespace framejit::ir {

// Rewrites each call that has a rule as primitives, and leaves the others as calls. Needs a
// verified graph; leaves dead nodes. Gives nothing if the graph changes a tensor's geometry in
// place or takes a view that its recorded type does not pin down.
std::optional<PrimitiveGraph> decompose(const Graph& graph, const GraphValues& values,
                                        Premises& premises);

}  // namespace framejit::ir
