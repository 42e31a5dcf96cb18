#include "partition/graph_pieces.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "partition/splitters.h"

namespace framejit::partition {
namespace {

using ir::GraphValue;
using Role = Dependent::Role;

bool is_named(const ir::Call& call, std::span<const std::string> names) {
  const size_t dot = call.name.find('.');
  const std::string other_name =
      dot == std::string::npos ? call.name + ".default" : call.name.substr(0, dot);
  return std::ranges::any_of(
      names, [&](const std::string& name) { return name == call.name || name == other_name; });
}

// Order is kept, so memory needs no description. Inputs exist from the start, and are left out.
std::vector<Dependent> describe_nodes(const ir::Graph& graph, const ir::GraphValues& values,
                                      std::span<const std::string> names) {
  std::vector<Dependent> nodes;
  nodes.reserve(graph.nodes.size());
  for (const ir::Graph::Node& source : graph.nodes) {
    Dependent& node = nodes.emplace_back();
    node.role = is_allocation(source.call) ? Role::kAllocation : Role::kOperator;
    node.is_marked = is_named(source.call, names);
    for (const GraphValue operand : source.operands) {
      if (values[operand].node >= 0) node.operands.push_back(values[operand].node);
    }
  }
  return nodes;
}

}  // namespace

std::vector<GraphPiece> split_at_operators(const ir::Graph& graph,
                                           std::span<const std::string> names) {
  const ir::GraphValues values(graph);
  const std::vector<Dependent> nodes = describe_nodes(graph, values, names);
  if (std::ranges::none_of(nodes, &Dependent::is_marked)) return {};
  const std::vector<PieceId> piece_of = split_at_marks(nodes);
  std::map<PieceId, std::vector<uint32_t>> members;
  for (uint32_t index = 0; index < nodes.size(); ++index) members[piece_of[index]].push_back(index);

  std::vector<bool> is_needed_later(values.size());
  for (const GraphValue output : graph.outputs) is_needed_later[output] = true;
  std::vector<GraphPiece> pieces;
  for (const auto& [id, indices] : members | std::views::reverse) {
    GraphPiece& piece = pieces.emplace_back();
    piece.is_splitting = is_marked_piece(id);
    std::vector<GraphValue> outputs;
    for (const uint32_t index : indices) {
      piece.is_irreversible |= values.is_irreversible(graph.nodes[index]);
      for (size_t i = 0; i < graph.nodes[index].call.results.size(); ++i) {
        const GraphValue result = values.first_result(index) + i;
        if (is_needed_later[result]) outputs.push_back(result);
      }
    }
    piece.calls = ir::extract(graph, values, indices, outputs);
    for (const GraphValue input : piece.calls.inputs()) {
      if (values[input].node >= 0 && !is_needed_later[input]) piece.dying.push_back(input);
      is_needed_later[input] = true;
    }
  }
  std::ranges::reverse(pieces);
  return pieces;
}

}  // namespace framejit::partition
