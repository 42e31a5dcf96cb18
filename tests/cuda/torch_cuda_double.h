#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

// Stands in for libtorch_cuda: its current device and streams, its allocator, and `neg`. Tensors
// are real CUDA tensors to torch, with memory from the driver's double.
namespace framejit::simulator {

struct Allocation {
  int device;
  void* stream;
  bool operator==(const Allocation&) const = default;
};

// All since this was last called.
std::vector<Allocation> take_allocations();
int live_allocations();
int dispatched_negations();
// Makes the allocator run out of memory after this many more allocations.
void fail_allocation_after(int count);

// While one lives, freed memory stays valid, as it does for a graph that torch has captured.
struct PrivatePool {
  PrivatePool();
  PrivatePool(const PrivatePool&) = delete;
  PrivatePool& operator=(const PrivatePool&) = delete;
  ~PrivatePool();
};

at::Tensor to_device(const at::Tensor& contiguous, int device = 0);
// The same memory, as a CPU tensor.
at::Tensor on_host(const at::Tensor& tensor);

}  // namespace framejit::simulator
