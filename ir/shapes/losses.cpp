#include "ir/shapes/rules.h"

namespace framejit::ir::shapes {
namespace {

void add_loss(ShapeCall& call, size_t reduction, const Shape& sizes) {
  if (static_cast<LossReduction>(call.integer(reduction)) != LossReduction::kNone)
    return add_dense(call, {});
  add_laid_out(call, sizes, call.all_tensors());
}

// Weights may be broadcast, but the input and the target have the same sizes.
Rule elementwise_loss(size_t reduction) {
  return [reduction](ShapeCall& call) {
    const Shape sizes = call.require_equal(call.tensor(0).sizes, call.tensor(1).sizes);
    for (const TensorType* operand : call.all_tensors())
      require_expands(call, operand->sizes, sizes);
    add_loss(call, reduction, sizes);
  };
}

void classification_loss(ShapeCall& call) {
  const Shape& scores = call.tensor(0).sizes;
  const Shape& target = call.tensor(1).sizes;
  const size_t class_dim = scores.size() == 1 ? 0 : 1;
  const Shape sizes = without_dim(scores, class_dim);
  const bool has_probabilities = target.size() == scores.size();
  call.require_equal(target, has_probabilities ? scores : sizes);
  if (call.has(2)) call.require_equal(call.tensor(2).sizes, Shape{scores[class_dim]});
  add_loss(call, 3, sizes);
}

}  // namespace

RuleRows loss_rules() {
  return {
      {"huber_loss kl_div l1_loss mse_loss smooth_l1_loss soft_margin_loss", elementwise_loss(2)},
      {"binary_cross_entropy hinge_embedding_loss", elementwise_loss(3)},
      {"binary_cross_entropy_with_logits margin_ranking_loss", elementwise_loss(4)},
      {"poisson_nll_loss", elementwise_loss(5)},
      {"cross_entropy_loss nll_loss nll_loss_nd", classification_loss},
  };
}

}  // namespace framejit::ir::shapes
