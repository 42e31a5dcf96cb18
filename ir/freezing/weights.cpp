#include "ir/freezing/weights.h"

#include <algorithm>
#include <numeric>

#include "ir/autodiff/arguments.h"
#include "ir/autodiff/calls.h"
#include "ir/convolution_layout.h"
#include "ir/freezing/constants.h"
#include "ir/layout.h"

namespace framejit::ir::freezing {
namespace {

using autodiff::Actual;
using autodiff::Arguments;
using autodiff::kNone;
using autodiff::Value;

// Positions of arguments.
enum LayerArgument : uint8_t { kImage, kWeight, kBias, kStride, kPadding, kDilation, kGroups };
enum NormArgument : uint8_t { kScale = 1, kShift, kMean, kVariance, kTraining, kEpsilon = 7 };

// The first dimension of its weight is the second of its result, if their ranks are equal.
bool is_layer(const Call& call) {
  const std::string name = call.name.substr(0, call.name.find('.'));
  return autodiff::is_plain_call(call) && call.writes.empty() &&
         (name == "aten::conv1d" || name == "aten::conv2d" || name == "aten::conv3d" ||
          name == "aten::linear");
}

// Only for large filters does oneDNN, with its cost for each call, outrun the routines.
bool gains_from_packing(const Arguments& convolution) {
  constexpr int64_t kLargeWeight = 1 << 19;
  const Shape sizes = convolution.tensor(kWeight).sizes();
  // It takes any bias to be contiguous.
  if (convolution.has(kBias) && convolution.tensor(kBias).type().strides != Shape{1}) return false;
  return convolution.is_constant(kGroups, 1) && sizes[2] * sizes[3] != 1 &&
         element_count(sizes).hint() >= kLargeWeight;
}

class Rewriter {
 public:
  Rewriter(const Graph& graph, const std::vector<bool>& is_weight, bool may_pack)
      : graph_(graph),
        values_(graph),
        is_constant_(find_constants(graph, values_, is_weight)),
        may_pack_(may_pack),
        writer_(graph.inputs, false),
        numbers_(values_.size()),
        users_(values_.size()),
        is_folded_(graph.nodes.size()) {
    std::iota(numbers_.begin(), numbers_.end(), 0);
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      for (const GraphValue operand : graph.nodes[index].operands) users_[operand].push_back(index);
    }
  }

  Graph run() && {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      writer_.set_source(graph_.nodes[index].source);
      if (!is_folded_[index] && !rewrite_layer(index)) copy(index);
    }
    Graph& result = writer_.graph();
    for (const GraphValue output : graph_.outputs) result.outputs.push_back(numbers_[output]);
    result.facts = graph_.facts;
    return std::move(result);
  }

 private:
  [[nodiscard]] std::vector<GraphValue> operands_of(const Graph::Node& node) const {
    std::vector<GraphValue> operands = node.operands;
    for (GraphValue& operand : operands) operand = numbers_[operand];
    return operands;
  }

  void copy(size_t index) {
    const Graph::Node& node = graph_.nodes[index];
    GraphValue value = values_.first_result(index);
    for (const Value& result : writer_.append({node.call, operands_of(node)}))
      numbers_[value++] = result.id();
  }

  // Whether that holds for each operand but the first argument.
  template <class Test>
  static bool all_weights(const Graph::Node& node, Test test) {
    return std::ranges::all_of(
        std::span(node.call.arguments).subspan(1), [&](const Argument& each) {
          const auto* operand = std::get_if<Operand>(&each.value);
          return operand == nullptr || test(node.operands[operand->position]);
        });
  }

  // The batch norm that alone uses a layer's result, if it can join the layer.
  [[nodiscard]] std::optional<size_t> find_norm(GraphValue result, const Value& weight) const {
    const TensorType& type = *values_[result].type;
    if (users_[result].size() != 1 || std::ranges::count(graph_.outputs, result) != 0 ||
        type.sizes.size() != weight.rank() || is_half(type.dtype) || !is_floating(type.dtype))
      return std::nullopt;
    const Graph::Node& norm = graph_.nodes[users_[result].front()];
    const auto is_at_hand = [&](GraphValue value) {
      return value < result && is_constant_[value] && values_[value].type->dtype == type.dtype &&
             values_[value].type->sizes.size() == 1;
    };
    if (norm.call.name != "aten::batch_norm" || !autodiff::is_plain_call(norm.call) ||
        CallArguments(norm.call).flag(kTraining) || norm.call.results.front().type != type ||
        !all_weights(norm, is_at_hand))
      return std::nullopt;
    return users_[result].front();
  }

  bool rewrite_layer(size_t index) {
    const Graph::Node& node = graph_.nodes[index];
    const GraphValue result = values_.first_result(index);
    if (!is_layer(node.call) || values_[result].type == nullptr || is_constant_[result] ||
        !all_weights(node, [&](GraphValue value) { return is_constant_[value]; }))
      return false;
    const Arguments layer(writer_, node.call, operands_of(node));
    Value weight = layer.tensor(kWeight);
    Actual bias = layer[kBias];
    const std::optional<size_t> norm = find_norm(result, weight);
    const bool packs = may_pack_ && node.call.name == "aten::conv2d" && gains_from_packing(layer) &&
                       can_take_packed_weight(layer.tensor(kImage).type(), layer.result_type());
    if (!norm && !packs) return false;
    if (norm) fold(graph_.nodes[*norm], layer, weight, bias);
    numbers_[result] =
        (packs ? call_packed(layer, weight, bias) : call_again(layer, weight, bias)).id();
    if (norm) {
      is_folded_[*norm] = true;
      numbers_[values_.first_result(*norm)] = numbers_[result];
    }
    return true;
  }

  void fold(const Graph::Node& node, const Arguments& layer, Value& weight, Actual& bias) {
    const Arguments norm(writer_, node.call, operands_of(node));
    Value scale = autodiff::pointwise("rsqrt", {norm.tensor(kVariance) + norm[kEpsilon]});
    if (norm.has(kScale)) scale = scale * norm[kScale];
    const Value mean = norm.tensor(kMean);
    const Value shift = (layer.has(kBias) ? layer.tensor(kBias) - mean : -mean) * scale;
    bias = norm.has(kShift) ? shift + norm[kShift] : shift;
    Shape column(weight.rank(), 1);
    column.front() = weight.size(0);
    weight = weight * scale.reshape(column);
  }

  Value call_again(const Arguments& layer, const Value& weight, const Actual& bias) {
    const Call& call = layer.recorded();
    const std::string name = call.name.substr(call.name.find("::") + 2);
    const Value result = autodiff::call(name, {layer[kImage], weight, bias}, layer.result_type());
    std::vector<Argument>& arguments = writer_.last_call().arguments;
    arguments.insert(arguments.end(), call.arguments.begin() + kStride, call.arguments.end());
    return result;
  }

  // Its type has no elements, since only oneDNN knows where they are.
  Value call_packed(const Arguments& layer, const Value& weight, const Actual& bias) {
    const auto pair = [&](size_t position) {
      const Shape given = layer.integers(position);
      return Shape{given.front(), given.back()};
    };
    const Value image = layer.tensor(kImage);
    const Value packed = autodiff::call("",
                                        {weight, pair(kPadding), pair(kStride), pair(kDilation),
                                         layer[kGroups], hints_of(image.sizes())},
                                        weight.contiguous_type({0}));
    writer_.last_call().name = "mkldnn::_reorder_convolution_weight";
    const Value result =
        autodiff::call("",
                       {image, packed, bias, pair(kPadding), pair(kStride), pair(kDilation),
                        layer[kGroups], Actual({std::string("none")}, writer_), Shape{}, kNone},
                       layer.result_type());
    writer_.last_call().name = kPackedConvolution;
    return result;
  }

  const Graph& graph_;
  GraphValues values_;
  std::vector<bool> is_constant_;
  bool may_pack_;
  autodiff::GraphWriter writer_;
  std::vector<GraphValue> numbers_;  // in the result, of each value so far
  std::vector<std::vector<size_t>> users_;
  std::vector<bool> is_folded_;  // by node
};

}  // namespace

Graph prepare_weights(const Graph& graph, const std::vector<bool>& is_weight, bool may_pack) {
  return Rewriter(graph, is_weight, may_pack).run();
}

}  // namespace framejit::ir::freezing
