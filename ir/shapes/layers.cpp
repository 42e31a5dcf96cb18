#include "ir/layout.h"
#include "ir/shapes/rules.h"
#include "ir/shapes/strides.h"

namespace framejit::ir::shapes {
namespace {

Shape normalized_rows(ShapeCall& call, std::initializer_list<size_t> parameters) {
  const Shape& sizes = call.tensor(0).sizes;
  const Shape row = call.sizes(1);
  call.require_equal(last_dims(sizes, row.size()), row);
  for (const size_t position : parameters) {
    if (call.has(position)) call.require_equal(call.tensor(position).sizes, row);
  }
  return sizes;
}

Shape layer_norm(ShapeCall& call) { return normalized_rows(call, {2, 3}); }
Shape rms_norm(ShapeCall& call) { return normalized_rows(call, {2}); }

Shape normalized_channels(ShapeCall& call, std::initializer_list<size_t> parameters) {
  const Shape& sizes = call.tensor(0).sizes;
  for (const size_t position : parameters) {
    if (call.has(position))
      call.require_equal(call.tensor(position).sizes, Shape{size_at(sizes, 1)});
  }
  return sizes;
}

Shape instance_norm(ShapeCall& call) { return normalized_channels(call, {1, 2, 3, 4}); }

Shape batch_norm(ShapeCall& call) {
  // cuDNN takes batches only up to some size, and lays other tensors out differently.
  const TensorType& input = call.tensor(0);
  cover_only_if(input.device.kind == DeviceKind::kCpu ||
                decide_contiguous(call, input, MemoryFormat::kContiguous) ||
                decide_contiguous(call, input, MemoryFormat::kChannelsLast));
  return instance_norm(call);
}

Shape group_norm(ShapeCall& call) {
  const Size groups = call.size(1);
  call.require(groups > 0);
  call.require(equal(floor_mod(size_at(call.tensor(0).sizes, 1), groups), 0));
  return normalized_channels(call, {2, 3});
}

Shape prelu(ShapeCall& call) {
  const Shape& sizes = call.tensor(0).sizes;
  const Size count = element_count(call.tensor(1).sizes);
  if (count != 1) call.require_equal(count, size_at(sizes, 1));
  return sizes;
}

// The sizes before the last two, with as many heads as the queries have.
Shape attention_batch(ShapeCall& call, const Shape& query, const Shape& shared) {
  Shape batch = without_last_dims(shared, 2);
  if (!call.flag(7)) return batch;
  const Size& heads = size_at(query, -3);
  call.require(equal(floor_mod(heads, size_at(batch, -1)), 0));
  call.decide(equal(heads, batch.back()));
  batch.back() = heads;
  return batch;
}

// Each back end has a layout of its own.
void pin_attention_backend(ShapeCall& call) {
  const TensorType& query = call.tensor(0);
  const TensorType& key = call.tensor(1);
  const TensorType& value = call.tensor(2);
  call.decide(equal(query.sizes.back(), value.sizes.back()));
  if (call.flag(7)) call.decide(equal(size_at(key.sizes, -3), size_at(value.sizes, -3)));
  for (const TensorType* operand : call.all_tensors()) {
    if (!operand->strides.empty()) call.decide(equal(operand->strides.back(), 1));
  }
  if (query.device.kind == DeviceKind::kCpu) return;
  call.specialize(query.sizes.back());
  call.specialize(value.sizes.back());
  if (call.flag(5)) call.decide(equal(size_at(query.sizes, -2), size_at(key.sizes, -2)));
}

Shape attention(ShapeCall& call) {
  const Shape& query = call.tensor(0).sizes;
  const Shape& key = call.tensor(1).sizes;
  const Shape& value = call.tensor(2).sizes;
  call.require_equal(size_at(query, -1), size_at(key, -1));
  const Size keys = call.require_equal(size_at(key, -2), size_at(value, -2));
  const Shape batch =
      broadcast(call, without_last_dims(query, 2), attention_batch(call, query, key));
  if (call.has(3))
    require_expands(call, call.tensor(3).sizes, joined(batch, {size_at(query, -2), keys}));
  pin_attention_backend(call);
  return joined(broadcast(call, batch, attention_batch(call, query, value)),
                {size_at(query, -2), value.back()});
}

Tensors hidden_states(ShapeCall& call) {
  return call.is_list(1) ? call.tensors(1) : Tensors{&call.tensor(1)};
}

// The weights stay pinned, and so must all that has to fit them.
Tensors fit_states(ShapeCall& call, size_t input_batch_dim, size_t state_batch_dim) {
  const TensorType& input = call.tensor(0);
  call.specialize(size_at(input.sizes, -1));
  Tensors states = hidden_states(call);
  for (const TensorType* state : states) {
    call.require_equal(size_at(state->sizes, state_batch_dim),
                       size_at(input.sizes, input_batch_dim));
    for (const Size& size : without_dim(state->sizes, state_batch_dim)) call.specialize(size);
  }
  return states;
}

void add_states(ShapeCall& call, const Tensors& states) {
  Tensors operands = states;
  operands.push_back(&call.tensor(0));
  for (const TensorType* state : states) add_laid_out(call, state->sizes, operands);
}

void recurrent_cell(ShapeCall& call) { add_states(call, fit_states(call, 0, 0)); }

void recurrent_layers(ShapeCall& call) {
  const TensorType& input = call.tensor(0);
  const Tensors states = fit_states(call, call.flag(8) ? 0 : 1, 1);
  const Size features = states.front()->sizes.back() * (call.flag(7) ? 2 : 1);
  add_laid_out(call, with_size(input.sizes, 2, features), {&input});
  add_states(call, states);
}

// The fast path of nn.TransformerEncoderLayer.
Shape encoder_layer(ShapeCall& call) {
  constexpr size_t kMask = 18;
  const Shape& sizes = call.tensor(0).sizes;
  cover_only_if(sizes.size() == 3 && !call.has(kMask));
  call.specialize(sizes.back());
  return sizes;
}

}  // namespace

RuleRows layer_rules() {
  return {
      {"layer_norm", dense(layer_norm)},
      {"rms_norm", laid_out(rms_norm, {0, 2})},
      {"batch_norm", laid_out(batch_norm)},
      {"instance_norm", laid_out(instance_norm)},
      {"group_norm", laid_out(group_norm)},
      {"prelu", laid_out(prelu, {0, 1})},
      {"feature_alpha_dropout feature_dropout", laid_out(sizes_of_self)},
      {"scaled_dot_product_attention", laid_out(attention)},
      {"gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell", recurrent_cell},
      {"gru.input lstm.input rnn_relu.input rnn_tanh.input", recurrent_layers},
      {"_transformer_encoder_layer_fwd", laid_out(encoder_layer)},
  };
}

}  // namespace framejit::ir::shapes
