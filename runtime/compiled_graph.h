#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "partition/outline.h"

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

// The user must see this, whether or not the run is committed: eager does not take over.
struct ShownError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using SourceLines = std::map<ir::NodeSource, std::string>;

enum class CodeForm : uint8_t { kNone, kLlvmIr, kPtx };

// The launches and dispatcher calls of graphs, for a report.
struct StepListing {
  struct Step {
    partition::StepOutline outline;
    bool is_backward;
    std::string code;  // empty if it has none in the wanted form
  };

  CodeForm form = CodeForm::kNone;
  bool is_backward = false;  // of those that are added next
  std::vector<Step> steps;

  void add(const partition::StepOutline& outline, std::string code = {}) {
    if (!outline.operators.empty()) steps.push_back({outline, is_backward, std::move(code)});
  }
};

// A tensor graph as generated kernels and dispatcher calls over planned buffers. Knows no Python.
class CompiledGraph {
 public:
  struct Options {
    bool fuse = true;              // false replays every operator through the dispatcher
    bool reduce_overhead = false;  // launches neighbouring CUDA kernels as one CUDA graph
    bool raises_faults = false;    // of what is compiled during a run, rather than doing without it
    // If set, each run is compared with eager's operators, and a ShownError names one of these.
    std::shared_ptr<const SourceLines> verified_lines;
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
  virtual void list_steps(StepListing& listing) const = 0;
};

std::unique_ptr<CompiledGraph> compile_graph(const ir::Graph& graph,
                                             const CompiledGraph::Options& options);

}  // namespace framejit::runtime
