#include <algorithm>
#include <map>
#include <ranges>
#include <string>

#include "ir/shapes/rules.h"
#include "ir/shapes/strides.h"

namespace framejit::ir::shapes {
namespace {

Shape multiplied(Decisions& decisions, const Shape& a, const Shape& b) {
  decisions.require_equal(size_at(a, -1), size_at(b, b.size() == 1 ? 0 : -2));
  if (b.size() == 1) return without_last_dims(a, 1);
  if (a.size() == 1) return without_dim(b, b.size() - 2);
  return joined(broadcast(decisions, without_last_dims(a, 2), without_last_dims(b, 2)),
                {size_at(a, -2), b.back()});
}

Shape product(ShapeCall& call) {
  return multiplied(call, call.tensor(0).sizes, call.tensor(1).sizes);
}

// Only a batch of matrices on the right can make eager compute the product transposed.
void matmul(ShapeCall& call) {
  const TensorType& a = call.tensor(0);
  const TensorType& b = call.tensor(1);
  if (a.sizes.size() == 2 && b.sizes.size() > 2) return add_laid_out(call, product(call), {&a, &b});
  if (a.sizes.size() == 3 && b.sizes.size() == 3 && a.sizes[0] == 1) {
    return add_laid_out(call, product(call), {&a, &b});
  }
  add_dense(call, product(call));
}

Shape added_product(ShapeCall& call) {
  Shape sizes = multiplied(call, call.tensor(1).sizes, call.tensor(2).sizes);
  require_expands(call, call.tensor(0).sizes, sizes);
  return sizes;
}

Shape added_batch_sum(ShapeCall& call) {
  Shape sizes = without_dim(multiplied(call, call.tensor(1).sizes, call.tensor(2).sizes), 0);
  require_expands(call, call.tensor(0).sizes, sizes);
  return sizes;
}

void require_bias(ShapeCall& call, size_t position, const Size& features) {
  if (call.has(position)) require_expands(call, call.tensor(position).sizes, {features});
}

Shape linear(ShapeCall& call) {
  const Shape& weight = call.tensor(1).sizes;
  cover_only_if(weight.size() == 2);
  require_bias(call, 2, weight[0]);
  return multiplied(call, call.tensor(0).sizes, {weight[1], weight[0]});
}

Shape bilinear(ShapeCall& call) {
  const Shape& a = call.tensor(0).sizes;
  const Shape& b = call.tensor(1).sizes;
  const Shape& weight = call.tensor(2).sizes;
  call.require_equal(last_dims(weight, 2), Shape{size_at(a, -1), size_at(b, -1)});
  require_bias(call, 3, weight[0]);
  return joined(call.require_equal(without_last_dims(a, 1), without_last_dims(b, 1)), {weight[0]});
}

// The experts of a mixture: the offsets say which rows go with which matrix.
Shape grouped_product(ShapeCall& call) {
  const TensorType& rows = call.tensor(0);
  const Shape matrices = call.pinned(1).sizes;
  cover_only_if(rows.sizes.size() == 2 && matrices.size() == 3 && has_default_strides(rows));
  call.require_equal(rows.sizes[1], matrices[1]);
  return {rows.sizes[0], matrices[2]};
}

Shape outer(ShapeCall& call) { return joined(call.tensor(0).sizes, call.tensor(1).sizes); }

Shape cross(ShapeCall& call) {
  const Shape sizes = broadcast(call, call.tensor(0).sizes, call.tensor(1).sizes);
  const size_t dim = call.dim(2, sizes.size());
  return with_size(sizes, dim, call.require_equal(size_at(sizes, dim), 3));
}

Shape distances(ShapeCall& call) {
  Shape b = call.tensor(1).sizes;
  cover_only_if(b.size() >= 2);
  std::swap(b[b.size() - 2], b.back());
  return multiplied(call, call.tensor(0).sizes, b);
}

Shape tensordot(ShapeCall& call) {
  const Shape& a = call.tensor(0).sizes;
  const Shape& b = call.tensor(1).sizes;
  const std::vector<size_t> a_dims = call.dims(2, a.size());
  const std::vector<size_t> b_dims = call.dims(3, b.size());
  for (size_t pair = 0; pair < a_dims.size(); ++pair) {
    broadcast(call, {size_at(a, a_dims[pair])}, {size_at(b, b_dims[pair])});
  }
  Shape sizes;
  for (size_t dim = 0; dim < a.size(); ++dim) {
    if (std::ranges::count(a_dims, dim) == 0) sizes.push_back(a[dim]);
  }
  for (size_t dim = 0; dim < b.size(); ++dim) {
    if (std::ranges::count(b_dims, dim) == 0) sizes.push_back(b[dim]);
  }
  return sizes;
}

// What each label of an equation stands for. An ellipsis is the label '.'.
using Labels = std::map<char, Shape>;

std::string with_short_ellipses(std::string_view equation) {
  std::string text;
  for (const char letter : equation) {
    if (letter != ' ' && (letter != '.' || !text.ends_with('.'))) text += letter;
  }
  return text;
}

void bind_labels(Decisions& decisions, std::string_view term, const Shape& sizes, Labels& labels) {
  size_t dim = 0;
  for (const char label : term) {
    // A repeated label takes a diagonal, whose stride is a sum of two.
    cover_only_if(std::ranges::count(term, label) == 1 && term.size() <= sizes.size() + 1);
    const size_t count = label == '.' ? sizes.size() + 1 - term.size() : 1;
    dim += count;
    labels[label] = broadcast(decisions, labels[label], last_dims(first_dims(sizes, dim), count));
  }
}

std::string implied_output(std::string_view inputs, const Labels& labels) {
  std::string output;
  for (const char label : std::views::keys(labels)) {
    if (label == '.' || std::ranges::count(inputs, label) == 1) output += label;
  }
  return output;
}

void einsum(ShapeCall& call) {
  const std::string equation = with_short_ellipses(call.string(0));
  const size_t arrow = equation.find("->");
  const std::string_view inputs = std::string_view(equation).substr(0, arrow);
  const Tensors operands = call.tensors(1);
  Labels labels;
  size_t index = 0;
  for (const auto term : std::views::split(inputs, ',')) {
    cover_only_if(index < operands.size());
    bind_labels(call, {term.begin(), term.end()}, operands[index++]->sizes, labels);
  }
  const std::string output =
      arrow == std::string::npos ? implied_output(inputs, labels) : equation.substr(arrow + 2);
  Shape sizes;
  for (const char label : output) sizes = joined(sizes, labels[label]);
  add_laid_out(call, sizes, operands);
}

}  // namespace

RuleRows product_rules() {
  return {
      {"bmm dot mm mv vdot", dense(product)},          {"linalg_matmul matmul", matmul},
      {"addmm addmv baddbmm", dense(added_product)},   {"addbmm", dense(added_batch_sum)},
      {"_grouped_mm", dense(grouped_product)},         {"linear", dense(linear)},
      {"bilinear", laid_out(bilinear, {0, 1, 2, 3})},  {"ger outer", laid_out(outer, {0, 1})},
      {"cross linalg_cross", laid_out(cross, {0, 1})}, {"cdist", dense(distances)},
      {"tensordot", laid_out(tensordot, {0, 1})},      {"einsum", einsum},
  };
}

}  // namespace framejit::ir::shapes
