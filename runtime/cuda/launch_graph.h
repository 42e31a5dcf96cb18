#pragma once

#include <list>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/cuda/kernel_call.h"

namespace framejit::runtime::cuda {

// Issues a series of kernel calls that recurs as one CUDA graph. The graph owns no memory: a call
// whose addresses, sizes or numbers differ from last time has its node updated. Thread-safe.
class LaunchGraph {
 public:
  explicit LaunchGraph(const Driver& driver) : driver_(driver) {}

  // False, with nothing launched, if the calls should be made one by one. The kernels' context must
  // be current.
  bool try_launch(std::span<const KernelCall> calls, Stream stream);

 private:
  // Launches of one instance never overlap, so each stream has its own.
  class Instance {
   public:
    Instance(const Driver& driver, Stream stream) : driver_(driver), stream_(stream) {}
    Instance(const Instance&) = delete;
    Instance& operator=(const Instance&) = delete;
    ~Instance();

    [[nodiscard]] bool suits(size_t call_count, Stream stream) const {
      return stream == stream_ && call_count == calls_.size();
    }
    [[nodiscard]] bool build(std::span<const KernelCall> calls);
    [[nodiscard]] bool update(std::span<const KernelCall> calls);
    void launch() const { driver_.must(driver_.launch_graph, exec_, stream_); }

   private:
    const Driver& driver_;
    Stream stream_;
    Graph graph_ = nullptr;  // kept, since its nodes are how the instance's are named
    GraphExec exec_ = nullptr;
    std::vector<GraphNode> nodes_;
    std::vector<KernelCall> calls_;
  };

  const Driver& driver_;
  std::mutex mutex_;
  std::list<Instance> instances_;
  int failures_ = 0;
};

}  // namespace framejit::runtime::cuda
