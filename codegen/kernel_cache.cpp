#include "codegen/kernel_cache.h"

#include <pthread.h>

#include <algorithm>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>

#include "ir/planted_fault.h"

namespace framejit::codegen {
namespace {

using Plans = std::vector<const partition::KernelPlan*>;

// Past this the cache starts again. Graphs keep the kernels that they use alive.
constexpr size_t kMostKernels = 8192;
// A thread and a module of its own cost about as much as a small kernel.
constexpr size_t kFewestKernelsPerThread = 2;

// Never destroyed, since another thread may be compiling during exit.
struct Cache {
  static Cache& instance() {
    static Cache* const cache = [] {
      const auto unlock = [] { instance().mutex.unlock(); };
      pthread_atfork([] { instance().mutex.lock(); }, unlock, unlock);
      return new Cache;
    }();
    return *cache;
  }

  std::mutex mutex;
  std::unordered_map<std::string, CpuKernel> kernels;  // by the plan's text
};

std::vector<CpuKernel> compile_in_parallel(const Plans& plans, size_t threads) {
  threads = std::max<size_t>(std::min(threads, plans.size() / kFewestKernelsPerThread), 1);
  std::vector<Plans> shares(threads);
  for (size_t i = 0; i < plans.size(); ++i) shares[i % threads].push_back(plans[i]);
  std::vector<std::future<std::vector<CpuKernel>>> jobs;
  for (const Plans& share : shares) {
    const auto policy =
        jobs.empty() ? std::launch::deferred : std::launch::async | std::launch::deferred;
    jobs.push_back(std::async(policy, [&share] { return compile_kernels(share); }));
  }
  std::vector<CpuKernel> kernels(plans.size());
  for (size_t thread = 0; thread < threads; ++thread) {
    size_t position = thread;
    for (CpuKernel& kernel : jobs[thread].get()) {
      kernels[position] = std::move(kernel);
      position += threads;
    }
  }
  return kernels;
}

}  // namespace

std::vector<CpuKernel> find_or_compile(std::span<const partition::KernelPlan* const> plans,
                                       size_t threads) {
  ir::pass_fault_point();
  Cache& cache = Cache::instance();
  std::vector<CpuKernel> kernels(plans.size());
  std::map<std::string, std::vector<size_t>> missing;
  for (size_t i = 0; i < plans.size(); ++i) {
    std::string text = print(*plans[i]);
    const std::scoped_lock lock(cache.mutex);
    if (const auto found = cache.kernels.find(text); found != cache.kernels.end()) {
      kernels[i] = found->second;
    } else {
      missing[std::move(text)].push_back(i);
    }
  }
  if (missing.empty()) return kernels;

  Plans distinct;
  for (const auto& [text, positions] : missing) distinct.push_back(plans[positions.front()]);
  const std::vector<CpuKernel> compiled = compile_in_parallel(distinct, threads);

  decltype(cache.kernels) evicted;  // released after the lock, which must never wait for LLVM's
  const std::scoped_lock lock(cache.mutex);
  if (cache.kernels.size() > kMostKernels) evicted.swap(cache.kernels);
  auto kernel = compiled.begin();
  for (const auto& [text, positions] : missing) {
    for (const size_t position : positions) kernels[position] = *kernel;
    cache.kernels.emplace(text, *kernel++);
  }
  return kernels;
}

void forget_kernels() {
  Cache& cache = Cache::instance();
  decltype(cache.kernels) evicted;  // released after the lock, as above
  const std::scoped_lock lock(cache.mutex);
  evicted.swap(cache.kernels);
}

}  // namespace framejit::codegen
