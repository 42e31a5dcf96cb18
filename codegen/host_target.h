#pragma once

namespace framejit::codegen {

// What the code from `compile_for_host` may use. Follows torch's ATEN_CPU_CAPABILITY=avx2.
struct HostTarget {
  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  bool has_half_conversions = false;
};

const HostTarget& host_target();

}  // namespace framejit::codegen
