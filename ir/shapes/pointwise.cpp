#include "ir/shapes/rules.h"
#include "ir/shapes/strides.h"

namespace framejit::ir::shapes {
namespace {

Shape broadcast_all(Decisions& decisions, const Tensors& operands) {
  Shape sizes;
  for (const TensorType* operand : operands) sizes = broadcast(decisions, sizes, operand->sizes);
  return sizes;
}

void pointwise(ShapeCall& call) {
  const Tensors operands = call.all_tensors();
  const Shape sizes = broadcast_all(call, operands);
  while (call.needs_results()) add_elementwise(call, sizes, operands);
}

void like_self(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  add_elementwise(call, self.sizes, {&self});
}

// Returns the tensor itself only if it suggests the memory format that is asked for.
void convert(ShapeCall& call) {
  const size_t format = call.argument_count() - 1;
  if (call.has(format) &&
      static_cast<MemoryFormat>(call.integer(format)) != MemoryFormat::kPreserve) {
    decide_channels_last(call, call.tensor(0));
  }
  like_self(call);
}

Rule ignoring(size_t position, Rule rule) {
  return [position, rule = std::move(rule)](ShapeCall& call) {
    call.ignore(position);
    rule(call);
  };
}

void contiguous(ShapeCall& call) {
  const TensorType& self = call.tensor(0);
  const auto format = static_cast<MemoryFormat>(call.integer(1));
  cover_only_if(decide_contiguous(call, self, format) == call.returns_operand());
  add_dense(call, self.sizes);
}

// A tensor outside the lists has no dimensions, or holds one number for each item.
void for_each(ShapeCall& call) {
  std::vector<Tensors> groups(call.tensors(0).size());
  for (size_t position = 0; position < call.argument_count(); ++position) {
    if (!call.is_list(position)) continue;
    const Tensors list = call.tensors(position);
    cover_only_if(list.size() == groups.size());
    for (size_t index = 0; index < list.size(); ++index) groups[index].push_back(list[index]);
  }
  const bool is_in_place = !call.needs_results();
  for (const Tensors& group : groups) {
    const Shape sizes = broadcast_all(call, group);
    if (is_in_place) {
      call.require_equal(group.front()->sizes, sizes);
    } else {
      add_elementwise(call, sizes, group);
    }
  }
}

void for_each_reduction(ShapeCall& call) {
  call.ignore(0);
  while (call.needs_results()) add_dense(call, {});
}

}  // namespace

RuleRows pointwise_rules() {
  return {
      {"abs.* absolute.* add.* addcdiv.* addcmul.* ceil.* clamp.* clamp_max.* clamp_min.* clip.* "
       "copysign.* div.* divide.* fix.* float_power.* floor.* floor_divide.* fmax.* fmin.* fmod.* "
       "frac.* frexp.* gcd.* heaviside.* lcm.* ldexp.* lerp.* max.other maximum.* min.other "
       "minimum.* mul.* multiply.* nan_to_num.* neg.* negative.* nextafter.* pow.* reciprocal.* "
       "remainder.* round.* rsub.* sgn.* sign.* square.* sub.* subtract.* true_divide.* trunc.*",
       pointwise},
      {"eq.* ge.* greater.* greater_equal.* gt.* isclose isfinite isinf isnan isneginf.* "
       "isposinf.* isreal le.* less.* less_equal.* lt.* ne.* not_equal.* signbit.*",
       pointwise},
      {"__and__.* __lshift__.* __or__.* __rshift__.* __xor__.* "
       "bitwise_and.* bitwise_left_shift.* bitwise_not.* "
       "bitwise_or.* bitwise_right_shift.* bitwise_xor.* logical_and.* logical_not.* logical_or.* "
       "logical_xor.*",
       pointwise},
      {"acos.* acosh.* angle.* arccos.* arccosh.* arcsin.* arcsinh.* arctan.* arctan2.* arctanh.* "
       "asin.* asinh.* atan.* atan2.* atanh.* complex.* cos.* cosh.* deg2rad.* digamma.* erf.* "
       "erfc.* erfinv.* exp.* exp2.* expm1.* hypot.* i0.* igamma.* igammac.* lgamma.* log.* "
       "log10.* log1p.* log2.* logaddexp.* logaddexp2.* logit.* polar.* polygamma.* rad2deg.* "
       "rsqrt.* sin.* sinc.* sinh.* sqrt.* tan.* tanh.* xlogy.*",
       pointwise},
      {"special_digamma.* special_entr.* special_erf.* special_erfc.* special_erfcx.* "
       "special_erfinv.* special_exp2.* special_expit.* special_expm1.* special_gammaln.* "
       "special_i0.* special_i0e.* special_i1.* special_i1e.* special_log1p.* special_log_ndtr.* "
       "special_logit.* special_ndtr.* special_ndtri.* special_sinc.* special_xlog1py.* "
       "special_xlogy.* special_zeta.*",
       pointwise},
      {"celu elu.* gelu.* hardshrink.* hardsigmoid.* hardswish.* hardtanh.* leaky_relu.* "
       "log_sigmoid mish.* relu relu6 rrelu selu sigmoid.* silu.* softplus.* softshrink.* "
       "threshold.*",
       pointwise},
      {"copy fill.* masked_fill.* where.self where.Scalar where.ScalarOther where.ScalarSelf zero",
       pointwise},
      {"_standard_gamma alpha_dropout bernoulli.* binomial cauchy dropout exponential geometric "
       "log_normal native_dropout normal normal.Tensor_Tensor normal.Tensor_float "
       "normal.float_Tensor poisson random.* uniform",
       pointwise},
      {"_to_copy clone conj conj_physical empty_like full_like ones_like positive rand_like "
       "randint_like randint_like.low_dtype randn_like real resolve_conj resolve_neg zeros_like",
       like_self},
      {"to.device to.dtype to.dtype_layout", convert},
      {"to.other", ignoring(1, convert)},
      {"type_as", ignoring(1, like_self)},
      {"contiguous", contiguous},
      {"_foreach_abs _foreach_add.* _foreach_addcdiv.* _foreach_addcmul.* _foreach_clamp_max.* "
       "_foreach_clamp_min.* _foreach_copy _foreach_div.* _foreach_exp _foreach_lerp.* "
       "_foreach_log _foreach_maximum.* _foreach_minimum.* _foreach_mul.* _foreach_neg "
       "_foreach_pow.* _foreach_reciprocal _foreach_rsqrt _foreach_sigmoid _foreach_sign "
       "_foreach_sqrt _foreach_sub.* _foreach_tanh _foreach_zero",
       for_each},
      {"_foreach_max _foreach_norm.Scalar", for_each_reduction},
  };
}

}  // namespace framejit::ir::shapes
