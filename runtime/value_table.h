#pragma once

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/compiled_graph.h"
#include "runtime/tensor_layout.h"

namespace framejit::runtime {

// The values of a graph that runs in pieces.
class ValueTable {
 public:
  explicit ValueTable(size_t count) : values_(count), owned_(count) {}
  ValueTable(size_t count, std::span<const GraphInput> inputs) : ValueTable(count) {
    std::ranges::copy(inputs, values_.begin());
  }

  [[nodiscard]] const std::vector<GraphInput>& values() const { return values_; }
  const GraphInput& operator[](ir::GraphValue value) const { return values_[value]; }
  [[nodiscard]] const at::Tensor& tensor(ir::GraphValue value) const {
    return *values_[value].tensor;
  }

  void borrow(ir::GraphValue value, GraphInput input) { values_[value] = input; }
  void set(ir::GraphValue value, c10::IValue item) {
    owned_[value] = std::move(item);
    if (owned_[value].isTensor()) values_[value].tensor = &owned_[value].toTensor();
  }
  void set_results(ir::GraphValue first, std::vector<c10::IValue>& results) {
    for (c10::IValue& result : results) set(first++, std::move(result));
  }
  c10::IValue take(ir::GraphValue value) { return std::move(owned_[value]); }

  // Replaces a tensor by a copy if it lacks the strides of `type`. Throws if more than that
  // differs.
  void conform(ir::GraphValue value, const RunType& type, const int64_t* sizes) {
    at::Tensor copy = copy_if_strides_differ(
        tensor(value), type, sizes, false,
        "framejit: a tensor that is needed for gradient computation has changed its size, "
        "dtype or device");
    if (copy.defined()) set(value, std::move(copy));
  }

 private:
  std::vector<GraphInput> values_;
  std::vector<c10::IValue> owned_;
};

}  // namespace framejit::runtime
