#pragma once

#include <array>
#include <cstddef>

namespace framejit::runtime {

// Uninitialised memory for one run of a graph, aligned to a cache line. A little is on the stack.
// More comes from a block that each thread keeps between runs, so that its pages stay warm.
class Workspace {
 public:
  static constexpr size_t kAlignment = 64;

  explicit Workspace(size_t bytes)
      : data_(bytes <= kInlineBytes ? inline_.data() : borrow(bytes)) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    if (data_ != inline_.data()) give_back();
  }

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  static constexpr size_t kInlineBytes = 4096;

  std::byte* borrow(size_t bytes);
  void give_back();

  alignas(kAlignment) std::array<std::byte, kInlineBytes> inline_;
  size_t borrowed_bytes_ = 0;
  std::byte* data_;
};

}  // namespace framejit::runtime
