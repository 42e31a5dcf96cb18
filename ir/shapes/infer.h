#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/call.h"
#include "ir/sizes/assumptions.h"

namespace framejit::ir {

// The results of a call whose operands or arguments have symbolic sizes. `call.results` are as
// eager gave them for the hints, all typed and all constant. An operand that is a number has no
// type.
//
// In every run in which `assumptions` hold afterwards, eager accepts the sizes and gives these
// sizes, strides and aliases, and each size that is not constant is at least 2. The operands' sizes
// are known to be so. Gives nothing, and assumes nothing, if no rule covers the call.
std::optional<std::vector<Result>> infer_results(const Call& call,
                                                 std::span<const TensorType* const> operands,
                                                 Assumptions& assumptions);

// As `Tensor.is_contiguous` answers, for a c10::MemoryFormat.
bool is_contiguous(const TensorType& type, int64_t memory_format, Assumptions& assumptions);

}  // namespace framejit::ir
