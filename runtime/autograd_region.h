#pragma once

#include <map>
#include <mutex>
#include <string>

#include "ir/autodiff/backward.h"
#include "runtime/compiled_subgraph.h"

namespace framejit::runtime {

// One way to run a region's backward pass.
class CompiledBackward {
 public:
  // Without `options.fuse` it takes tensors of any kind and layout.
  CompiledBackward(const ir::autodiff::Region& region, const ir::autodiff::BackwardRequest& request,
                   const CompiledGraph::Options& options);

  // The table must hold the saved values that it reads, under their numbers in the primal, and the
  // seeds' gradients after those.
  [[nodiscard]] size_t value_count() const { return value_count_; }
  [[nodiscard]] bool reads(ir::GraphValue saved) const { return is_read_[saved]; }
  // Gives a gradient, or an undefined tensor, for each input of the primal.
  std::vector<at::Tensor> run(ValueTable& table, const int64_t* symbols) const;

  [[nodiscard]] std::string describe() const;
  void list_steps(StepListing& listing) const;

 private:
  struct Stage {
    CompiledSubgraph calls;
    std::vector<std::pair<ir::GraphValue, RunType>> laid_out_inputs;
    std::vector<ir::GraphValue> dying;
  };

  ir::SizeProgram sizes_;
  std::vector<Stage> stages_;
  std::vector<std::optional<ir::GraphValue>> gradients_;
  std::vector<bool> is_read_;
  size_t value_count_ = 0;
};

// What all autograd nodes of one region share. They may outlive its trace. Thread-safe.
class CompiledRegion {
 public:
  CompiledRegion(ir::autodiff::Region region, CompiledGraph::Options options);

  [[nodiscard]] const ir::autodiff::Region& plan() const { return region_; }
  [[nodiscard]] size_t symbol_count() const { return symbol_count_; }
  [[nodiscard]] ir::GraphValue first_seed() const { return values_.size(); }
  [[nodiscard]] const ir::ValueFacts& facts(ir::GraphValue value) const { return values_[value]; }

  // Compiles it when it is first asked for.
  std::shared_ptr<const CompiledBackward> backward(const ir::autodiff::BackwardRequest& request,
                                                   bool may_fuse) const;
  [[nodiscard]] std::string describe() const;
  void list_steps(StepListing& listing) const;

 private:
  using Key = std::pair<ir::autodiff::BackwardRequest, bool>;

  ir::autodiff::Region region_;
  ir::GraphValues values_;
  CompiledGraph::Options options_;
  size_t symbol_count_ = 0;
  mutable std::mutex mutex_;
  mutable std::map<Key, std::shared_ptr<const CompiledBackward>> backwards_;
};

}  // namespace framejit::runtime
