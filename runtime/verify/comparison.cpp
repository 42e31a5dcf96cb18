#include "runtime/verify/comparison.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <iomanip>
#include <limits>
#include <sstream>

#include "ir/layout.h"

namespace framejit::runtime {
namespace {

constexpr int kDigitsShown = 9;

// Half types need fewer, since an operator computes in float32 and rounds once.
double jitters_allowed(at::ScalarType dtype) {
  return ir::is_half(static_cast<ir::DType>(dtype)) ? 4 : 64;
}

double tolerance_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kBFloat16:
      return 3e-2;
    case at::kHalf:
      return 4e-3;
    case at::kFloat:
      return 1e-4;
    default:
      return 1e-9;
  }
}

double last_bit_of(at::ScalarType dtype) {
  if (dtype == at::kBFloat16) return std::numeric_limits<at::BFloat16>::epsilon();
  if (dtype == at::kHalf) return std::numeric_limits<at::Half>::epsilon();
  return dtype == at::kFloat ? std::numeric_limits<float>::epsilon()
                             : std::numeric_limits<double>::epsilon();
}

bool is_comparable(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_meta() &&
         ir::is_known(static_cast<ir::DType>(tensor.scalar_type()));
}

// A median, so that neither a mask's huge values nor a ReLU's zeros set the scale.
double typical_magnitude(const at::Tensor& tensor) {
  const at::Tensor sizes = tensor.detach().to(at::kDouble).abs().nan_to_num(0, 0, 0);
  const at::Tensor nonzero = sizes.masked_select(sizes.gt(0));
  return nonzero.numel() == 0 ? 0 : nonzero.median().item<double>();
}

at::Tensor differing_elements(const at::Tensor& compiled, const at::Tensor& eager,
                              std::span<const at::Tensor> operands, const c10::IValue& jittered) {
  if (!eager.is_floating_point()) return compiled.ne(eager);
  double scale = typical_magnitude(eager);
  for (const at::Tensor& operand : operands) {
    if (is_comparable(operand) && operand.is_floating_point() && operand.numel() > eager.numel())
      scale = std::max(scale, typical_magnitude(operand));
  }
  const double tolerance = tolerance_of(eager.scalar_type());
  const at::Tensor expected = eager.to(at::kDouble);
  double noise = 0;
  if (jittered.isTensor())
    noise = jittered.toTensor().sub(expected).abs().nan_to_num(0, 0, 0).mean().item<double>();
  return compiled.to(at::kDouble)
      .isclose(expected, tolerance,
               (tolerance * scale) + (jitters_allowed(eager.scalar_type()) * noise),
               /*equal_nan=*/true)
      .logical_not();
}

// A float's own precision is unknown, so it counts as float32.
at::Tensor as_tensor(const c10::IValue& value) {
  if (value.isTensor())
    return value.toTensor().defined() ? value.toTensor().detach() : at::Tensor();
  if (!value.isDouble() && !value.isInt() && !value.isBool()) return {};
  return at::scalar_tensor(value.toScalar(), value.isDouble() ? at::kFloat : at::kLong);
}

}  // namespace

std::optional<std::string> find_difference(const c10::IValue& compiled, const c10::IValue& eager,
                                           std::span<const at::Tensor> operands,
                                           const c10::IValue& jittered) {
  const at::Tensor ours = as_tensor(compiled);
  const at::Tensor theirs = as_tensor(eager);
  if (!is_comparable(ours) || !is_comparable(theirs)) return std::nullopt;
  std::ostringstream text;
  if (ours.sizes() != theirs.sizes()) {
    text << "its sizes are " << ours.sizes() << ", and eager's " << theirs.sizes();
    return text.str();
  }
  if (ours.equal(theirs)) return std::nullopt;
  const at::Tensor places = differing_elements(ours, theirs, operands, jittered).nonzero().cpu();
  if (places.size(0) == 0) return std::nullopt;
  const at::Tensor first = places[0].contiguous();
  const c10::IntArrayRef place(first.const_data_ptr<int64_t>(), first.numel());
  const auto element = [&](at::Tensor tensor) {
    for (const int64_t index : place) tensor = tensor[index];
    return tensor.item();
  };
  text << std::setprecision(kDigitsShown) << places.size(0) << " of " << ours.numel()
       << " elements differ; at " << place << " the kernel gives " << element(ours) << " and eager "
       << element(theirs);
  return text.str();
}

at::Tensor jitter(const at::Tensor& tensor) {
  if (!is_comparable(tensor) || !tensor.is_floating_point()) return tensor;
  const at::Tensor positions = at::arange(tensor.numel(), tensor.options().dtype(at::kDouble));
  const at::Tensor factors =
      positions.add(1).square().sin().mul(last_bit_of(tensor.scalar_type())).add(1);
  return tensor.to(at::kDouble).mul(factors.view(tensor.sizes())).to(tensor.scalar_type());
}

}  // namespace framejit::runtime
