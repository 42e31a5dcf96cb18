#include "runtime/workspace.h"

#include <new>
#include <utility>

namespace framejit::runtime {
namespace {

constexpr size_t kMostKeptBytes = size_t{64} << 20;
constexpr std::align_val_t kAlign{Workspace::kAlignment};

struct IdleBlock {
  std::byte* data = nullptr;
  size_t bytes = 0;

  void reset() {
    ::operator delete(std::exchange(data, nullptr), kAlign);
    bytes = 0;
  }
  ~IdleBlock() { reset(); }
};

// Empty while a run has it, so a run inside that one gets a block of its own.
thread_local IdleBlock idle;

}  // namespace

std::byte* Workspace::borrow(size_t bytes) {
  if (idle.bytes >= bytes) {
    borrowed_bytes_ = std::exchange(idle.bytes, 0);
    return std::exchange(idle.data, nullptr);
  }
  borrowed_bytes_ = bytes;
  return static_cast<std::byte*>(::operator new(bytes, kAlign));
}

void Workspace::give_back() {
  if (borrowed_bytes_ > kMostKeptBytes || borrowed_bytes_ <= idle.bytes) {
    ::operator delete(data_, kAlign);
    return;
  }
  idle.reset();
  idle.data = data_;
  idle.bytes = borrowed_bytes_;
}

}  // namespace framejit::runtime
