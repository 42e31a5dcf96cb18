#include "runtime/tensor_layout.h"

#include <c10/core/GradMode.h>

#include "runtime/cuda/device_scope.h"

namespace framejit::runtime {
namespace {

bool has_strides(const at::Tensor& tensor, const Geometry& geometry) {
  const c10::IntArrayRef strides = tensor.strides();
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    if (geometry.sizes[dim] > 1 && strides[dim] != geometry.strides[dim])
      return tensor.numel() == 0;
  }
  return true;
}

}  // namespace

at::Tensor copy_if_strides_differ(const at::Tensor& tensor, const RunType& type,
                                  const int64_t* sizes, bool keeps_history, const char* complaint) {
  const Geometry geometry(type, sizes);
  TORCH_CHECK(tensor.defined() && tensor.sizes() == geometry.sizes &&
                  tensor.scalar_type() == static_cast<c10::ScalarType>(type.dtype) &&
                  tensor.device() == cuda::torch_device(type.device),
              complaint);
  if (has_strides(tensor, geometry)) return {};
  const c10::AutoGradMode history(keeps_history && tensor.requires_grad());
  return tensor.new_empty_strided(geometry.sizes, geometry.strides).copy_(tensor);
}

}  // namespace framejit::runtime
