#pragma once

#include <vector>

#include "runtime/cuda/kernel_call.h"

namespace framejit::runtime::cuda {

// Packs the calls of a batch into as few launches as their code allows. See `GpuStage::table_rows`.
class CallTables {
 public:
  // Calls of one stage are independent. They run after those of all earlier stages.
  void add(size_t stage, const KernelCall& call, size_t table_rows);
  void append_to(c10::SmallVectorImpl<KernelCall>& launches) &&;

 private:
  struct Table {
    size_t stage = 0;
    size_t used_rows = 0;
    KernelCall launch;
  };

  std::vector<Table> tables_;  // in order of stage
};

}  // namespace framejit::runtime::cuda
