#include "partition/batch.h"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>

#include "partition/plan_symbols.h"

namespace framejit::partition {
namespace {

using Position = int;  // in the list of items; -1 is before all

// Fewer keep their own code, which knows its sizes.
constexpr size_t kFewestKernels = 3;
constexpr int64_t kMostTransientBytes = 4 << 20;
// A larger kernel with several loops gains more from knowing its sizes than from sharing a launch.
constexpr int64_t kSmallKernel = 1 << 16;

bool has_check(const FusedKernel& kernel) {
  return std::ranges::any_of(kernel.plan.passes,
                             [](const LoopNest& pass) { return pass.has(StoreKind::kCheck); });
}

// Passes rely on limits to the lengths of their rows.
bool may_share_other_sizes(const FusedKernel& kernel) {
  const LoopNest& first = kernel.plan.passes.front();
  return kernel.plan.passes.size() == 1 &&
         (first.loops.size() == 1 || first.iterations().hint() <= kSmallKernel);
}

// Kernels of one kind can have one plan.
std::string kind_of(const FusedKernel& kernel) {
  std::string kind = may_share_other_sizes(kernel) ? "any " + print(without_sizes(kernel.plan))
                                                   : print(kernel.plan);
  for (const bool is_on_host : kernel.is_on_host) kind += is_on_host ? 'h' : 'd';
  return kind + (kernel.device.is_cuda() ? std::to_string(kernel.device.index) : "");
}

// Calls `visit` with each of the graph's buffers that the kernel uses, and the store or null.
template <typename Visit>
void for_each_use(const FusedKernel& kernel, Visit visit) {
  for (const LoopNest& pass : kernel.plan.passes) {
    for (const Access& access : accesses_of(pass)) {
      if (access.buffer < kernel.arguments.size()) {
        visit(kernel.arguments[access.buffer].buffer, access.store);
      }
    }
  }
}

class Batcher {
 public:
  explicit Batcher(const std::function<int64_t(BufferId)>& transient_bytes)
      : transient_bytes_(transient_bytes) {}

  void add_node(ir::NodeId id, bool is_call) {
    if (is_call) open_batches_.clear();
    items_.emplace_back(id);
  }

  void add_kernel(FusedKernel kernel) {
    Position position = end();
    if (has_check(kernel)) {
      open_batches_.clear();
    } else {
      position = find_batch(kernel);
    }
    note_uses(kernel, position);
    if (position == end()) items_.emplace_back(Batch{});
    std::get<Batch>(items_[position]).kernels.push_back(std::move(kernel));
  }

  std::vector<BatchedItem> finish() && {
    std::vector<BatchedItem> finished;
    for (BatchedItem& item : items_) {
      auto* batch = std::get_if<Batch>(&item);
      if (batch != nullptr && batch->kernels.size() < kFewestKernels) {
        for (FusedKernel& kernel : batch->kernels) {
          std::get<Batch>(finished.emplace_back()).kernels.push_back(std::move(kernel));
        }
        continue;
      }
      if (batch != nullptr) share_plan(batch->kernels);
      finished.push_back(std::move(item));
    }
    return finished;
  }

 private:
  struct BufferState {
    Position last_read = -1;
    Position last_write = -1;
    std::optional<uint32_t> tensor;  // that the last write was a piece of
    Position before_tensor = -1;     // the last write of another
  };

  struct OpenBatch {
    Position position;
    std::set<BufferId> transients;
    int64_t transient_bytes = 0;
  };

  [[nodiscard]] Position end() const { return static_cast<Position>(items_.size()); }

  Position last_conflict(const FusedKernel& kernel) {
    Position last = -1;
    for_each_use(kernel, [&](BufferId id, const Store* store) {
      const BufferState& buffer = buffers_[id];
      const bool is_other_piece = store != nullptr && buffer.tensor == store->tensor;
      last = std::max({last, is_other_piece ? buffer.before_tensor : buffer.last_write,
                       store != nullptr ? buffer.last_read : -1});
    });
    return last;
  }

  void note_uses(const FusedKernel& kernel, Position position) {
    for_each_use(kernel, [&](BufferId id, const Store* store) {
      BufferState& buffer = buffers_[id];
      if (store != nullptr && buffer.tensor != store->tensor) {
        buffer.tensor = store->tensor;
        buffer.before_tensor = buffer.last_write;
      }
      Position& last = store != nullptr ? buffer.last_write : buffer.last_read;
      last = std::max(last, position);
    });
  }

  // Counts the kernel's memory as the batch's, unless that would be too much.
  bool try_hold(OpenBatch& batch, const FusedKernel& kernel) const {
    std::vector<BufferId> added;
    int64_t bytes = batch.transient_bytes;
    for (const auto& [buffer, offset] : kernel.arguments) {
      const int64_t own = batch.transients.contains(buffer) ? 0 : transient_bytes_(buffer);
      if (own != 0) added.push_back(buffer);
      bytes += own;
    }
    if (batch.position != end() && !added.empty() && bytes > kMostTransientBytes) return false;
    batch.transients.insert(added.begin(), added.end());
    batch.transient_bytes = bytes;
    return true;
  }

  // The first that the kernel may join, or else a new one at the end.
  Position find_batch(const FusedKernel& kernel) {
    std::vector<OpenBatch>& batches = open_batches_[kind_of(kernel)];
    auto batch = std::ranges::upper_bound(batches, last_conflict(kernel), {}, &OpenBatch::position);
    for (;; ++batch) {
      if (batch == batches.end()) batch = batches.insert(batch, {end()});
      if (try_hold(*batch, kernel)) return batch->position;
    }
  }

  const std::function<int64_t(BufferId)>& transient_bytes_;
  std::vector<BatchedItem> items_;
  std::unordered_map<BufferId, BufferState> buffers_;
  std::unordered_map<std::string, std::vector<OpenBatch>> open_batches_;  // by kind
};

}  // namespace

std::vector<BatchedItem> batch_kernels(std::vector<FusedItem> items,
                                       const ir::PrimitiveGraph& primitives,
                                       const std::function<int64_t(BufferId)>& transient_bytes) {
  Batcher batcher(transient_bytes);
  for (FusedItem& item : items) {
    if (const auto* id = std::get_if<ir::NodeId>(&item)) {
      const ir::NodeKind kind = primitives.nodes[*id].kind;
      batcher.add_node(*id, kind == ir::NodeKind::kCall || kind == ir::NodeKind::kRoutine);
    } else {
      batcher.add_kernel(std::get<FusedKernel>(std::move(item)));
    }
  }
  return std::move(batcher).finish();
}

}  // namespace framejit::partition
