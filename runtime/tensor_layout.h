#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/run_sizes.h"

namespace framejit::runtime {

inline const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

// A copy with the strides of `type`, or an undefined tensor if it has those already. Throws
// `complaint` if more than that differs.
at::Tensor copy_if_strides_differ(const at::Tensor& tensor, const RunType& type,
                                  const int64_t* sizes, bool keeps_history, const char* complaint);

}  // namespace framejit::runtime
