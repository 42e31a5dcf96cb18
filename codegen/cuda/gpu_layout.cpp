#include "codegen/cuda/gpu_layout.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "codegen/cuda/row_flow.h"
#include "ir/layout.h"

namespace framejit::codegen {
namespace {

using ir::Size;
using partition::Access;
using partition::Index;
using partition::Instruction;
using partition::LoopNest;
using partition::StoreKind;
using Layout = GpuStage::Layout;

constexpr int64_t kBlockThreads = 256;
constexpr int64_t kLargestTeam = 512;        // whose threads still get 128 registers each
constexpr int64_t kThreadsToFill = 1024;     // a processor
constexpr int64_t kMostBlocksOfParts = 8;    // for each processor
constexpr int64_t kFewestTurnsToSplit = 16;  // fewer take less time than a second launch
constexpr int64_t kBytesInFlight = 64;       // for each thread, to cover the latency of memory
constexpr int64_t kBytesInRegisters = 288;   // of elements; addresses and temporaries need more
constexpr int64_t kMostUnrolledCost = 4096;  // bounds the time to compile
constexpr int64_t kMostTurns = 16;
constexpr int64_t kShortestCoalesced = 64;  // bytes that a team reads side by side
constexpr int64_t kLongRow = 1 << 16;       // worth several launches if such rows are few
constexpr int64_t kShortestTileSide = 8;
constexpr int64_t kWorthWrapping = 1 << 16;  // items
constexpr int kWidestReduction = 8;          // bounds shared memory

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t power_above(int64_t n) { return std::bit_ceil<uint64_t>(std::max<int64_t>(n, 1)); }
int64_t power_below(int64_t n) { return std::bit_floor<uint64_t>(std::max<int64_t>(n, 1)); }

// Each choice that a varying size sways is another kernel to compile, so it counts in powers of 4.
int64_t size_class(const Size& size, int64_t divisor = 1) {
  const int64_t count = divide_up(size.hint(), divisor);
  if (size.is_constant()) return count;
  const int64_t power = power_above(count);
  return std::countr_zero<uint64_t>(power) % 2 == 0 ? power : 2 * power;
}

int64_t element_bytes(const GpuStage& stage, const Access& access) {
  return byte_size(stage.kernel.buffers[access.buffer].dtype);
}

bool is_in_memory(const GpuStage& stage, const Access& access) {
  const GpuBuffer::Kind kind = stage.buffers[access.buffer].kind;
  return kind == GpuBuffer::Kind::kArgument || kind == GpuBuffer::Kind::kTemporary;
}

// How many distinct elements it reaches, at most.
int64_t reach_of(const Index& index, const LoopNest& nest) {
  if (!index.indirect.empty()) return nest.iterations().hint();
  int64_t count = 1;
  for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
    if (index.strides[loop] != 0) count *= nest.loops[loop].size.hint();
  }
  return count;
}

// The access that threads should follow through memory: a store if there is no larger load, since
// caches do less for scattered stores.
struct Leader {
  const LoopNest* nest = nullptr;
  Access access{};
};

std::optional<Leader> find_leader(const GpuStage& stage) {
  std::optional<Leader> leader;
  int64_t best = 0;
  for (const LoopNest& nest : stage.kernel.passes) {
    for (const Access& access : accesses_of(nest)) {
      const int64_t rank = (2 * reach_of(*access.index, nest)) + (access.store != nullptr ? 1 : 0);
      if (!is_in_memory(stage, access) || rank <= best) continue;
      leader = {&nest, access};
      best = rank;
    }
  }
  return leader;
}

// A loop that does not move an access is the worst to deal out to neighbouring threads.
int64_t distance_of(const Size& stride) {
  return stride == 0 ? std::numeric_limits<int64_t>::max() : std::abs(stride.hint());
}

// Parallel loops, then serial ones, each in the leader's order.
void order_only_pass(GpuStage& stage) {
  LoopNest& nest = stage.kernel.passes.front();
  if (!nest.has(StoreKind::kReduce)) {
    for (partition::Loop& loop : nest.loops) loop.is_serial = false;
  }
  std::vector<size_t> order(nest.loops.size());
  std::iota(order.begin(), order.end(), 0);
  const std::optional<Leader> leader = find_leader(stage);
  const bool keeps_order = !leader || nest.has(StoreKind::kScatter);
  std::ranges::stable_sort(order, std::less{}, [&](size_t loop) {
    return std::pair(nest.loops[loop].is_serial,
                     keeps_order ? 0 : -distance_of(leader->access.index->strides[loop]));
  });
  reorder_loops(nest, order);
  merge_loops(nest);
  stage.kernel.row_depth = std::ranges::count(nest.loops, false, &partition::Loop::is_serial);
}

bool is_dense(const Index& index, const LoopNest& nest) {
  for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
    if (index.strides[loop].hint() != nest.iterations(loop + 1).hint()) return false;
  }
  return index.indirect.empty();
}

// How many of `lanes` neighbouring iterations of a loop one aligned access can serve.
int access_length(const GpuStage& stage, const LoopNest& nest, const Access& access, size_t loop,
                  int lanes) {
  const Index& index = *access.index;
  if (index.strides[loop] != 1 || !stage.buffers[access.buffer].is_aligned) return 1;
  const int length = std::min<int>(lanes, kWidestAccess / element_bytes(stage, access));
  bool is_aligned = index.offset.hint() % length == 0;
  if (stage.wraps_vectors) return is_aligned && is_dense(index, nest) ? length : 1;
  for (size_t other = 0; other < index.strides.size(); ++other) {
    is_aligned &= other == loop || index.strides[other].hint() % length == 0;
  }
  if (!index.indirect.empty()) {
    const std::vector<bool> moves = find_moving_values(nest, loop, loop + 1);
    for (const auto& [value, stride] : index.indirect) {
      is_aligned &= !moves[value] && stride.hint() % length == 0;
    }
  }
  return is_aligned ? length : 1;
}

class LayoutChooser {
 public:
  LayoutChooser(GpuStage& stage, const GpuTarget& target)
      : stage_(stage), passes_(stage.kernel.passes), target_(target) {}

  bool choose() {
    if (passes_.size() == 1) order_only_pass(stage_);
    const std::optional<RowFlow> flow = find_row_flow(stage_.kernel, false);
    if (!flow) return false;
    for (const LoopNest& nest : passes_) {
      const Size length = nest.iterations(stage_.kernel.row_depth);
      if (length.hint() >= row_length_.hint()) row_length_ = length;
    }
    stage_.layout = choose_direction();
    measure(*flow);
    const int wanted_width = choose_width();
    if (stage_.layout == Layout::kFlat && try_tiles()) return true;
    if (stage_.layout == Layout::kFlat) try_wrapping(wanted_width);
    if (stage_.layout == Layout::kRows) choose_row_team();
    if (stage_.layout == Layout::kColumns) choose_column_team();
    choose_grid();
    if (passes_.size() == 1) return true;
    const bool idles = stage_.blocks < target_.processors &&
                       row_length_.hint() * stage_.threads / stage_.team > kLongRow;
    return !idles && (!stage_.is_looped || find_row_flow(stage_.kernel, true));
  }

 private:
  [[nodiscard]] Layout choose_direction() const {
    const size_t depth = stage_.kernel.row_depth;
    if (passes_.size() == 1 && passes_.front().loops.size() == depth) return Layout::kFlat;
    const std::optional<Leader> leader = find_leader(stage_);
    if (!leader || depth == 0 || leader->nest->loops.size() == depth) return Layout::kRows;
    const ir::Shape& strides = leader->access.index->strides;
    return distance_of(strides[depth - 1]) < distance_of(strides.back()) ? Layout::kColumns
                                                                         : Layout::kRows;
  }

  // Bounds the iterations that a thread may have under way by its registers and by code size.
  void measure(const RowFlow& flow) {
    int64_t cost = 1;
    int64_t held_bytes = 0;
    for (size_t pass = 0; pass < passes_.size(); ++pass) {
      const LoopNest& nest = passes_[pass];
      const bool is_flat = stage_.layout == Layout::kFlat;
      if (stage_.layout == Layout::kRows && !stage_.vector_loop(nest)) continue;
      cost += nest.cost();
      int64_t loaded = 0;
      int64_t held = 0;
      for (size_t value = 0; value < nest.body.size(); ++value) {
        const Instruction& load = nest.body[value];
        if (!load.is_load() || (!is_flat && !flow.varies[pass][value])) continue;
        if (!flow.sources[pass][value]) {
          loaded += reach_of(load.index, nest) > 1 ? byte_size(load.dtype) : 0;
        } else {
          held += std::max<int64_t>(byte_size(load.dtype), 4);
        }
      }
      loaded_bytes_ = std::max(loaded_bytes_, loaded);
      held_bytes = std::max(held_bytes, held);
    }
    most_lanes_ =
        power_below(std::min(kBytesInRegisters / (std::max<int64_t>(loaded_bytes_, 4) + held_bytes),
                             kMostUnrolledCost / cost));
  }

  [[nodiscard]] bool suits_width(const Leader& leader, int width) const {
    for (const LoopNest& nest : passes_) {
      const std::optional<size_t> loop = stage_.vector_loop(nest);
      if (loop && nest.loops[*loop].size.hint() % width != 0) return false;
    }
    const std::optional<size_t> loop = stage_.vector_loop(*leader.nest);
    return loop && access_length(stage_, *leader.nest, leader.access, *loop, width) > 1;
  }

  // Only sums of float32 on sm_90 have atomics for vectors. Otherwise one element for each thread
  // keeps a warp's atomics side by side.
  [[nodiscard]] bool has_scalar_atomics() const {
    return std::ranges::any_of(passes_.front().stores, [&](const partition::Store& store) {
      return store.kind == StoreKind::kScatter && store.combine != ir::Primitive::kCopy &&
             (store.combine != ir::Primitive::kAdd || target_.architecture < 90 ||
              stage_.kernel.buffers[store.buffer].dtype != ir::DType::kFloat32);
    });
  }

  // Returns the width that it would choose if sizes and alignment were no obstacle.
  int choose_width() {
    const std::optional<Leader> leader = find_leader(stage_);
    if (!leader || has_scalar_atomics()) return 1;
    int64_t narrowest = kWidestAccess;
    int64_t widest = 1;
    const int64_t full = reach_of(*leader->access.index, *leader->nest);
    for (const LoopNest& nest : passes_) {
      for (const Access& access : accesses_of(nest)) {
        if (!is_in_memory(stage_, access) || reach_of(*access.index, nest) < full ||
            (access.store == nullptr && !access.index->indirect.empty())) {
          continue;
        }
        narrowest = std::min(narrowest, element_bytes(stage_, access));
        widest = std::max(widest, element_bytes(stage_, access));
      }
    }
    narrowest = std::min(narrowest, element_bytes(stage_, leader->access));
    int width = std::min({kWidestAccess / narrowest, 2 * kWidestAccess / widest, most_lanes_});
    if (stage_.layout != Layout::kFlat) width = std::min(width, kWidestReduction);
    if (passes_.front().has(StoreKind::kScatter)) {
      width = std::min<int>(width, kWidestAccess / element_bytes(stage_, leader->access));
    }
    const std::optional<size_t> loop = stage_.vector_loop(*leader->nest);
    const bool has_narrower = loop && leader->nest->loops[*loop].size.is_constant();
    stage_.width = width;
    while (stage_.width > 1 && !suits_width(*leader, stage_.width)) {
      stage_.width = has_narrower ? stage_.width / 2 : 1;
    }
    return width;
  }

  // For a last loop of odd length, as in a bias over 7 by 7 images.
  void try_wrapping(int width) {
    const int64_t count = stage_.item_count().hint();
    if (2 * stage_.width >= width || count < kWorthWrapping || count % width != 0) return;
    const Leader leader = find_leader(stage_).value();
    stage_.wraps_vectors = true;
    if (access_length(stage_, *leader.nest, leader.access, stage_.kernel.row_depth - 1, width) >
        1) {
      stage_.width = width;
    } else {
      stage_.wraps_vectors = false;
    }
  }

  // For an access that is contiguous along another loop than the leader's.
  bool try_tiles() {
    LoopNest& nest = passes_.front();
    if (nest.loops.size() < 2 || nest.has(StoreKind::kScatter) ||
        nest.loops.back().size.hint() < kShortestTileSide) {
      return false;
    }
    const size_t last = nest.loops.size() - 1;
    for (const Access& access : accesses_of(nest)) {
      const ir::Shape& strides = access.index->strides;
      const size_t across = std::ranges::find(strides, Size(1)) - strides.begin();
      if (across >= last || !access.index->indirect.empty() ||
          std::abs(strides[last].hint()) < kShortestTileSide ||
          nest.loops[across].size.hint() < kShortestTileSide) {
        continue;
      }
      int height = std::min(kWidestAccess / element_bytes(stage_, access),
                            std::max<int64_t>(most_lanes_ / stage_.width, 1));
      while (height > 1 && (nest.loops[across].size.hint() % height != 0 ||
                            access_length(stage_, nest, access, across, height) == 1)) {
        height /= 2;
      }
      move_loop(nest, across, nest.loops.size() - 2);
      stage_.height = height;
      choose_tile_grid();
      return true;
    }
    return false;
  }

  void choose_tile_grid() {
    const std::vector<partition::Loop>& loops = passes_.front().loops;
    const int64_t columns = loops.back().size.hint();
    const int64_t rows = loops[loops.size() - 2].size.hint();
    const int64_t tiles = stage_.item_count().hint() / (rows * columns) *
                          divide_up(rows, GpuStage::kTileSide * stage_.height) *
                          divide_up(columns, GpuStage::kTileSide * stage_.width);
    stage_.layout = Layout::kTiles;
    stage_.threads = GpuStage::kTileSide * GpuStage::kTileSide;
    choose_repeats(size_class(stage_.item_count(), stage_.width * stage_.height));
    stage_.blocks = divide_up(tiles, stage_.repeats);
  }

  // The turns whose loads are under way together.
  [[nodiscard]] int64_t wanted_turns() const {
    const int64_t bytes = stage_.width * std::min<int64_t>(loaded_bytes_, 4);
    return std::clamp<int64_t>(power_below(kBytesInFlight / bytes),
                               std::min<int64_t>(4, most_turns()), most_turns());
  }
  [[nodiscard]] int64_t most_turns() const {
    return std::clamp<int64_t>(most_lanes_ / stage_.width, 1, kMostTurns);
  }
  [[nodiscard]] int64_t threads_to_fill() const { return kThreadsToFill * target_.processors; }

  void choose_row_team() {
    const int64_t vectors = divide_up(row_length_.hint(), stage_.width);
    const int64_t vector_bytes = stage_.width * std::min<int64_t>(loaded_bytes_, 4);
    const int64_t largest =
        std::min(power_above(vectors), passes_.size() > 1 ? kLargestTeam : kBlockThreads);
    // Neighbouring windows of a pooling are closer than the ends of one.
    const bool is_window =
        vectors <= most_turns() && passes_.front().loops.size() > stage_.kernel.row_depth + 1;
    int64_t team = power_above(divide_up(vectors, wanted_turns()));
    team = is_window ? 1 : std::max(team, power_below(kShortestCoalesced / vector_bytes));
    if (vectors * vector_bytes <= kWidestAccess) team = 1;
    while (team > 1 && team < largest &&
           team * size_class(stage_.item_count()) < threads_to_fill() / 2) {
      team *= 2;
    }
    stage_.team = std::min(team, largest);
    choose_turns(vectors);
  }

  void choose_column_team() {
    const int64_t items = size_class(stage_.item_count(), stage_.width);
    // One pass can be split over more blocks, and several cannot.
    const int64_t abreast =
        std::min<int64_t>(power_above(items), passes_.size() > 1 ? 8 : kWarpSize);
    const int64_t length = size_class(row_length_);
    int64_t team = 1;
    while (team * abreast < kBlockThreads && team * wanted_turns() < length &&
           (team * items < threads_to_fill() ||
            (passes_.size() > 1 && team * most_turns() < length))) {
      team *= 2;
    }
    stage_.team = team;
    choose_turns(row_length_.hint());
  }

  void choose_turns(int64_t positions) {
    const int64_t turns = divide_up(positions, stage_.team);
    stage_.is_looped = turns > most_turns();
    stage_.turns = stage_.is_looped            ? wanted_turns()
                   : row_length_.is_constant() ? turns
                                               : power_above(turns);
    all_turns_ = turns;
  }

  void choose_repeats(int64_t threads) {
    if (stage_.team > 1 || stage_.is_looped) return;
    const int64_t lanes = stage_.width * stage_.height * stage_.turns;
    int64_t repeats = std::min({power_below(kBytesInFlight / (lanes * loaded_bytes_)),
                                power_below(most_lanes_ / lanes), int64_t{4}});
    if (threads < repeats * 2 * threads_to_fill()) repeats = 1;
    stage_.repeats = repeats;
  }

  void choose_grid() {
    const Size count = stage_.item_count();
    const int64_t width = stage_.layout == Layout::kRows ? 1 : stage_.width;
    const int64_t threads = size_class(count, width) * stage_.team;
    const int64_t fewest = count.is_constant() ? kWarpSize : kBlockThreads;
    stage_.threads =
        std::max<int64_t>(stage_.team, std::clamp(power_above(threads), fewest, kBlockThreads));
    choose_repeats(threads);
    stage_.blocks = divide_up(count.hint() / width, stage_.repeats * stage_.threads / stage_.team);
    if (passes_.size() > 1 || !stage_.is_looped || all_turns_ < kFewestTurnsToSplit) return;
    const int64_t room =
        kMostBlocksOfParts * target_.processors / divide_up(threads, stage_.threads);
    if (room >= 4) stage_.parts = power_below(std::min(room, all_turns_ / stage_.turns));
  }

  GpuStage& stage_;
  std::vector<LoopNest>& passes_;
  const GpuTarget& target_;
  Size row_length_ = 1;       // the iterations of an item in the longest pass
  int64_t loaded_bytes_ = 1;  // by one iteration of the pass that loads most
  int64_t most_lanes_ = 1;
  int64_t all_turns_ = 1;  // of one thread
};

std::vector<int> access_lengths_of(const GpuStage& stage, const LoopNest& nest) {
  const std::optional<size_t> loop = stage.vector_loop(nest);
  const auto length_of = [&](const Access& access) {
    if (!loop) return 1;
    return stage.layout == Layout::kTiles && access.index->strides[*loop] != 1
               ? access_length(stage, nest, access, *loop - 1, stage.height)
               : access_length(stage, nest, access, *loop, stage.width);
  };
  std::vector<int> lengths;
  lengths.reserve(nest.body.size() + nest.stores.size());
  for (const Instruction& load : nest.body) {
    lengths.push_back(load.is_load() ? length_of({load.buffer, &load.index, nullptr}) : 1);
  }
  for (const partition::Store& store : nest.stores) {
    const bool is_check = store.kind == StoreKind::kCheck;
    lengths.push_back(is_check ? 1 : length_of({store.buffer, &store.index, &store}));
  }
  return lengths;
}

}  // namespace

bool choose_layout(GpuStage& stage, const GpuTarget& target) {
  return LayoutChooser(stage, target).choose();
}

void finish_stage(GpuStage& stage) {
  // Positions run past the end of a loop by less than this, before they are clamped.
  constexpr int64_t kOvershoot = 1 << 28;
  int64_t largest = stage.item_count().hint() * stage.parts;
  const auto note = [&](const Size& size) {
    largest = std::max(largest, std::abs(size.hint()));
    if (!size.is_constant() && std::ranges::count(stage.sizes, size) == 0) {
      stage.sizes.push_back(size);
    }
  };
  for (LoopNest& nest : stage.kernel.passes) {
    stage.access_lengths.push_back(access_lengths_of(stage, nest));
    largest = std::max(largest, nest.iterations(stage.kernel.row_depth).hint());
    for (const partition::Loop& loop : nest.loops) note(loop.size);
    nest.for_each_index([&](const Index& index) {
      int64_t reach = std::abs(index.offset.hint());
      note(index.offset);
      for (size_t loop = 0; loop < index.strides.size(); ++loop) {
        note(index.strides[loop]);
        reach += std::abs(index.strides[loop].hint()) * (nest.loops[loop].size.hint() - 1);
      }
      for (const auto& [value, stride] : index.indirect) note(stride);
      largest = std::max(largest, reach);
    });
  }
  stage.has_wide_indices = largest > std::numeric_limits<int32_t>::max() - kOvershoot;
}

}  // namespace framejit::codegen
