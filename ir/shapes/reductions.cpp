#include <algorithm>

#include "ir/layout.h"
#include "ir/shapes/rules.h"

namespace framejit::ir::shapes {
namespace {

constexpr int64_t kMostCategories = 1 << 24;  // of `multinomial`

// All dimensions are reduced if none is named.
Shape reduce(const Shape& sizes, const std::vector<size_t>& dims, bool keeps_dims) {
  Shape kept;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (!dims.empty() && std::ranges::count(dims, dim) == 0) {
      kept.push_back(sizes[dim]);
    } else if (keeps_dims) {
      kept.emplace_back(1);
    }
  }
  return kept;
}

SizesRule reduced(size_t dims, size_t keepdim) {
  return [=](ShapeCall& call) {
    const Shape& sizes = call.tensor(0).sizes;
    return reduce(sizes, call.dims(dims, sizes.size()), call.flag(keepdim));
  };
}

Shape variance(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  // Eager warns if no degrees of freedom are left.
  if (call.has(2) && call.real(2) > 1) {
    cover_only_if(call.real(2) < INT32_MAX);
    const Size kept = element_count(reduced(1, 3)(call));
    call.require(element_count(sizes) > kept * static_cast<int64_t>(call.real(2)));
  }
  return reduced(1, 3)(call);
}

Shape kth_value(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  call.require(call.size(1) >= 1);
  call.require(call.size(1) <= size_at(sizes, call.integer(2)));
  return reduced(2, 3)(call);
}

Shape top_k(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const size_t dim = call.dim(2, sizes.size());
  call.require(call.size(1) <= size_at(sizes, dim));
  return with_size(sizes, dim, call.size(1));
}

Shape multinomial(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  call.require(size_at(sizes, -1) <= kMostCategories);
  if (!call.flag(2)) call.require(call.size(1) <= sizes.back());
  return with_size(sizes, sizes.size() - 1, call.size(1));
}

Shape histogram(ShapeCall& call) {
  call.ignore(0);
  return {call.size(1)};
}

Shape broadcast_pair(ShapeCall& call) {
  return broadcast(call, call.tensor(0).sizes, call.tensor(1).sizes);
}

Shape pair_along_dim(ShapeCall& call) {
  const Shape sizes = broadcast_pair(call);
  return without_dim(sizes, call.dim(2, sizes.size()));
}

Shape pairwise_distance(ShapeCall& call) {
  const Shape sizes = broadcast_pair(call);
  return reduce(sizes, {wrap_dim(-1, sizes.size())}, call.flag(4));
}

Shape distance(ShapeCall& call) { return reduce(broadcast_pair(call), {}, false); }

}  // namespace

RuleRows reduction_rules() {
  return {
      {"all any max mean median min nanmedian norm.Scalar norm.ScalarOpt_dtype prod std std_mean "
       "sum trace var var_mean",
       dense(reduced(kAbsent, kAbsent))},
      {"all.dim all.dims amax amin aminmax any.dim any.dims argmax argmin count_nonzero "
       "count_nonzero.dim_IntList max.dim mean.dim min.dim nansum prod.dim_int sum.dim_IntList",
       dense(reduced(1, 2))},
      {"frobenius_norm.dim logsumexp median.dim mode nanmean nanmedian.dim special_logsumexp",
       laid_out(reduced(1, 2))},
      {"linalg_norm linalg_vector_norm norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype",
       laid_out(reduced(2, 3))},
      {"std.dim std_mean.dim var.dim var_mean.dim", dense(reduced(1, 3))},
      {"std.correction std_mean.correction var.correction var_mean.correction", dense(variance)},
      {"kthvalue", dense(kth_value)},
      {"histc", dense(histogram)},
      {"topk", dense(top_k)},
      {"multinomial", laid_out(multinomial)},
      {"cosine_similarity linalg_vecdot", laid_out(pair_along_dim, {0, 1})},
      {"pairwise_distance", laid_out(pairwise_distance, {0, 1})},
      {"dist", dense(distance)},
      {"_log_softmax _safe_softmax _softmax cumprod cumsum log_softmax.int softmax.int "
       "special_log_softmax "
       "special_softmax",
       dense(sizes_of_self)},
      {"argsort argsort.stable cummax cummin logcumsumexp msort sort sort.stable",
       laid_out(sizes_of_self)},
  };
}

}  // namespace framejit::ir::shapes
