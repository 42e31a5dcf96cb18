#include "ir/graph_verifier.h"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <string>

namespace framejit::ir {
namespace {

class GraphVerifier {
 public:
  void verify(const Graph& graph) {
    place_ = "an input";
    for (const Graph::Input& input : graph.inputs) {
      const auto* type = std::get_if<TensorType>(&input);
      if (type != nullptr) verify(*type);
      kinds_.push_back(type != nullptr ? Kind::kTensor : Kind::kNumber);
    }
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      place_ = "node " + std::to_string(index) + " (" + graph.nodes[index].call.name + ")";
      verify(graph.nodes[index]);
    }
    place_ = "an output";
    std::set<GraphValue> seen;
    for (const GraphValue output : graph.outputs) {
      require(output >= graph.inputs.size() && output < kinds_.size(), "is no node's result");
      require(seen.insert(output).second, "is listed twice");
    }
  }

 private:
  enum class Kind : uint8_t { kTensor, kNumber, kUntyped };

  void require(bool holds, const char* problem) const {
    if (!holds) throw std::logic_error("framejit: invalid graph: " + place_ + " " + problem);
  }

  void verify(const TensorType& type) const {
    const auto is_negative = [](const Size& size) { return size.hint() < 0; };
    require(type.sizes.size() == type.strides.size(), "needs one stride for each size");
    require(std::ranges::none_of(type.sizes, is_negative) &&
                std::ranges::none_of(type.strides, is_negative),
            "has a negative size or stride");
    require(
        std::ranges::all_of(
            type.sizes, [](const Size& size) { return size.is_constant() || size.hint() >= 2; }),
        "has a size below 2 that is not constant");
  }

  void verify(const Argument& argument, const Graph::Node& node) const {
    if (const auto* operand = std::get_if<Operand>(&argument.value)) {
      require(operand->position < node.operands.size(), "names an operand that it lacks");
    } else if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
      for (const Argument& item : *list) verify(item, node);
    }
  }

  void verify(const Graph::Node& node) {
    for (const GraphValue operand : node.operands) {
      require(operand < kinds_.size(), "uses a value before its definition");
      require(kinds_[operand] != Kind::kUntyped, "uses an untyped result");
    }
    const auto is_tensor = [&](uint32_t position) {
      return position < node.operands.size() && kinds_[node.operands[position]] == Kind::kTensor;
    };
    for (const Argument& argument : node.call.arguments) verify(argument, node);
    require(std::ranges::all_of(node.call.writes, is_tensor), "writes to what is no tensor");
    for (const Result& result : node.call.results) {
      if (result.type) verify(*result.type);
      require(!result.alias || is_tensor(result.alias->operand), "aliases what is no tensor");
      kinds_.push_back(result.type ? Kind::kTensor : Kind::kUntyped);
    }
  }

  std::string place_;
  std::vector<Kind> kinds_;
};

}  // namespace

void verify(const Graph& graph) { GraphVerifier().verify(graph); }

}  // namespace framejit::ir
