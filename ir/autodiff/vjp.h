#pragma once

#include <functional>

#include "ir/autodiff/arguments.h"

// The table of vector-Jacobian products. A rule uses eager's formula, and reads just the tensors
// that eager saves: users may change any other in place before the backward pass.
namespace framejit::ir::autodiff {

// One call as its rule sees it. What no wanted gradient needs is dropped later.
class Vjp : public Arguments {
 public:
  struct Contribution {
    size_t argument;
    uint32_t operand;
    Value gradient;
  };

  Vjp(Arguments arguments, std::vector<Value> results, std::vector<std::optional<Value>> gradients,
      std::vector<bool> is_wanted, bool builds_graph)
      : Arguments(std::move(arguments)),
        results_(std::move(results)),
        gradients_(std::move(gradients)),
        is_wanted_(std::move(is_wanted)),
        builds_graph_(builds_graph) {}

  [[nodiscard]] Value result(size_t index = 0) const { return results_[index]; }
  [[nodiscard]] Value gradient() const { return gradients_.front().value(); }
  [[nodiscard]] const std::vector<std::optional<Value>>& gradients() const { return gradients_; }
  // Whether autograd will differentiate the formula in turn.
  [[nodiscard]] bool builds_graph() const { return builds_graph_; }

  [[nodiscard]] bool wants(size_t position) const;
  // Hands over the gradient of an argument, or of an item of a list. Broadcasting and promotion are
  // undone here.
  void give(size_t position, const Value& gradient, size_t item = 0);
  [[nodiscard]] const std::vector<Contribution>& contributions() const { return contributions_; }

 private:
  std::vector<Value> results_;
  std::vector<std::optional<Value>> gradients_;
  std::vector<bool> is_wanted_;  // by operand
  bool builds_graph_;
  std::vector<Contribution> contributions_;
};

using VjpRule = std::function<void(Vjp&)>;

struct VjpRow {
  enum class Trait : uint8_t {
    kNone,
    kCheap,   // costs less to compute again than to store and load
    kScales,  // cheap; eager saves the factor, even if it is a number
  };

  std::string_view names;
  VjpRule rule;
  Trait trait = Trait::kNone;
  bool mixes_dtypes = false;  // otherwise all floating tensors have the same
};
using VjpRows = std::vector<VjpRow>;

// The table's parts, one file each.
VjpRows pointwise_vjps();
VjpRows reduction_vjps();
VjpRows movement_vjps();
VjpRows layer_vjps();

const VjpRow* find_vjp(const Call& call);  // null if the operator has none
std::vector<std::string> differentiable_operators();

// The tensors that a call's derivative reads.
struct Reads {
  std::vector<uint32_t> operands;
  bool first_result = false;
};
// Nothing if no rule covers the call.
std::optional<Reads> probe_vjp(const Call& call, const std::vector<Graph::Input>& operands);

}  // namespace framejit::ir::autodiff
