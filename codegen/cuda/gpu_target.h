#pragma once

namespace framejit::codegen {

inline constexpr int kWarpSize = 32;
inline constexpr int kWidestAccess = 16;  // bytes

// What kernels are planned and compiled for. The driver translates their PTX for any later GPU.
struct GpuTarget {
  int architecture = 90;  // 75, 80 or 90, as in sm_90
  int processors = 132;   // streaming multiprocessors
};

}  // namespace framejit::codegen
