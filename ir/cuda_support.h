#pragma once

#include "ir/primitive.h"
#include "ir/tensor_type.h"

namespace framejit::ir {

// Whether CUDA kernels have this primitive for operands of this dtype. They have no math library,
// so the rarer functions stay with the dispatcher.
constexpr bool computes_on_cuda(Primitive primitive, DType dtype) {
  switch (primitive) {
    case Primitive::kRem:
      return dtype != DType::kFloat32 && dtype != DType::kFloat64;
    case Primitive::kTanh:
    case Primitive::kErf:
    case Primitive::kExp2:
    case Primitive::kExpm1:
    case Primitive::kLog2:
    case Primitive::kLog10:
    case Primitive::kLog1p:
    case Primitive::kSin:
    case Primitive::kCos:
    case Primitive::kPow:
      return dtype == DType::kFloat32;
    case Primitive::kTan:
    case Primitive::kAsin:
    case Primitive::kAcos:
    case Primitive::kAtan:
    case Primitive::kSinh:
    case Primitive::kCosh:
    case Primitive::kAtan2:
      return false;
    default:
      return true;
  }
}

}  // namespace framejit::ir
