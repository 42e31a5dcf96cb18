#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>

#include "runtime/cuda/driver.h"

namespace framejit::runtime::cuda {

// Everything about one launch but its stream.
struct KernelCall {
  using Pointers = c10::SmallVector<void*, 16>;

  Function function = nullptr;
  unsigned blocks = 1;
  unsigned parts = 1;  // the grid's height
  unsigned threads = 1;
  c10::SmallVector<uint64_t, 16> parameters;
  bool is_table = false;  // the words are one parameter
  bool operator==(const KernelCall&) const = default;

  // The node points into `pointers` and into this call. The driver copies what it needs from them.
  [[nodiscard]] KernelNode as_node(Pointers& pointers) const {
    pointers.clear();
    for (const uint64_t& parameter : parameters) {
      pointers.push_back(const_cast<uint64_t*>(&parameter));
      if (is_table) break;
    }
    return {function, {blocks, parts, 1}, {threads, 1, 1}, 0, pointers.data()};
  }

  void launch(const Driver& driver, Stream stream) const {
    Pointers pointers;
    driver.must(driver.launch_kernel, function, blocks, parts, 1U, threads, 1U, 1U, 0U, stream,
                as_node(pointers).parameters, nullptr);
  }
};

}  // namespace framejit::runtime::cuda
