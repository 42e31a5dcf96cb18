#pragma once

namespace framejit::codegen {

// What the code from `compile_for_host` may use. Follows torch's ATEN_CPU_CAPABILITY=avx2.
struct HostTarget {
  bool can_run_kernels = false;  // it has AVX2, fused multiply-add and float16 conversions
  int vector_bytes = 32;
};

const HostTarget& host_target();

}  // namespace framejit::codegen
