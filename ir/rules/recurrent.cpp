// Recurrent layers over short sequences, unrolled.
#include <algorithm>

#include "ir/layout.h"
#include "ir/rules/products.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

// Each step adds to the time that planning takes, and only a small one gains much.
constexpr int64_t kMostSteps = 512;
constexpr int64_t kLargestStep = 1 << 21;  // multiply-adds

// Gives the next state, from the input's and the state's shares of the gates.
using Cell = Expr (*)(const Expr& of_input, const Expr& of_state, const Expr& state);

Expr tanh_cell(const Expr& of_input, const Expr& of_state, const Expr& /*state*/) {
  return apply(Primitive::kTanh, {of_input + of_state});
}

Expr relu_cell(const Expr& of_input, const Expr& of_state, const Expr& /*state*/) {
  return maximum(of_input + of_state, 0);
}

Expr gru_cell(const Expr& of_input, const Expr& of_state, const Expr& state) {
  const Size& width = state.size(1);
  const auto gate = [&](const Expr& gates, int64_t index) {
    return gates.narrow(1, index * width, width);
  };
  const Expr reset = sigmoid(gate(of_input, 0) + gate(of_state, 0));
  const Expr update = sigmoid(gate(of_input, 1) + gate(of_state, 1));
  const Expr fresh = apply(Primitive::kTanh, {gate(of_input, 2) + (gate(of_state, 2) * reset)});
  return ((state - fresh) * update) + fresh;
}

Expr item(const Expr& items, int64_t index) {
  return items.narrow(0, index, 1).reshape({items.size(1), items.size(2)});
}

// The state after each step, in the order of the steps. The parameters are the weights for the
// input and the state, and then any biases.
std::vector<Expr> run_layer(Cell cell, const Expr& inputs, Expr state,
                            std::span<const std::optional<Expr>> parameters, bool is_reversed) {
  const auto bias = [&](size_t index) {
    return index < parameters.size() ? parameters[index] : std::nullopt;
  };
  const Expr of_inputs = matmul(inputs, parameters[0].value().transpose(0, 1), bias(2));
  const Expr weights = parameters[1].value().transpose(0, 1);
  require((state.size(0) * element_count(weights.sizes())).hint() <= kLargestStep);
  const Expr packed = laid_out(weights, contiguous_strides(weights.sizes()));
  const int64_t length = inputs.size(0).hint();
  std::vector<Expr> states;
  for (int64_t step = 0; step < length; ++step) {
    state = cell(item(of_inputs, is_reversed ? length - 1 - step : step),
                 matmul(state, packed, bias(3)), state);
    states.push_back(state.unsqueeze(0));
  }
  return states;
}

// Arguments: inputs, first states, parameters, has biases, layers, dropout, train, bidirectional,
// batch first.
Rule recurrent(Cell cell) {
  return [cell](RuleCall& op) -> RuleResults {
    const bool is_batch_first = op.flag(8);
    Expr x = is_batch_first ? op.tensor(0).transpose(0, 1) : op.tensor(0);
    const Expr first_states = op.tensor(1);
    require(suits_routines(x) && x.size(0).is_constant() && first_states.size(0).is_constant());
    require(x.size(0).hint() * first_states.size(0).hint() <= kMostSteps);
    const std::vector<std::optional<Expr>> parameters = op.tensors(2);
    const size_t each = op.flag(3) ? 4 : 2;
    std::vector<Expr> last_states;
    for (int64_t layer = 0; layer < op.integer(4); ++layer) {
      std::vector<Expr> directions;
      for (const bool is_reversed : {false, true}) {
        if (is_reversed && !op.flag(7)) break;
        const size_t index = last_states.size();
        std::vector<Expr> states =
            run_layer(cell, x, item(first_states, static_cast<int64_t>(index)),
                      std::span(parameters).subspan(index * each, each), is_reversed);
        last_states.push_back(states.back());
        if (is_reversed) std::ranges::reverse(states);
        directions.push_back(concat(states, 0));
      }
      x = concat(directions, 2);
    }
    return {is_batch_first ? x.transpose(0, 1) : x, concat(last_states, 0)};
  };
}

}  // namespace

RuleRows recurrent_rules() {
  return {
      {"rnn_tanh.input", recurrent(tanh_cell)},
      {"rnn_relu.input", recurrent(relu_cell)},
      {"gru.input", recurrent(gru_cell)},
  };
}

}  // namespace framejit::ir
