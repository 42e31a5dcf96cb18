// Reductions.
#include <algorithm>
#include <limits>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

using enum Primitive;

// Where an overload names its dimensions. Those that reduce everything have no such argument.
constexpr size_t kEverything = kAbsent;
constexpr size_t kNamed = 1;

// Eager converts to the result's dtype first.
Rule accumulate(Primitive combine, size_t dims) {
  return [=](RuleCall& op) {
    const Expr x = op.value(0, op.result_dtype());
    require(combine == kAdd || !is_half(op.result_dtype()));  // eager rounds each partial product
    return reduce(combine, x, op.dims(dims, x.rank()));
  };
}

Rule average(size_t dims) {
  return [=](RuleCall& op) {
    const Expr x = op.value(0, widened(op.result_dtype()));
    return mean(x, op.dims(dims, x.rank()));
  };
}

Rule extreme(Primitive combine) {
  return [=](RuleCall& op) {
    const Expr x = op.tensor(0).widened();
    return reduce(combine, x, op.dims(kNamed, x.rank()));
  };
}

Rule truth(Primitive combine) {
  return [=](RuleCall& op) {
    const Expr x = op.tensor(0).to(DType::kBool);
    require(!op.has(kNamed) || !op.integers(kNamed).empty());  // here, no dimensions means none
    return reduce(combine, x, op.dims(kNamed, x.rank()));
  };
}

// The extreme, and the first position in logical order that holds it or a NaN.
RuleResults locate(RuleCall& op, Primitive combine) {
  const Expr x = op.tensor(0).widened();
  const DimSet dims = op.dims(kNamed, x.rank());
  Shape steps(x.rank(), 0);
  Size count = 1;
  for (size_t dim = x.rank(); dim-- > 0;) {
    if (!dims[dim]) continue;
    steps[dim] = count;
    count *= x.size(dim);
  }
  const Expr best = reduce(combine, x, dims);
  const Expr is_best = is_floating(x.dtype()) ? equal(x, best) | is_nan(x) : equal(x, best);
  const Expr position = op.builder().iota(x.sizes(), steps);
  const Expr nowhere = position.number(count);
  return {best, reduce(kMin, where(is_best, position, nowhere), dims)};
}

// The variance, then the mean.
RuleResults moments(RuleCall& op, size_t dims_at, size_t correction_at) {
  // On the CPU eager accumulates in double, where squares of floats neither overflow nor vanish.
  const Expr x = op.is_on_cuda() ? op.tensor(0).widened() : op.tensor(0).to(DType::kFloat64);
  const DimSet dims = op.dims(dims_at, x.rank());
  const double correction = op.has(correction_at) ? op.real(correction_at) : 1;
  const Size count = reduced_count(x.sizes(), dims);
  require(static_cast<double>(count.hint()) > correction);  // otherwise eager warns
  require(correction < 1 || op.premises().rely_on(count > static_cast<int64_t>(correction)));
  const Expr freedom = count.is_constant()
                           ? x.constant(static_cast<double>(count.hint()) - correction)
                           : x.number(count) - correction;
  const Expr centre = mean(x, dims);
  const Expr deviation = x - centre;
  return {sum(deviation * deviation, dims) / freedom, centre};
}

Rule spread(size_t dims_at, size_t correction_at, bool takes_root) {
  return [=](RuleCall& op) {
    const Expr variance = moments(op, dims_at, correction_at).values[0];
    return takes_root ? sqrt(variance) : variance;
  };
}

Expr log_sum_exp(RuleCall& op) {
  require(!is_half(op.result_dtype()));
  const Expr x = op.value(0, op.result_dtype());
  const DimSet dims = op.dims(kNamed, x.rank());
  const Expr peak = reduce(kMax, x, dims);
  const Expr is_infinite = equal(abs(peak), std::numeric_limits<double>::infinity());
  const Expr shift = where(is_infinite, x.constant(0), peak);
  return log(sum(exp(x - shift), dims)) + shift;
}

Expr vector_norm(RuleCall& op) {
  const Expr x = op.value(0, op.result_dtype());
  const DimSet dims = op.dims(2, x.rank());
  require(reduced_count(x.sizes(), dims) != 1);
  if (op.is_constant(1, 1)) return sum(abs(x), dims);
  require(op.is_constant(1, 2));
  return sqrt(sum(x * x, dims));
}

}  // namespace

DimSet only_dim(size_t dim, size_t rank) {
  DimSet dims(rank, false);
  dims[dim] = true;
  return dims;
}

Expr mean(const Expr& input, const DimSet& dims) {
  require(is_floating(input.dtype()));
  const Expr total = sum(input, dims);
  return total / total.number(reduced_count(input.sizes(), dims));
}

RuleRows reduction_rules() {
  return {
      {"sum", accumulate(kAdd, kEverything)},
      {"sum.dim_IntList", accumulate(kAdd, kNamed)},
      {"prod", accumulate(kMul, kEverything)},
      {"prod.dim_int", accumulate(kMul, kNamed)},
      {"mean", average(kEverything)},
      {"mean.dim", average(kNamed)},
      {"amax max", extreme(kMax)},
      {"amin min", extreme(kMin)},
      {"any any.dim any.dims", truth(kMax)},
      {"all all.dim all.dims", truth(kMin)},
      {"max.dim", [](RuleCall& op) { return locate(op, kMax); }},
      {"min.dim", [](RuleCall& op) { return locate(op, kMin); }},
      {"argmax", [](RuleCall& op) { return locate(op, kMax).values[1]; }},
      {"argmin", [](RuleCall& op) { return locate(op, kMin).values[1]; }},
      {"var", spread(kEverything, 1, false)},
      {"std", spread(kEverything, 1, true)},
      {"var.dim var.correction", spread(kNamed, 2, false)},
      {"std.dim std.correction", spread(kNamed, 2, true)},
      {"var_mean.dim var_mean.correction", [](RuleCall& op) { return moments(op, kNamed, 2); }},
      {"logsumexp", log_sum_exp},
      {"linalg_vector_norm", vector_norm},
  };
}

}  // namespace framejit::ir
