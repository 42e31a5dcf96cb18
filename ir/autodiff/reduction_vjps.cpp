// Derivatives of reductions and of softmax.
#include "ir/autodiff/vjp.h"
#include "ir/layout.h"

namespace framejit::ir::autodiff {
namespace {

// A reduction's result with the rank of its input.
Value with_reduced_dims(const Value& reduced, const Shape& input_sizes, const DimSet& dims) {
  Shape sizes = input_sizes;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (dims[dim]) sizes[dim] = 1;
  }
  return reduced.reshape(sizes);
}

// Where the overload names its dimensions, if it does.
constexpr size_t kEverything = kAbsent;
constexpr size_t kNamed = 1;

VjpRule total(size_t dims_at, bool averages) {
  return [=](Vjp& vjp) {
    const Shape& sizes = vjp.tensor(0).sizes();
    const DimSet dims = vjp.dims(dims_at, sizes.size());
    const Value g = with_reduced_dims(vjp.gradient(), sizes, dims);
    vjp.give(0, (averages ? g.divided_by_count(reduced_count(sizes, dims)) : g).expand(sizes));
  };
}

void extreme(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const DimSet dims = vjp.dims(kNamed, x.rank());
  const Value is_extreme = compare("eq", x, with_reduced_dims(vjp.result(), x.sizes(), dims));
  const Value ties = is_extreme.to(DType::kInt64).sum(dims);
  vjp.give(0, with_reduced_dims(vjp.gradient(), x.sizes(), dims) / ties * is_extreme);
}

void log_sum_exp(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const DimSet dims = vjp.dims(kNamed, x.rank());
  const Value weights = pointwise("exp", {x - with_reduced_dims(vjp.result(), x.sizes(), dims)});
  vjp.give(0, with_reduced_dims(vjp.gradient(), x.sizes(), dims) * weights);
}

VjpRule softmax(std::string_view backward) {
  return [=](Vjp& vjp) {
    const Value y = vjp.result();
    vjp.give(0, call(backward, {vjp.gradient(), y, vjp.dim(1, y.rank()), y.dtype()},
                     y.contiguous_type(y.sizes())));
  };
}

// Ties share the gradient, and so do NaNs.
void overall_extreme(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const Value is_extreme =
      pointwise("logical_or", {compare("eq", x, vjp.result()), compare("ne", x, x)});
  vjp.give(0, zero_unless(is_extreme, vjp.gradient() / is_extreme.to(DType::kInt64).sum_to({})));
}

void located_extreme(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const DimSet dims = vjp.dims(kNamed, x.rank());
  const size_t dim = vjp.dim(kNamed, x.rank());
  const Value best = with_reduced_dims(vjp.result(1), x.sizes(), dims);
  Shape column(x.rank() - dim, 1);
  column[0] = x.size(dim);
  vjp.give(0, zero_unless(compare("eq", best, best.new_range(x.size(dim)).reshape(column)),
                          with_reduced_dims(vjp.gradient(), x.sizes(), dims)));
}

VjpRule spread(size_t dims_at, size_t correction_at, bool takes_root) {
  return [=](Vjp& vjp) {
    const Value x = vjp.tensor(0);
    const DimSet dims = vjp.dims(dims_at, x.rank());
    const Size count = reduced_count(x.sizes(), dims);
    // A size that varies is at least 2, so there is always a degree of freedom.
    const int64_t correction = vjp.is_constant(correction_at, 0) ? 0 : 1;
    require(!vjp.has(correction_at) || vjp.is_constant(correction_at, correction));
    require(count != 1 && !is_half(x.dtype()));
    // Given an empty list, eager reduces everything but differentiates as if it had not.
    require(!vjp.is_list(dims_at) || !vjp.items(dims_at).empty());
    Value g = vjp.gradient() * 2;
    if (takes_root) g = zero_if(compare("eq", vjp.result(), 0), vjp.gradient() / vjp.result());
    const Value deviation = x - x.sum(dims).divided_by_count(count);
    vjp.give(
        0, with_reduced_dims(g, x.sizes(), dims).divided_by_count(count - correction) * deviation);
  };
}

void vector_norm(Vjp& vjp) {
  const Value x = vjp.tensor(0);
  const DimSet dims = vjp.dims(2, x.rank());
  require(vjp.is_constant(1, 2) && reduced_count(x.sizes(), dims) != 1);
  const Value norm = with_reduced_dims(vjp.result(), x.sizes(), dims);
  vjp.give(0, with_reduced_dims(vjp.gradient(), x.sizes(), dims) *
                  zero_if(compare("eq", norm, 0), x / norm));
}

}  // namespace

VjpRows reduction_vjps() {
  return {
      {"sum", total(kEverything, false)},
      {"sum.dim_IntList", total(kNamed, false)},
      {"mean", total(kEverything, true)},
      {"mean.dim", total(kNamed, true)},
      {"amax amin", extreme},
      {"max min", overall_extreme},
      {"max.dim min.dim", located_extreme},
      {"var", spread(kEverything, 1, false)},
      {"std", spread(kEverything, 1, true)},
      {"var.dim var.correction", spread(kNamed, 2, false)},
      {"std.dim std.correction", spread(kNamed, 2, true)},
      {"linalg_vector_norm", vector_norm},
      {"logsumexp", log_sum_exp},
      {"softmax.int", softmax("_softmax_backward_data")},
      {"log_softmax.int", softmax("_log_softmax_backward_data")},
  };
}

}  // namespace framejit::ir::autodiff
