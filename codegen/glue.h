// A trace's host code: straight-line loads, checks and calls over a file of object registers.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codegen/jit.h"

namespace framejit::codegen {

struct GlueOperand {
  enum class Kind : uint8_t { kRegister, kImmediate, kRegisterFile };
  Kind kind = Kind::kImmediate;
  intptr_t value = 0;

  static GlueOperand in_register(intptr_t index) { return {Kind::kRegister, index}; }
  static GlueOperand pointer(const void* address) {
    return {Kind::kImmediate, reinterpret_cast<intptr_t>(address)};
  }
  static GlueOperand number(intptr_t value) { return {Kind::kImmediate, value}; }
  static GlueOperand register_file(intptr_t from = 0) { return {Kind::kRegisterFile, from}; }
};

// Computes a word from its operands, may test it, and may keep it in a register.
struct GlueStep {
  enum class Action : uint8_t {
    kRead,       // operands[0], then a load at each offset of `path`
    kRead32,     // likewise; the last load is of 32 bits
    kCall,       // function(operands...), which gives a pointer and never throws
    kCallCheck,  // likewise, giving a bool
    kCallMany,   // likewise, giving what `run` is to return, unless that is kFinished
  };
  enum class Test : uint8_t { kNone, kEqual, kNotEqual };

  Action action = Action::kRead;
  std::vector<GlueOperand> operands;
  std::vector<int64_t> path;
  const void* function = nullptr;
  Test test = Test::kNone;
  GlueOperand expected;
  int32_t result = -1;
  bool takes_reference = false;  // to the result, a Python object
  int32_t stop = 0;              // what `run` returns if the test fails
};

class Glue {
 public:
  static constexpr int32_t kFinished = -1;

  explicit Glue(std::span<const GlueStep> steps);

  // Returns the number of the stop that ended it, or kFinished.
  int32_t run(void* registers) const { return entry_(registers); }

 private:
  std::shared_ptr<MachineCode> code_;
  int32_t (*entry_)(void*) = nullptr;
};

}  // namespace framejit::codegen
