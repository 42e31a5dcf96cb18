#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "tests/cuda/ptx_program.h"

namespace framejit::simulator {

// "cvt.rn.f32.s32" as its name, its types in order, and its other modifiers.
struct Opcode {
  explicit Opcode(std::string_view text);

  [[nodiscard]] bool has(std::string_view modifier) const {
    return std::ranges::count(modifiers, modifier) != 0;
  }

  std::string name;
  std::vector<std::string> types;
  std::vector<std::string> modifiers;
};

int bytes_of(const std::string& type);

// What an instruction that only reads and writes registers computes, or null if it is not known.
// Arithmetic that names no rounding is not known, since ptxas would be free to contract it.
Compute find_computation(const Opcode& opcode);
// How `atom` or `red` makes the new value from the old one and its operands.
Compute find_atomic(const Opcode& opcode);

}  // namespace framejit::simulator
