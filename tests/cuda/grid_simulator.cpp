#include "tests/cuda/grid_simulator.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <ranges>
#include <vector>

namespace framejit::simulator {
namespace {

using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};
constexpr size_t kWordBytes = 4;

template <typename Visit>
void for_each_lane(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

template <typename T>
uint64_t read_as(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return static_cast<uint64_t>(value);
}

uint64_t read(const std::byte* place, int bytes, bool is_signed) {
  if (bytes == 4) return is_signed ? read_as<int32_t>(place) : read_as<uint32_t>(place);
  if (bytes == 2) return is_signed ? read_as<int16_t>(place) : read_as<uint16_t>(place);
  if (bytes == 1) return is_signed ? read_as<int8_t>(place) : read_as<uint8_t>(place);
  return read_as<uint64_t>(place);
}

// Lanes that are at the same instruction.
struct Group {
  size_t position = 0;
  Mask lanes = 0;
};

struct Warp {
  std::vector<Lanes> registers;
  std::vector<Group> groups;  // none once all lanes have returned
  Mask launched = 0;
};

// Who last used a word of shared memory. A phase is the time between two barriers of a block.
struct SharedHistory {
  static constexpr uint32_t kSeveral = UINT32_MAX;

  uint64_t write_phase = 0;
  uint64_t read_phase = 0;
  uint32_t writer = 0;
  uint32_t reader = 0;
};

class Launch {
 public:
  Launch(const Program& program, Grid grid, std::span<const uint64_t> parameters,
         std::span<const Region> regions)
      : program_(program),
        parameters_(parameters.begin(), parameters.end()),
        regions_(regions),
        warps_((grid.threads + kWarpSize - 1) / kWarpSize),
        shared_(program.shared_bytes),
        history_(program.shared_bytes / kWordBytes) {
    uint32_t thread = 0;
    for (Warp& warp : warps_) {
      warp.registers.resize(program.register_count);
      for (const auto& [place, value] : program.constants) warp.registers[place].fill(value);
      for (int lane = 0; lane < kWarpSize && thread < grid.threads; ++lane) {
        warp.registers[kThread][lane] = thread++;
        warp.launched |= Mask{1} << lane;
      }
    }
  }

  void run_block(uint32_t x, uint32_t y) {
    first_phase_ = ++phase_;
    for (Warp& warp : warps_) {
      warp.registers[kBlockX].fill(x);
      warp.registers[kBlockY].fill(y);
      warp.groups = {{0, warp.launched}};
    }
    for (;; ++phase_) {
      std::optional<size_t> barrier;
      for (Warp& warp : warps_ | std::views::reverse) {
        const std::optional<size_t> reached = run_to_barrier(warp);
        if (&warp != &warps_.back() && reached != barrier) {
          fail(Fault::Kind::kHazard, "not all warps reach the barrier",
               program_.instructions[reached ? *reached : *barrier]);
        }
        barrier = reached;
      }
      if (!barrier) return;
    }
  }

 private:
  [[noreturn]] void fail(Fault::Kind kind, const std::string& what, const Instruction& at) const {
    throw Fault(kind, what + ", in " + program_.name + " at `" + at.text + "`");
  }

  [[nodiscard]] bool must_wait(const Warp& warp, const Group& group) const {
    const Action action = program_.instructions.at(group.position).action;
    return (action == Action::kShuffle || action == Action::kBarrier) &&
           group.lanes != warp.launched;
  }

  // Of the lanes that have parted, those furthest behind go first, so that they meet again.
  Group take_next_group(Warp& warp) const {
    std::ranges::sort(warp.groups, {}, &Group::position);
    const auto can_run = [&](const Group& group) { return !must_wait(warp, group); };
    const auto next = std::ranges::find_if(warp.groups, can_run);
    if (next == warp.groups.end()) {
      fail(Fault::Kind::kHazard, "not all lanes arrive",
           program_.instructions[warp.groups.front().position]);
    }
    const Group group = *next;
    warp.groups.erase(next);
    return group;
  }

  static void put_back(Warp& warp, Group group) {
    if (group.lanes == 0) return;
    const auto same = std::ranges::find(warp.groups, group.position, &Group::position);
    if (same == warp.groups.end()) {
      warp.groups.push_back(group);
    } else {
      same->lanes |= group.lanes;
    }
  }

  // Gives the barrier's position, or nothing if the warp has returned.
  std::optional<size_t> run_to_barrier(Warp& warp) {
    registers_ = warp.registers.data();
    while (!warp.groups.empty()) {
      Group group = take_next_group(warp);
      const bool is_whole = group.lanes == warp.launched;
      do {
        const Instruction& instruction = program_.instructions[group.position++];
        const Mask lanes = guarded(instruction, group.lanes);
        if (instruction.action == Action::kBarrier) {
          put_back(warp, group);
          return group.position - 1;
        }
        if (instruction.action == Action::kBranch || instruction.action == Action::kReturn) {
          if (instruction.action == Action::kBranch) put_back(warp, {instruction.target, lanes});
          group.lanes &= ~lanes;
          break;
        }
        if (lanes != 0) execute(instruction, lanes);
      } while (is_whole ||
               (!must_wait(warp, group) &&
                std::ranges::count(warp.groups, group.position, &Group::position) == 0));
      put_back(warp, group);
    }
    return std::nullopt;
  }

  [[nodiscard]] Mask guarded(const Instruction& instruction, Mask lanes) const {
    if (instruction.guard == kSink) return lanes;
    Mask holds = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      holds |= static_cast<Mask>(registers_[instruction.guard][lane] & 1) << lane;
    }
    return lanes & (instruction.is_guard_negated ? ~holds : holds);
  }

  void execute(const Instruction& instruction, Mask lanes) {
    const auto operand = [&](size_t i) -> Lanes& { return registers_[instruction.operands[i]]; };
    const auto result = [&](size_t i) -> Lanes& { return registers_[instruction.results[i]]; };
    const int bits = 8 * instruction.bytes;
    switch (instruction.action) {
      case Action::kCompute: {
        Lanes& target = lanes == kAllLanes ? result(0) : registers_[kSink];
        instruction.compute(target, operand(0), operand(1), operand(2), operand(3));
        if (lanes != kAllLanes) for_each_lane(lanes, [&](int i) { result(0)[i] = target[i]; });
        return;
      }
      case Action::kPack:
        return for_each_lane(lanes, [&](int lane) {
          uint64_t packed = 0;
          for (size_t part = instruction.operands.size(); part-- > 0;) {
            packed = packed << bits | (operand(part)[lane] & ((uint64_t{1} << bits) - 1));
          }
          result(0)[lane] = packed;
        });
      case Action::kUnpack:
        return for_each_lane(lanes, [&](int lane) {
          const uint64_t packed = operand(0)[lane];
          for (size_t part = 0; part < instruction.results.size(); ++part) {
            result(part)[lane] = packed >> (bits * part);
          }
        });
      case Action::kShuffle: {
        const Lanes source = operand(0);
        return for_each_lane(
            lanes, [&](int i) { result(0)[i] = source[(i ^ operand(1)[i]) % kWarpSize]; });
      }
      case Action::kAssert:
        fail(Fault::Kind::kAssertion, "an assertion failed", instruction);
      default:
        return for_each_lane(lanes, [&](int lane) { access(instruction, lane); });
    }
  }

  void access(const Instruction& instruction, int lane) {
    const int bytes = instruction.bytes;
    const auto& [results, operands] = std::tie(instruction.results, instruction.operands);
    // An atomic with a result works on one element.
    const size_t count = results.empty() ? operands.size() : results.size();
    std::byte* place = locate(instruction, lane, count * bytes);
    for (size_t i = 0; i < count; ++i, place += bytes) {
      if (instruction.action == Action::kStore) {
        std::memcpy(place, &registers_[operands[i]][lane], bytes);
        continue;
      }
      const uint64_t old = read(place, bytes, instruction.is_signed);
      if (instruction.action == Action::kAtomic) {
        Lanes& updated = registers_[kSink];
        updated[lane] = old;
        const Lanes& last = registers_[operands.back()];
        instruction.compute(updated, updated, registers_[operands[i]], last, last);
        std::memcpy(place, &updated[lane], bytes);
      }
      if (!results.empty()) registers_[results[i]][lane] = old;
    }
  }

  std::byte* locate(const Instruction& instruction, int lane, size_t bytes) {
    const uint64_t address = registers_[instruction.address][lane] + instruction.offset;
    if ((address & (bytes - 1)) != 0) {
      fail(Fault::Kind::kMisalignedAddress, "a misaligned access", instruction);
    }
    // An atomic on a narrow element works on the word around it. Allocations are whole words.
    const size_t needed =
        instruction.action == Action::kStore || bytes != kWordBytes || instruction.is_read_only
            ? bytes
            : 1;
    const auto holds = [&](Region region) {
      return address >= region.begin && address < region.end && needed <= region.end - address;
    };
    if (instruction.space == Space::kGlobal) {
      if (holds(latest_region_)) return reinterpret_cast<std::byte*>(address);
      if (const auto region = std::ranges::find_if(regions_, holds); region != regions_.end()) {
        latest_region_ = *region;
        return reinterpret_cast<std::byte*>(address);
      }
    } else if (instruction.space == Space::kShared && holds({0, shared_.size()})) {
      note_shared_access(instruction, registers_[kThread][lane], address, bytes);
      return shared_.data() + address;
    } else if (instruction.space == Space::kParameter && holds({0, 8 * parameters_.size()})) {
      return reinterpret_cast<std::byte*>(parameters_.data()) + address;
    }
    fail(Fault::Kind::kIllegalAddress, "an access out of bounds", instruction);
  }

  void note_shared_access(const Instruction& instruction, uint32_t thread, size_t address,
                          size_t bytes) {
    for (size_t word = address / kWordBytes; word * kWordBytes < address + bytes; ++word) {
      SharedHistory& past = history_[word];
      const bool writes = instruction.action != Action::kLoad;
      if ((past.write_phase == phase_ && past.writer != thread) ||
          (writes && past.read_phase == phase_ && past.reader != thread)) {
        fail(Fault::Kind::kHazard, "a race on shared memory", instruction);
      }
      if (writes) {
        past.write_phase = phase_;
        past.writer = thread;
        continue;
      }
      if (past.write_phase < first_phase_) {
        fail(Fault::Kind::kHazard, "a race with the first write to shared memory", instruction);
      }
      const bool is_alone = past.read_phase != phase_ || past.reader == thread;
      past.reader = is_alone ? thread : SharedHistory::kSeveral;
      past.read_phase = phase_;
    }
  }

  const Program& program_;
  std::vector<uint64_t> parameters_;
  std::span<const Region> regions_;
  Region latest_region_;
  std::vector<Warp> warps_;
  Lanes* registers_ = nullptr;  // of the warp that is running
  std::vector<std::byte> shared_;
  std::vector<SharedHistory> history_;
  uint64_t phase_ = 0;
  uint64_t first_phase_ = 0;  // of this block
};

}  // namespace

void simulate(const Program& program, Grid grid, std::span<const uint64_t> parameters,
              std::span<const Region> regions) {
  Launch launch(program, grid, parameters, regions);
  for (uint32_t y = grid.blocks_y; y-- > 0;) {
    for (uint32_t x = grid.blocks_x; x-- > 0;) launch.run_block(x, y);
  }
}

}  // namespace framejit::simulator
