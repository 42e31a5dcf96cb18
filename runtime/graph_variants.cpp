#include "runtime/graph_variants.h"

#include <c10/util/Exception.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "ir/graph_sizes.h"
#include "ir/sizes/size_program.h"
#include "runtime/fused_graph.h"
#include "runtime/replayed_graph.h"
#include "runtime/settings.h"

namespace framejit::runtime {
namespace {

using Reach = ir::Premises::Reach;

constexpr size_t kMostVariants = 8;

ir::Graph with_facts(ir::Graph graph, const std::vector<ir::Condition>& facts) {
  graph.facts.insert(graph.facts.end(), facts.begin(), facts.end());
  return simplify_sizes(graph).value();
}

class Variant {
 public:
  // `pins` are among the graph's facts, but must be checked.
  Variant(const ir::Graph& graph, const CompiledGraph::Options& options, Reach reach,
          std::vector<ir::Condition> pins = {}) {
    const ir::GraphValues values(graph);
    const std::optional<partition::Schedule> schedule =
        partition::schedule_graph(graph, values, reach);
    if (!schedule) return;
    if (reach == Reach::kNearHints && pins.empty()) {
      pins = partition::pins_for_short_loops(*schedule);
      if (!pins.empty()) {
        *this = Variant(with_facts(graph, pins), options, reach, pins);
        return;
      }
    }
    graph_ = make_fused_graph(graph, values, *schedule, options);
    pins.insert(pins.end(), schedule->conditions.begin(), schedule->conditions.end());
    for (const ir::Condition& condition : pins) {
      conditions_.emplace_back(condition, program_.add(condition.value));
    }
  }

  // Null if there is no schedule.
  [[nodiscard]] const CompiledGraph* graph() const { return graph_.get(); }
  [[nodiscard]] std::unique_ptr<CompiledGraph> take_graph() && { return std::move(graph_); }
  [[nodiscard]] bool suits_all_sizes() const { return conditions_.empty(); }

  [[nodiscard]] bool suits(const int64_t* symbols) const {
    c10::SmallVector<int64_t, 64> slots;
    slots.resize_for_overwrite(program_.slot_count());
    return program_.run(symbols, slots.data()) &&
           std::ranges::all_of(conditions_, [&](const auto& item) {
             return item.first.holds_for(slots[item.second]);
           });
  }

  [[nodiscard]] std::string describe() const {
    std::string text;
    for (const auto& [condition, slot] : conditions_) {
      text += (text.empty() ? "variant for " : " and ") + print(condition);
    }
    return (text.empty() ? "variant for other sizes" : text) + "\n" + graph_->describe();
  }

 private:
  std::unique_ptr<CompiledGraph> graph_;
  ir::SizeProgram program_;
  std::vector<std::pair<ir::Condition, ir::SizeProgram::Slot>> conditions_;
};

class GraphWithVariants final : public CompiledGraph {
 public:
  GraphWithVariants(ir::Graph graph, Options options, Variant first)
      : graph_(std::move(graph)),
        options_(std::move(options)),
        replayed_(make_replayed_graph(graph_)) {
    variants_[0] = std::make_unique<Variant>(std::move(first));
  }

  void run(GraphRun& run) const override {
    const CompiledGraph* graph = find(run.symbols);
    (graph != nullptr ? graph : add_variant(run.symbols))->run(run);
  }

  [[nodiscard]] size_t kernel_count() const override {
    return variants_[0]->graph()->kernel_count();
  }
  [[nodiscard]] bool is_long_running() const override {
    return variants_[0]->graph()->is_long_running();
  }
  [[nodiscard]] std::string describe() const override {
    std::string text;
    for (const auto& variant : published()) text += variant->describe();
    return text;
  }
  void list_steps(StepListing& listing) const override {
    for (const auto& variant : published()) variant->graph()->list_steps(listing);
  }

 private:
  [[nodiscard]] std::span<const std::unique_ptr<Variant>> published() const {
    return std::span(variants_).first(count_.load(std::memory_order_acquire));
  }

  [[nodiscard]] const CompiledGraph* find(const int64_t* symbols) const {
    for (const auto& variant : published()) {
      if (variant->suits(symbols)) return variant->graph();
    }
    return nullptr;
  }

  // Nobody waits for the thread that plans: a waiter might hold the GIL, or be a forked child.
  const CompiledGraph* add_variant(const int64_t* symbols) const {
    if (is_closed_.exchange(true)) return replayed_.get();
    const CompiledGraph* graph = find(symbols);
    if (graph == nullptr) {
      std::unique_ptr<Variant> variant = plan(symbols);
      if (!variant) return replayed_.get();
      graph = variant->graph();
      variants_[count_] = std::move(variant);
      ++count_;
    }
    is_closed_ = count_ == kMostVariants;
    return graph;
  }

  // Sizes that have left one range will leave others, so later variants are general.
  [[nodiscard]] std::unique_ptr<Variant> plan(const int64_t* symbols) const {
    try {
      auto variant =
          std::make_unique<Variant>(with_hints(graph_, symbols), options_, Reach::kGeneral);
      return variant->graph() != nullptr ? std::move(variant) : nullptr;
    } catch (const std::exception& fault) {
      if (options_.raises_faults || test_mode.is_strict) {
        is_closed_ = false;
        throw ShownError(std::string("framejit failed: ") + fault.what());
      }
      TORCH_WARN("framejit: other sizes run unfused after a fault: ", fault.what());
      return nullptr;
    }
  }

  ir::Graph graph_;
  Options options_;
  std::unique_ptr<CompiledGraph> replayed_;
  mutable std::array<std::unique_ptr<Variant>, kMostVariants> variants_;
  mutable std::atomic<size_t> count_ = 1;
  mutable std::atomic<bool> is_closed_ = false;  // while a thread plans, or for good
};

}  // namespace

std::unique_ptr<CompiledGraph> make_graph_with_variants(const ir::Graph& graph,
                                                        const CompiledGraph::Options& options) {
  std::optional<ir::Graph> simplified = simplify_sizes(graph);
  Variant first(simplified ? *simplified : graph, options, Reach::kNearHints);
  if (first.suits_all_sizes()) return std::move(first).take_graph();
  return std::make_unique<GraphWithVariants>(std::move(simplified).value(), options,
                                             std::move(first));
}

}  // namespace framejit::runtime
