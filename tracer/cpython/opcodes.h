// The interpreter's own instructions, and what each means in the neutral set.
#pragma once

#include <cstdint>
#include <span>

#include "tracer/cpython/bytecode.h"

namespace framejit::cpython {

// Unspecialised and uninstrumented bytecode, with zeros for inline caches. The code object keeps
// it.
std::span<const uint8_t> units_of(PyObject* code);

// One of the interpreter's instructions, with its EXTENDED_ARG prefixes.
struct RawInstruction {
  RawInstruction(PyObject* code, uint32_t offset);
  [[nodiscard]] RawInstruction following() const { return {code, next}; }

  PyObject* code;
  int opcode = 0;
  int argument = 0;
  uint32_t position;
  uint32_t next = 0;
};

// Leaves the result's positions to the caller. Where the neutral instruction covers more than `raw`
// or only half of it, `raw` is changed to match.
Instruction translate(RawInstruction& raw);

}  // namespace framejit::cpython
