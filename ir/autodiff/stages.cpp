#include "ir/autodiff/stages.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/layout.h"

namespace framejit::ir::autodiff {
namespace {

constexpr int64_t kBytesWorthACut = 1 << 16;

class StageCutter {
 public:
  explicit StageCutter(const Backward& backward)
      : graph_(backward.graph), values_(graph_), last_reader_(values_.size(), -1) {
    for (const std::optional<GraphValue>& gradient : backward.gradients) {
      if (gradient) gradients_.insert(*gradient);
    }
  }

  std::vector<Stage> run() && {
    const std::vector<uint32_t> steps = find_steps();
    int64_t idle_bytes = 0;
    bool follows_call = false;
    for (const uint32_t index : steps) {
      const Graph::Node& node = graph_.nodes[index];
      const bool is_call = is_dispatched(node.call);
      if (idle_bytes >= kBytesWorthACut && (is_call || follows_call)) {
        close_stage();
        idle_bytes = 0;
      }
      follows_call = is_call;
      for (const GraphValue operand : node.operands) {
        const GraphValue root = values_[operand].root;
        if (std::cmp_equal(last_reader_[root], index) && !is_in_stage(root)) {
          idle_bytes += likely_bytes(root);
        }
      }
      add_with_views(index);
    }
    close_stage();
    return std::move(stages_);
  }

 private:
  // The live nodes but for views, which each stage makes for itself unless they are gradients.
  std::vector<uint32_t> find_steps() {
    const std::vector<bool> is_live =
        find_sources(graph_, std::vector(gradients_.begin(), gradients_.end()));
    std::vector<uint32_t> steps;
    for (GraphValue value = graph_.inputs.size(); value < values_.size(); ++value) {
      const auto index = static_cast<uint32_t>(values_[value].node);
      const bool is_step =
          values_[value].root == value ? is_live[value] : gradients_.contains(value);
      if (!is_step || (!steps.empty() && steps.back() == index)) continue;
      steps.push_back(index);
      for (const GraphValue operand : graph_.nodes[index].operands) {
        last_reader_[values_[operand].root] = static_cast<int>(index);
      }
    }
    return steps;
  }

  [[nodiscard]] bool is_in_stage(GraphValue value) const {
    return values_[value].node >= 0 && nodes_.contains(values_[value].node);
  }

  [[nodiscard]] int64_t likely_bytes(GraphValue value) const {
    const TensorType* type = values_[value].type;
    if (type == nullptr) return 0;
    const Size bytes = element_count(type->sizes) * byte_size(type->dtype);
    return bytes.is_constant() ? bytes.hint() : kBytesWorthACut;
  }

  void add_with_views(uint32_t index) {
    if (!nodes_.insert(index).second) return;
    for (const GraphValue operand : graph_.nodes[index].operands) {
      if (values_[operand].root != operand) add_with_views(values_[operand].node);
    }
  }

  void close_stage() {
    if (nodes_.empty()) return;
    const int end = static_cast<int>(*nodes_.rbegin());
    std::vector<GraphValue> outputs;
    for (const uint32_t index : nodes_) {
      for (size_t i = 0; i < graph_.nodes[index].call.results.size(); ++i) {
        const GraphValue value = values_.first_result(index) + i;
        const bool is_new_gradient =
            gradients_.contains(value) && std::cmp_greater(index, last_end_);
        if (is_new_gradient || last_reader_[value] > end) outputs.push_back(value);
      }
    }
    Stage stage{extract(graph_, values_, std::vector(nodes_.begin(), nodes_.end()), outputs)};
    for (const GraphValue input : stage.calls.inputs()) {
      if (last_reader_[input] <= end && !gradients_.contains(input)) stage.dying.push_back(input);
    }
    stages_.push_back(std::move(stage));
    nodes_.clear();
    last_end_ = end;
  }

  const Graph& graph_;
  const GraphValues values_;
  std::set<GraphValue> gradients_;
  std::vector<int> last_reader_;  // by root
  std::set<uint32_t> nodes_;      // of the open stage
  int last_end_ = -1;
  std::vector<Stage> stages_;
};

}  // namespace

std::vector<Stage> cut_into_stages(const Backward& backward) { return StageCutter(backward).run(); }

}  // namespace framejit::ir::autodiff
