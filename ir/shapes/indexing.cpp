#include <algorithm>

#include "ir/layout.h"
#include "ir/shapes/rules.h"

namespace framejit::ir::shapes {
namespace {

bool is_mask(const TensorType& index) {
  return index.dtype == DType::kBool || index.dtype == DType::kUInt8;
}

// The indices' common sizes replace the indexed dimensions if those are adjacent, else come first.
Shape indexed_sizes(Decisions& decisions, const Shape& sizes, const Tensors& indices) {
  cover_only_if(indices.size() <= sizes.size());
  Shape common;
  Shape kept;
  std::vector<size_t> indexed;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (dim >= indices.size() || indices[dim] == nullptr) {
      kept.push_back(sizes[dim]);
      continue;
    }
    cover_only_if(!is_mask(*indices[dim]));
    common = broadcast(decisions, common, indices[dim]->sizes);
    indexed.push_back(dim);
  }
  cover_only_if(!indexed.empty());
  const bool are_adjacent = indexed.back() - indexed.front() + 1 == indexed.size();
  kept.insert(kept.begin() + (are_adjacent ? indexed.front() : 0), common.begin(), common.end());
  return kept;
}

void index(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  Tensors operands = call.tensors(1);
  const Shape sizes = indexed_sizes(call, self.sizes, operands);
  std::erase(operands, nullptr);
  operands.push_back(&self);
  add_laid_out(call, sizes, operands);
}

// A mask selects any number of elements, so the values must be the same for all of them.
Shape masked_sizes(Decisions& decisions, const Shape& sizes, const Tensors& indices) {
  const size_t first = indices.size() - 1;
  const Shape& mask = indices.back()->sizes;
  cover_only_if(std::ranges::count(indices, nullptr) == std::ssize(indices) - 1);
  const Shape through_mask = first_dims(sizes, first + mask.size());
  decisions.require_equal(last_dims(through_mask, mask.size()), mask);
  return joined(joined(first_dims(sizes, first), {1}),
                last_dims(sizes, sizes.size() - through_mask.size()));
}

Shape index_put(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const Tensors indices = call.tensors(1);
  const bool ends_in_mask =
      !indices.empty() && indices.back() != nullptr && is_mask(*indices.back());
  const Shape target =
      ends_in_mask ? masked_sizes(call, sizes, indices) : indexed_sizes(call, sizes, indices);
  require_expands(call, call.tensor(2).sizes, target);
  return sizes;
}

Shape index_select(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  return with_size(sizes, call.dim(1, sizes.size()), element_count(call.tensor(2).sizes));
}

Shape index_update(ShapeCall& call) {
  call.require_equal(index_select(call), call.tensor(3).sizes);
  return call.tensor(0).sizes;
}

Shape index_fill(ShapeCall& call) {
  call.ignore(2);
  return call.tensor(0).sizes;
}

void require_within(Decisions& decisions, const Shape& inner, const Shape& outer) {
  cover_only_if(inner.size() == outer.size());
  for (size_t dim = 0; dim < inner.size(); ++dim) decisions.require(inner[dim] <= outer[dim]);
}

Shape gather(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const Shape& index = call.tensor(2).sizes;
  const size_t dim = call.dim(1, sizes.size());
  require_within(call, without_dim(index, dim), without_dim(sizes, dim));
  return index;
}

Shape scatter_value(ShapeCall& call) {
  gather(call);
  return call.tensor(0).sizes;
}

Shape scatter(ShapeCall& call) {
  require_within(call, call.tensor(2).sizes, call.tensor(3).sizes);
  return scatter_value(call);
}

Shape take(ShapeCall& call) {
  call.ignore(0);
  return call.tensor(1).sizes;
}

Shape take_along_dim(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const Shape& index = call.tensor(1).sizes;
  return broadcast(call, with_size(sizes, call.dim(2, sizes.size()), 1), index);
}

Shape embedding(ShapeCall& call) {
  return joined(call.tensor(1).sizes, {size_at(call.tensor(0).sizes, 1)});
}

Shape masked_scatter(ShapeCall& call) {
  call.ignore(2);
  return broadcast(call, call.tensor(0).sizes, call.tensor(1).sizes);
}

Shape looked_up(ShapeCall& call) {
  call.ignore(1);
  return call.tensor(0).sizes;
}

Shape search_sorted(ShapeCall& call) {
  const Shape& sorted = call.tensor(0).sizes;
  const Shape& values = call.tensor(1).sizes;
  cover_only_if(!call.has(call.argument_count() - 1));  // a sorter
  if (sorted.size() > 1) {
    call.require_equal(without_last_dims(sorted, 1), without_last_dims(values, 1));
  }
  return values;
}

Shape one_hot(ShapeCall& call) { return joined(call.tensor(0).sizes, {call.size(1)}); }

}  // namespace

RuleRows indexing_rules() {
  return {
      {"index.Tensor", index},
      {"index_put", laid_out(index_put)},
      {"index_select", dense(index_select)},
      {"index_add index_copy index_reduce", laid_out(index_update)},
      {"index_fill.int_Scalar index_fill.int_Tensor", laid_out(index_fill)},
      {"gather", dense(gather)},
      {"scatter.reduce scatter.src scatter_add scatter_reduce.two", laid_out(scatter)},
      {"scatter.value scatter.value_reduce", laid_out(scatter_value)},
      {"take", dense(take)},
      {"take_along_dim", dense(take_along_dim)},
      {"embedding", dense(embedding)},
      {"masked_scatter", dense(masked_scatter)},
      {"bucketize.Tensor isin.Tensor_Scalar isin.Tensor_Tensor", dense(looked_up)},
      {"searchsorted.Tensor", dense(search_sorted)},
      {"one_hot", dense(one_hot)},
  };
}

}  // namespace framejit::ir::shapes
