#pragma once

#include <optional>
#include <set>

#include "ir/graph.h"

namespace framejit::ir {

bool names_only(const Size& size, const std::set<SymbolId>& symbols);

// Gives one form to sizes that the facts make equal. Leaves as facts those that name only the
// graph's own symbols, and that its tensors' sizes are at least 2. Gives nothing if no size varies.
std::optional<Graph> simplify_sizes(const Graph& graph);

// The same graph, with a run's values as its hints.
Graph with_hints(Graph graph, const int64_t* symbols);

}  // namespace framejit::ir
