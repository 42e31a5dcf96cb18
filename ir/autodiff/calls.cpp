#include "ir/autodiff/calls.h"

#include <algorithm>

namespace framejit::ir::autodiff {
namespace {

bool requires_grad(const Result& result) { return result.type && result.type->requires_grad; }

}  // namespace

bool is_view_call(const Call& call) {
  return call.writes.empty() && !call.results.empty() && call.results.front().alias.has_value();
}

bool is_plain_call(const Call& call) {
  return !call.is_opaque && std::ranges::none_of(call.results, requires_grad);
}

bool may_differentiate(const Call& call) {
  return !call.is_opaque && call.grad_enabled && std::ranges::any_of(call.results, requires_grad);
}

void leave_to_autograd(Graph& graph) {
  for (Graph::Node& node : graph.nodes) node.call.is_opaque |= may_differentiate(node.call);
}

void strip_autograd(Call& call) {
  // Autograd forbids some writes to a view that was made with grad mode off.
  if (is_plain_call(call)) return;
  call.grad_enabled = false;
  for (Result& result : call.results) {
    if (result.type) result.type->requires_grad = false;
  }
}

void strip_autograd(Graph::Input& input) {
  if (auto* type = std::get_if<TensorType>(&input)) type->requires_grad = false;
}

}  // namespace framejit::ir::autodiff
