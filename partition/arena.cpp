#include "partition/arena.h"

#include <algorithm>
#include <map>

#include "ir/sizes/condition.h"

namespace framejit::partition {
namespace {

using ir::Size;

Size aligned(const Size& bytes) {
  return ceil_div(bytes, ArenaLayout::kAlignment) * ArenaLayout::kAlignment;
}

// Each takes the first gap that fits.
void lay_out_constant_sizes(const std::vector<ArenaRequest>& requests, ArenaLayout& layout) {
  struct Block {
    int64_t end;
    size_t last_step;
  };
  std::map<int64_t, Block> live;  // by offset
  for (size_t i = 0; i < requests.size(); ++i) {
    const ArenaRequest& request = requests[i];
    if (!request.bytes.is_constant()) continue;
    const int64_t bytes = aligned(request.bytes).hint();
    std::erase_if(live,
                  [&](const auto& item) { return item.second.last_step < request.first_step; });
    int64_t offset = 0;
    for (const auto& [start, other] : live) {
      if (start - offset >= bytes) break;
      offset = other.end;
    }
    live.emplace(offset, Block{offset + bytes, request.last_step});
    layout.offsets[i] = offset;
    layout.bytes = std::max(layout.bytes.hint(), offset + bytes);
  }
}

// Requests share a block if one of them is the largest in every run.
void lay_out_varying_sizes(const std::vector<ArenaRequest>& requests, ArenaLayout& layout) {
  struct Block {
    Size bytes;
    std::vector<size_t> users;
  };
  std::vector<Block> blocks;
  for (size_t i = 0; i < requests.size(); ++i) {
    const ArenaRequest& request = requests[i];
    if (request.bytes.is_constant()) continue;
    auto block = std::ranges::find_if(blocks, [&](const Block& other) {
      return requests[other.users.back()].last_step < request.first_step &&
             ((other.bytes >= request.bytes).is_certain() ||
              (other.bytes <= request.bytes).is_certain());
    });
    if (block == blocks.end()) block = blocks.insert(block, {request.bytes});
    if (!(block->bytes >= request.bytes).is_certain()) block->bytes = request.bytes;
    block->users.push_back(i);
  }
  for (const Block& block : blocks) {
    for (const size_t user : block.users) layout.offsets[user] = layout.bytes;
    layout.bytes += aligned(block.bytes);
  }
}

}  // namespace

ArenaLayout lay_out_arena(const std::vector<ArenaRequest>& requests) {
  ArenaLayout layout{.offsets = ir::Shape(requests.size())};
  lay_out_constant_sizes(requests, layout);
  lay_out_varying_sizes(requests, layout);
  return layout;
}

}  // namespace framejit::partition
