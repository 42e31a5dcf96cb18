#include "runtime/autograd_region.h"

#include <sstream>
#include <utility>

#include "ir/autodiff/stages.h"
#include "runtime/settings.h"

namespace framejit::runtime {
namespace {

namespace autodiff = ir::autodiff;

// Past this, as for a Jacobian taken input by input, a request is served by the dispatcher.
constexpr size_t kMostBackwards = 16;

}  // namespace

CompiledBackward::CompiledBackward(const autodiff::Region& region,
                                   const autodiff::BackwardRequest& request,
                                   const CompiledGraph::Options& options) {
  const autodiff::Backward backward = write_backward(region, request);
  gradients_ = backward.gradients;
  value_count_ = ir::GraphValues(backward.graph).size();
  is_read_.resize(value_count_);
  for (autodiff::Stage& stage : cut_into_stages(backward)) {
    Stage& added = stages_.emplace_back(Stage{{stage.calls, options}, {}, std::move(stage.dying)});
    for (size_t index = 0; index < stage.calls.inputs().size(); ++index) {
      const ir::GraphValue input = stage.calls.inputs()[index];
      const auto* type = std::get_if<ir::TensorType>(&stage.calls.graph.inputs[index]);
      if (!is_read_[input] && type != nullptr && options.fuse) {
        added.laid_out_inputs.emplace_back(input, RunType(*type, sizes_));
      }
      is_read_[input] = true;
    }
  }
  for (ir::GraphValue value = 0; value < region.is_recomputed.size(); ++value) {
    if (is_read_[value] && !std::ranges::binary_search(region.saved, value)) {
      throw std::logic_error("framejit: a backward graph reads a value that is not saved");
    }
  }
}

std::vector<at::Tensor> CompiledBackward::run(ValueTable& table, const int64_t* symbols) const {
  std::vector<int64_t> sizes(sizes_.slot_count());
  compute_sizes(sizes_, symbols, sizes.data());
  bool is_committed = false;
  for (const Stage& stage : stages_) {
    for (const auto& [input, type] : stage.laid_out_inputs)
      table.conform(input, type, sizes.data());
    stage.calls.run(table, symbols, is_committed);
    for (const ir::GraphValue dead : stage.dying) table.take(dead);
  }
  std::vector<at::Tensor> gradients;
  gradients.reserve(gradients_.size());
  for (const std::optional<ir::GraphValue>& gradient : gradients_) {
    gradients.push_back(gradient ? table.tensor(*gradient) : at::Tensor());
  }
  return gradients;
}

std::string CompiledBackward::describe() const {
  std::string text;
  for (const Stage& stage : stages_) text += stage.calls.graph().describe();
  return text;
}

void CompiledBackward::list_steps(StepListing& listing) const {
  listing.is_backward = true;
  for (const Stage& stage : stages_) stage.calls.graph().list_steps(listing);
  listing.is_backward = false;
}

CompiledRegion::CompiledRegion(autodiff::Region region, CompiledGraph::Options options)
    : region_(std::move(region)), values_(region_.primal), options_(std::move(options)) {
  const auto count_symbols = [&](const ir::Size& size) {
    for_each_symbol(size, [&](const ir::Symbol& symbol) {
      symbol_count_ = std::max<size_t>(symbol_count_, symbol.id + 1);
    });
  };
  for_each_size(std::as_const(region_.primal), count_symbols);
}

std::shared_ptr<const CompiledBackward> CompiledRegion::backward(
    const autodiff::BackwardRequest& request, bool may_fuse) const {
  Key key{request, may_fuse};
  CompiledGraph::Options options = options_;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = backwards_.find(key); known != backwards_.end()) return known->second;
    options.fuse = may_fuse && backwards_.size() < kMostBackwards;
  }
  std::shared_ptr<const CompiledBackward> made;
  try {
    made = std::make_shared<CompiledBackward>(region_, request, options);
  } catch (const std::exception& error) {
    if (options.raises_faults || test_mode.is_strict || !options.fuse) throw;
    TORCH_WARN("framejit: a backward pass runs unfused after a fault: ", error.what());
    made = std::make_shared<CompiledBackward>(region_, request, CompiledGraph::Options{false});
  }
  const std::scoped_lock lock(mutex_);
  if (backwards_.size() < kMostBackwards) backwards_.emplace(std::move(key), made);
  return made;
}

std::string CompiledRegion::describe() const {
  std::string text = "autograd node that saves " + std::to_string(region_.saved.size()) + " for";
  for (const ir::Graph::Node& node : region_.primal.nodes) text += " " + node.call.name;
  text += "\n";
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, backward] : backwards_) {
    text += key.second ? "  fused backward\n" : "  unfused backward\n";
    std::istringstream lines(backward->describe());
    for (std::string line; std::getline(lines, line);) text += "    backward " + line + "\n";
  }
  return text;
}

void CompiledRegion::list_steps(StepListing& listing) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, backward] : backwards_) backward->list_steps(listing);
}

}  // namespace framejit::runtime
