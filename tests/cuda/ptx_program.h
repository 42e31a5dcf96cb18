#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// A PTX kernel, decoded for the simulator.
namespace framejit::simulator {

inline constexpr int kWarpSize = 32;

// One register across a warp. A narrow value lies in the low bits.
struct alignas(64) Lanes : std::array<uint64_t, kWarpSize> {};

using Register = uint32_t;
// These come first in a warp's registers.
enum SpecialRegister : Register { kSink, kThread, kBlockX, kBlockY, kSpecialCount };

using Compute = void (*)(Lanes& result, const Lanes& a, const Lanes& b, const Lanes& c,
                         const Lanes& d);

enum class Action : uint8_t {
  kCompute,
  kPack,
  kUnpack,
  kLoad,
  kStore,
  kAtomic,
  kShuffle,
  kBarrier,
  kBranch,
  kReturn,
  kAssert,
};
enum class Space : uint8_t { kParameter, kGlobal, kShared };

struct Instruction {
  Action action = Action::kCompute;
  Compute compute = nullptr;  // for an atomic, from the old value and the operands
  std::vector<Register> results;
  std::vector<Register> operands;
  Register guard = kSink;  // if not the sink, a predicate
  bool is_guard_negated = false;

  Space space = Space::kGlobal;
  Register address = kSink;
  int64_t offset = 0;
  int bytes = 0;  // of one element that is moved or packed
  bool is_signed = false;
  bool is_read_only = false;  // ld.global.nc
  size_t target = 0;          // of a branch
  std::string text;
};

struct Program {
  std::string name;
  int architecture = 0;  // 90 for sm_90
  int most_threads = 1024;
  std::vector<int> parameter_bytes;  // each starts a word of its own
  size_t parameter_words = 0;
  size_t shared_bytes = 0;
  Register register_count = kSpecialCount;
  std::vector<std::pair<Register, uint64_t>> constants;
  std::vector<Instruction> instructions;
};

// Reads a module of one kernel. Throws std::invalid_argument on what the simulator does not know.
Program parse_ptx(std::string_view text);

}  // namespace framejit::simulator
