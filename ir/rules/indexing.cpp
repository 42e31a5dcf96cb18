// Gathers and scatters.
#include <algorithm>
#include <limits>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

using enum Primitive;

// A tensor as gather and scatter want it: with the sizes of the selected elements.
struct Selection {
  Expr base;
  std::vector<IndexedDim> indices;
};

enum class NegativeIndex : bool { kFails, kWraps };

IndexedDim checked_index(RuleCall& op, const Expr& index, const Expr& tensor, size_t dim,
                         NegativeIndex negative) {
  require(index.dtype() == DType::kInt64 || index.dtype() == DType::kInt32);
  require(element_count(index.sizes()) != 0);
  const Expr wide = index.to(DType::kInt64);
  const Size& size = tensor.size(dim);
  const Expr is_too_low = wide < wide.number(negative == NegativeIndex::kWraps ? -size : 0);
  op.fail_if(is_too_low | (wide >= wide.number(size)));
  return {wide, {size, tensor.stride(dim)}};
}

// NumPy's advanced indexing. The indices' dimensions replace the indexed ones if those are
// adjacent, and come first otherwise.
Selection select(RuleCall& op, const Expr& tensor, std::vector<std::optional<Expr>> indices,
                 NegativeIndex negative) {
  indices.resize(tensor.rank());
  std::vector<IndexedDim> indexed;
  std::vector<size_t> dims;
  Shape index_sizes;
  Shape sizes;
  Shape strides;
  for (size_t dim = 0; dim < tensor.rank(); ++dim) {
    if (const std::optional<Expr>& index = indices[dim]) {
      indexed.push_back(checked_index(op, *index, tensor, dim, negative));
      index_sizes = broadcast_sizes(index_sizes, index->sizes());
      dims.push_back(dim);
    } else {
      sizes.push_back(tensor.size(dim));
      strides.push_back(tensor.stride(dim));
    }
  }
  require(!dims.empty());
  const size_t place = dims.back() - dims.front() + 1 == dims.size() ? dims.front() : 0;
  for (IndexedDim& dim : indexed) {
    for (size_t i = place; i < sizes.size(); ++i) dim.index = dim.index.unsqueeze(dim.index.rank());
  }
  sizes.insert(sizes.begin() + static_cast<ptrdiff_t>(place), index_sizes.begin(),
               index_sizes.end());
  strides.insert(strides.begin() + static_cast<ptrdiff_t>(place), index_sizes.size(), 0);
  return {tensor.restrided(sizes, strides), indexed};
}

// Whole slices along one dimension, as in index_select.
Selection select_slices(RuleCall& op, const Expr& tensor, size_t dim, const Expr& index) {
  std::vector<std::optional<Expr>> indices(dim);
  indices.emplace_back(index);
  return select(op, tensor, indices, NegativeIndex::kFails);
}

// One element for each of the index's, as in torch.gather.
Selection select_elements(RuleCall& op, const Expr& tensor) {
  const size_t dim = op.dim(1, tensor.rank());
  const Expr index = op.tensor(2);
  require(index.rank() == tensor.rank());
  Shape strides = tensor.view().strides;
  strides[dim] = 0;
  return {tensor.restrided(index.sizes(), strides),
          {checked_index(op, index, tensor, dim, NegativeIndex::kFails)}};
}

Expr read(const Selection& selection) { return gather(selection.base, selection.indices); }

Expr index_select(RuleCall& op) {
  const Expr tensor = op.tensor(0);
  return read(select_slices(op, tensor, op.dim(1, tensor.rank()), op.tensor(2)));
}

Expr index_add(RuleCall& op) {
  const Expr tensor = op.destination();
  require(op.tensor(2).rank() == 1 && op.is_constant(4, 1));
  const Selection target = select_slices(op, tensor, op.dim(1, tensor.rank()), op.tensor(2));
  return scatter(kAdd, target.base, target.indices, op.tensor(3));
}

Expr index_put(RuleCall& op) {
  // On CUDA, eager sorts the indices, so that its sums are the same in every run.
  require(!(op.is_on_cuda() && op.flag(3) && is_floating(op.result_dtype())));
  const Selection target = select(op, op.destination(), op.tensors(1), NegativeIndex::kWraps);
  return scatter(op.flag(3) ? kAdd : kCopy, target.base, target.indices, op.tensor(2));
}

Expr scatter_elements(RuleCall& op, Primitive combine, const Selection& target) {
  const DType dtype = target.base.dtype();
  Expr values = op.is_tensor(3) ? op.tensor(3) : op.value(3, dtype).to(dtype);
  if (op.is_tensor(3)) {
    require(values.rank() == target.base.rank());
    values = values.restrided(target.base.sizes(), values.view().strides);
  }
  return scatter(combine, target.base, target.indices, values);
}

Rule scatter_with(Primitive combine) {
  return [combine](RuleCall& op) {
    return scatter_elements(op, combine, select_elements(op, op.destination()));
  };
}

Expr scatter_extreme(RuleCall& op) {
  const bool is_max = op.string(4) == "amax";
  require((is_max || op.string(4) == "amin") && is_floating(op.result_dtype()));
  Selection target = select_elements(op, op.destination());
  if (!op.flag(5)) {
    // The elements that get values forget their own first.
    const double infinity = std::numeric_limits<double>::infinity();
    const Expr identity = target.base.constant(is_max ? -infinity : infinity);
    View reset = target.base.view();
    reset.node = scatter(kCopy, target.base, target.indices, identity).view().node;
    target.base = {op.builder(), reset};
  }
  return scatter_elements(op, is_max ? kMax : kMin, target);
}

}  // namespace

RuleRows indexing_rules() {
  return {
      {"index.Tensor",
       [](RuleCall& op) {
         return read(select(op, op.tensor(0), op.tensors(1), NegativeIndex::kWraps));
       }},
      {"embedding",
       [](RuleCall& op) { return read(select_slices(op, op.tensor(0), 0, op.tensor(1))); }},
      {"index_select", index_select},
      {"gather", [](RuleCall& op) { return read(select_elements(op, op.tensor(0))); }},
      {"index_add", index_add},
      {"index_put", index_put},
      {"scatter.src scatter.value", scatter_with(kCopy)},
      {"scatter_add", scatter_with(kAdd)},
      {"scatter_reduce.two", scatter_extreme},
  };
}

}  // namespace framejit::ir
