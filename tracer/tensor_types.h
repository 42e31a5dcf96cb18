#pragma once

#include <unordered_map>
#include <unordered_set>

#include "tracer/builder.h"

namespace framejit::tracer {

// What the trace knows about tensors' sizes and strides, and which of them it leaves to vary.
class TensorTypes {
 public:
  explicit TensorTypes(Builder& builder) : builder_(builder) {}

  // Declines a tensor that is more than strided memory.
  void guard(Value tensor);
  [[nodiscard]] bool needs_guard(Value tensor) const;
  // Call when unknown code runs.
  void forget_guards() { guarded_.clear(); }

  // The type of a guarded tensor, if it has symbols. Good until the trace grows.
  [[nodiscard]] const ir::TensorType* symbolic_type(Value tensor) const;

  // These sizes get symbols although they have not been seen to vary.
  void presume(Value tensor, Dims dims) {
    if (dims != 0) presumed_[tensor.id] |= dims;
  }
  [[nodiscard]] Dims varying_dims(ir::ValueId tensor) const;

 private:
  struct Freedom {
    Dims sizes = 0;
    Dims strides = 0;
    bool is_learned = false;  // so that a change in any other is reason to record again
  };

  [[nodiscard]] const ir::TensorType* last_type(ir::ValueId tensor) const;
  Freedom choose_freedom(Value tensor, const ir::TensorType& type);
  void generalize(ir::TensorType& type, const Freedom& freedom);

  Builder& builder_;
  std::unordered_map<ir::ValueId, size_t> guards_;  // the latest of each tensor
  std::unordered_set<ir::ValueId> guarded_;
  std::unordered_map<ir::ValueId, Dims> presumed_;
};

// As it is now, with no symbols. Blank if the tensor is more than strided memory.
ir::TensorType observed_type(Value tensor);
bool has_symbols(const ir::TensorType& type);

}  // namespace framejit::tracer
