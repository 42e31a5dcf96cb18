#include "tracer/operator_traits.h"

#include <string>

namespace framejit::tracer {
namespace {

// `names` starts and ends with a space.
bool is_among(std::string_view name, std::string_view names) {
  return names.find(" " + std::string(name) + " ") != std::string_view::npos;
}

}  // namespace

bool is_total(std::string_view name) {
  return is_among(
      name,
      // Views and copies.
      " alias as_strided broadcast_to broadcast_tensors cat chunk clone concat contiguous copy "
      "detach"
      " diagonal expand expand_as flatten flip mT movedim numpy_T pad permute repeat reshape"
      " reshape_as roll select slice split split_with_sizes squeeze stack swapaxes t tile to "
      "_to_copy"
      " transpose tril triu type_as unbind unflatten unfold unsqueeze view view_as"
      // Factories.
      " arange empty empty_like eye fill full full_like linspace new_empty new_full new_ones "
      "new_zeros"
      " ones ones_like rand rand_like randint randn randn_like scalar_tensor zero zeros zeros_like"
      // Pointwise, but not tagged so.
      " __and__ __iand__ __ior__ __ixor__ __lshift__ __or__ __rshift__ __xor__ dropout elu gelu glu"
      " hardsigmoid hardswish hardtanh leaky_relu masked_fill mish relu relu6 rsub silu softplus"
      " square where"
      // Reductions and normalisations.
      " all amax amin any argmax argmin argsort batch_norm cumsum group_norm instance_norm "
      "layer_norm"
      " linalg_vector_norm log_softmax logsumexp max mean min norm prod rms_norm softmax sort std "
      "sum"
      " topk var var_mean _weight_norm"
      // Products, convolutions and pooling.
      " adaptive_avg_pool2d addmm avg_pool2d baddbmm bmm conv1d conv2d conv3d conv_transpose2d "
      "einsum"
      " linear matmul max_pool2d mm outer scaled_dot_product_attention ");
}

bool divides(std::string_view name) {
  return is_among(name, " div divide floor_divide fmod remainder ");
}

bool is_product(std::string_view name) {
  return is_among(name, " addmm baddbmm bmm dot linear matmul mm mv ");
}

bool only_indexes(std::string_view name) {
  return is_among(
      name,
      " cross_entropy_loss embedding floor_divide gather index_put index_select nll_loss"
      " nll_loss_nd scatter scatter_add take_along_dim ");
}

bool has_untagged_dynamic_shape(std::string_view name) {
  return name.find("unique") != std::string_view::npos ||
         name.find("ctc_loss") != std::string_view::npos ||
         is_among(name,
                  " argwhere bincount _embedding_bag _embedding_bag_forward_only linalg_lstsq"
                  " nonzero_numpy _pack_padded_sequence _pad_packed_sequence ");
}

bool takes_varying_numbers(std::string_view name) {
  return is_among(name,
                  " add clamp div eq fill floor_divide full full_like ge gt layer_norm le lt"
                  " index_fill masked_fill mul ne new_full rsub scatter sub where ");
}

bool accepts_any_finite_number(std::string_view name) {
  return is_among(name,
                  " add addcdiv addcmul clamp clamp_max clamp_min div fill lerp mul rsub sub ");
}

bool names_dimension(std::string_view name, std::string_view parameter) {
  return parameter.find("dim") != std::string_view::npos || parameter.starts_with("ax") ||
         name.starts_with("move");
}

bool shows_autocast_in_result(std::string_view name) {
  return (is_total(name) || only_indexes(name)) && name != "einsum";
}

bool reaches_no_autocast(std::string_view name) {
  return is_among(name, " batch_norm group_norm layer_norm to type_as where ");
}

bool has_hidden_effects(std::string_view name) {
  return name.find("fake_quant") != std::string_view::npos ||
         is_among(
             name,
             " _backward pin_memory record_stream requires_grad retain_grad set_data _make_dual ");
}

}  // namespace framejit::tracer
