#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <memory>
#include <vector>

#include "ir/graph.h"
#include "ir/sizes/size_program.h"
#include "runtime/compiled_graph.h"

namespace framejit::runtime {

// A graph's node, ready to go through the dispatcher: its operator is found and its constants are
// boxed once.
class BoxedCall {
 public:
  using Stack = std::vector<c10::IValue>;

  // `inputs` are the graph's, and tell run-time numbers from tensors. Each run must be given the
  // slots of `sizes`.
  BoxedCall(const ir::Graph::Node& node, const std::vector<ir::Graph::Input>& inputs,
            ir::SizeProgram& sizes);
  BoxedCall(BoxedCall&&) noexcept;
  BoxedCall& operator=(BoxedCall&&) noexcept;
  ~BoxedCall();

  // Calls the operator on `values`, indexed by graph value, under the recorded grad mode. Replaces
  // the contents of `stack` with one item for each of the call's results.
  void run(const GraphInput* values, const int64_t* sizes, Stack& stack) const;

 private:
  struct Prepared;
  std::unique_ptr<Prepared> prepared_;
};

}  // namespace framejit::runtime
