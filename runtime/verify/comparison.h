#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <span>
#include <string>

namespace framejit::runtime {

// How a compiled result differs from eager's by more than rounding, if it does. `operands` are
// those of the operator that gave it, since a sum of large terms may be small. `jittered` is
// what it gives for jittered operands, if that is known.
std::optional<std::string> find_difference(const c10::IValue& compiled, const c10::IValue& eager,
                                           std::span<const at::Tensor> operands = {},
                                           const c10::IValue& jittered = {});

// A floating tensor with its elements moved by up to a last bit, with no pattern. Others stay.
at::Tensor jitter(const at::Tensor& tensor);

}  // namespace framejit::runtime
