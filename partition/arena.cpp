#include "partition/arena.h"

#include <algorithm>
#include <map>

namespace framejit::partition {

ArenaLayout lay_out_arena(const std::vector<ArenaRequest>& requests) {
  ArenaLayout layout;
  std::map<ir::Size, ArenaRequest> live;  // by offset
  for (ArenaRequest request : requests) {
    request.bytes += -request.bytes & (ArenaLayout::kAlignment - 1);
    std::erase_if(live,
                  [&](const auto& item) { return item.second.last_step < request.first_step; });
    ir::Size offset = 0;
    for (const auto& [start, other] : live) {
      if (start - offset >= request.bytes) break;
      offset = start + other.bytes;
    }
    live.emplace(offset, request);
    layout.offsets.push_back(offset);
    layout.bytes = std::max(layout.bytes, offset + request.bytes);
  }
  return layout;
}

}  // namespace framejit::partition
