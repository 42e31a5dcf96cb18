#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "ir/graph.h"

namespace c10 {
struct IValue;
}
namespace at {
class Tensor;
}

namespace framejit::runtime {

// One input of a graph. Which member is set follows from the graph's input types.
union GraphInput {
  const at::Tensor* tensor;
  int64_t integer;
  double real;
};

struct GraphRun {
  const GraphInput* inputs = nullptr;
  c10::IValue* outputs = nullptr;    // constructed by the caller, as None
  const int64_t* symbols = nullptr;  // the run's values, by SymbolId
  // Set before the first write to an input's memory or draw from a generator. Until then a failed
  // run has had no effect, and eager can run the same code again to raise its own error.
  bool is_committed = false;
};

// A tensor graph as generated kernels and dispatcher calls over planned buffers. Knows no Python.
class CompiledGraph {
 public:
  struct Options {
    bool fuse = true;              // false replays every operator through the dispatcher
    bool reduce_overhead = false;  // launches neighbouring CUDA kernels as one CUDA graph
    bool raises_faults = false;    // of what is compiled during a run, rather than doing without it
  };

  virtual ~CompiledGraph() = default;

  // Gives eager's outputs: values, dtypes, strides, aliasing and autograd history. Inputs must
  // match the graph's types. Grad mode may be either on entry, and is the same on return.
  // Reentrant, and callable from several threads at once.
  //
  // Throws what an operator throws. A kernel's failed check throws eager's error too once the run
  // is committed, and any exception before that. On a GPU it is a device-side assertion.
  virtual void run(GraphRun& run) const = 0;

  // Kernel launches in one run.
  [[nodiscard]] virtual size_t kernel_count() const = 0;
  // Whether a run is long enough, or may block, so that the caller should let other threads run.
  [[nodiscard]] virtual bool is_long_running() const = 0;
  // For `explain`: a line for each kernel, with the operators in it, and each dispatcher call.
  [[nodiscard]] virtual std::string describe() const = 0;
};

std::unique_ptr<CompiledGraph> compile_graph(const ir::Graph& graph,
                                             const CompiledGraph::Options& options);

}  // namespace framejit::runtime
