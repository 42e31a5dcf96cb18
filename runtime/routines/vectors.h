#pragma once

#include <immintrin.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

// The vectors of the instruction set that this file is compiled for. Each set has a namespace of
// its own, so that the linker cannot give one's functions to the other.
#ifdef __AVX512F__
#define FRAMEJIT_VECTOR_SET avx512
#else
#define FRAMEJIT_VECTOR_SET avx2
#endif

namespace framejit::runtime::routines::FRAMEJIT_VECTOR_SET {

// NOLINTBEGIN(portability-simd-intrinsics)
#ifdef __AVX512F__
constexpr int kLanes = 16;
constexpr int kRegisters = 32;
#else
constexpr int kLanes = 8;
constexpr int kRegisters = 16;
#endif

using Floats [[gnu::vector_size(4 * kLanes)]] = float;
using Integers [[gnu::vector_size(4 * kLanes)]] = int32_t;
using Unsigned [[gnu::vector_size(4 * kLanes)]] = uint32_t;

constexpr Integers kLaneNumbers = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return Integers{kIndex...};
}(std::make_integer_sequence<int, kLanes>{});

inline Floats splat(float value) { return value - Floats{}; }

inline Floats load(const float* from) {
  Floats value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

inline void store(float* to, Floats value) { std::memcpy(to, &value, sizeof(value)); }

// These touch only the first `count` lanes, which may be more than there are. Others load as zero.
#ifdef __AVX512F__
inline __mmask16 first_lanes(int64_t count) { return count < kLanes ? (1U << count) - 1 : 0xffff; }
inline Floats load(const float* from, int64_t count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
inline void store(float* to, Floats value, int64_t count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), value);
}
#else
inline __m256i first_lanes(int64_t count) {
  return reinterpret_cast<__m256i>(kLaneNumbers < static_cast<int32_t>(count));
}
inline Floats load(const float* from, int64_t count) {
  return count < kLanes ? _mm256_maskload_ps(from, first_lanes(count)) : load(from);
}
inline void store(float* to, Floats value, int64_t count) {
  count < kLanes ? _mm256_maskstore_ps(to, first_lanes(count), value) : store(to, value);
}
#endif
// NOLINTEND(portability-simd-intrinsics)

// Combines all lanes.
template <int kStep = kLanes / 2, typename Combine>
float fold(Floats value, Combine combine) {
  if constexpr (kStep == 0) {
    return value[0];
  } else {
    const Floats partners = [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      return __builtin_shufflevector(value, value, (kIndex ^ kStep)...);
    }(std::make_integer_sequence<int, kLanes>{});
    return fold<kStep / 2>(combine(value, partners), combine);
  }
}

// Swaps the two blocks off the diagonal, and then does so within each block.
template <int kBlock = kLanes / 2>
[[gnu::always_inline]] inline void transpose(std::array<Floats, kLanes>& rows) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) {
      if ((row & kBlock) != 0) continue;
      const Floats upper = rows[row];
      const Floats lower = rows[row + kBlock];
      rows[row] = __builtin_shufflevector(
          upper, lower, ((kIndex & kBlock) != 0 ? kLanes + kIndex - kBlock : kIndex)...);
      rows[row + kBlock] = __builtin_shufflevector(
          upper, lower, ((kIndex & kBlock) != 0 ? kLanes + kIndex : kIndex + kBlock)...);
    }
  }(std::make_integer_sequence<int, kLanes>{});
  if constexpr (kBlock > 1) transpose<kBlock / 2>(rows);
}

}  // namespace framejit::runtime::routines::FRAMEJIT_VECTOR_SET
