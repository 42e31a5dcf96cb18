#include "ir/convolution_layout.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "ir/graph_values.h"
#include "ir/layout.h"
#include "ir/operator_table.h"

namespace framejit::ir {
namespace {

// Operators that work as well in either layout. Each stands for its overloads and its in-place
// form.
constexpr auto kIndifferent = std::to_array<std::string_view>({"adaptive_avg_pool2d",
                                                               "add",
                                                               "avg_pool2d",
                                                               "batch_norm",
                                                               "cat",
                                                               "clamp",
                                                               "div",
                                                               "elu",
                                                               "gelu",
                                                               "hardsigmoid",
                                                               "hardswish",
                                                               "hardtanh",
                                                               "leaky_relu",
                                                               "max_pool2d",
                                                               "mean",
                                                               "mish",
                                                               "mul",
                                                               "relu",
                                                               "relu6",
                                                               "sigmoid",
                                                               "silu",
                                                               "sub",
                                                               "tanh"});

bool is_overload(const Call& call, std::string_view name) {
  const std::string overload = out_of_place_name(call.name);
  return overload.substr(0, overload.find('.')) == "aten::" + std::string(name);
}

bool is_packed(const Graph::Node& node) { return node.call.name == kPackedConvolution; }

bool is_convolution(const Graph::Node& node) {
  return is_packed(node) || is_overload(node.call, "conv2d");
}

uint32_t operand_at(const Graph::Node& node, size_t argument) {
  return std::get<Operand>(node.call.arguments[argument].value).position;
}

TensorType in_format(TensorType type, MemoryFormat format) {
  const Shape& s = type.sizes;
  type.strides =
      format == MemoryFormat::kContiguous ? contiguous_strides(s) : channels_last_strides(s);
  return type;
}

bool is_plain_image(const TensorType& type, MemoryFormat format) {
  return type.sizes.size() == 4 && type.dtype == DType::kFloat32 &&
         type.device.kind == DeviceKind::kCpu && !type.requires_grad &&
         type == in_format(type, format);
}

// Whether it can take images in either layout, and give its one image in either.
bool is_adaptable(const Graph::Node& node) {
  const Call& call = node.call;
  if (call.is_opaque || call.is_random || call.results.size() != 1 || !call.results[0].type)
    return false;
  const auto& [type, alias] = call.results[0];
  if (!is_plain_image(*type, MemoryFormat::kContiguous) ||
      (alias ? !alias->is_same_tensor : !call.writes.empty())) {
    return false;
  }
  return is_convolution(node) || std::ranges::any_of(kIndifferent, [&](std::string_view name) {
           return is_overload(call, name);
         });
}

class Rewriter {
 public:
  explicit Rewriter(const Graph& graph)
      : graph_(graph),
        values_(graph),
        is_free_(values_.size(), true),
        is_moved_(values_.size()),
        result_{.inputs = graph.inputs, .facts = graph.facts},
        next_(static_cast<GraphValue>(graph.inputs.size())) {
    for (GraphValue input = 0; input < next_; ++input) numbers_.push_back(input);
    for (const GraphValue output : graph.outputs) is_free_[values_[output].root] = false;
    for (const Graph::Node& node : graph.nodes) {
      const bool adapts = is_adaptable(node);
      for (uint32_t position = 0; position < node.operands.size(); ++position) {
        if (!adapts || (is_convolution(node) && position != operand_at(node, 0)))
          is_free_[values_[node.operands[position]].root] = false;
      }
    }
  }

  Graph run() && {
    for (size_t index = 0; index < graph_.nodes.size(); ++index)
      rewrite(graph_.nodes[index], values_.first_result(index));
    for (const GraphValue output : graph_.outputs) result_.outputs.push_back(numbers_[output]);
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool is_moved(GraphValue value) const { return is_moved_[values_[value].root]; }

  [[nodiscard]] bool gains(const Graph::Node& convolution, GraphValue result) const {
    if (is_packed(convolution)) return true;
    const GraphValue image = convolution.operands[operand_at(convolution, 0)];
    const Shape& sizes = values_[image].type->sizes;
    const Shape& weight = values_[convolution.operands[operand_at(convolution, 1)]].type->sizes;
    const bool suits_either = weight[2] * weight[3] == 1;
    return (is_moved(image) || (is_free_[result] && !suits_either)) && sizes[2] * sizes[3] != 1;
  }

  void rewrite(const Graph::Node& original, GraphValue result) {
    Graph::Node node = original;
    for (GraphValue& operand : node.operands) operand = numbers_[operand];
    const bool moves = is_adaptable(original) && prepare(original, node, result);
    if (moves)
      node.call.results[0].type = in_format(*values_[result].type, MemoryFormat::kChannelsLast);
    for (size_t count = node.call.results.size(); count > 0; --count) numbers_.push_back(next_++);
    result_.nodes.push_back(std::move(node));
    if (!moves || values_[result].root != result) return;
    is_moved_[result] = is_free_[result];
    if (!is_free_[result])
      numbers_[result] = copy(result, MemoryFormat::kContiguous, original.call);
  }

  // Whether the node's result comes with the channels innermost.
  bool prepare(const Graph::Node& original, Graph::Node& node, GraphValue result) {
    if (values_[result].root != result) return is_moved(result);
    if (!is_convolution(original))
      return std::ranges::any_of(original.operands,
                                 [&](GraphValue each) { return is_moved(each); });
    const bool moves = gains(original, result);
    const uint32_t image = operand_at(original, 0);
    if (moves != is_moved(original.operands[image])) {
      node.operands[image] =
          copy(original.operands[image],
               moves ? MemoryFormat::kChannelsLast : MemoryFormat::kContiguous, original.call);
    }
    return moves;
  }

  GraphValue copy(GraphValue value, MemoryFormat format, const Call& neighbour) {
    TensorType type = in_format(*values_[value].type, format);
    type.requires_grad = false;
    const Call call{.name = "aten::clone",
                    .arguments = {{Operand{0}}, {static_cast<int64_t>(format)}},
                    .results = {{.type = std::move(type)}},
                    .grad_enabled = neighbour.grad_enabled};
    result_.nodes.push_back({call, {numbers_[value]}});
    return next_++;
  }

  const Graph& graph_;
  GraphValues values_;
  std::vector<bool> is_free_;   // by root: nobody can tell its strides
  std::vector<bool> is_moved_;  // by root: its channels are now innermost
  Graph result_;
  std::vector<GraphValue> numbers_;  // in the result, of each value so far
  GraphValue next_;
};

}  // namespace

bool can_take_packed_weight(const TensorType& image, const TensorType& result) {
  return element_count(image.sizes) != 0 && element_count(result.sizes) != 0 &&
         (is_plain_image(result, MemoryFormat::kContiguous) ||
          is_plain_image(result, MemoryFormat::kChannelsLast));
}

Graph lay_out_for_convolutions(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, is_convolution) ? Rewriter(graph).run() : graph;
}

}  // namespace framejit::ir
