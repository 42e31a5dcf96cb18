// What `options={"freeze": True}` computes from weights alone, and keeps for as long as they last.
#pragma once

#include <memory>
#include <string>
#include <unordered_set>

#include "runtime/host_steps.h"

namespace framejit::runtime {

// The values that a trace knows to be parameters or buffers, if they have version counters.
std::unordered_set<ir::ValueId> find_weights(const ir::Trace& trace,
                                             const std::vector<PyObject*>& constants);

class FrozenValues {
 public:
  virtual ~FrozenValues() = default;

  // Sets the inputs that are frozen, and gives what keeps them alive. Null if the graph must not
  // run, as it would write to a weight. Needs the GIL. Throws what an operator throws.
  virtual PyRef bind(Registers registers, GraphInput* inputs) const = 0;
  [[nodiscard]] virtual std::string describe() const = 0;
};

// If part of the graph follows from weights alone, sets `step.frozen` and gives the rest, whose
// inputs then replace the graph's in `step.inputs`. `is_weight` is by input.
std::optional<ir::Graph> freeze(const ir::Graph& graph, const std::vector<bool>& is_weight,
                                const CompiledGraph::Options& options, GraphStep& step);

}  // namespace framejit::runtime
