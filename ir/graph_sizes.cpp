#include "ir/graph_sizes.h"

#include <set>

#include "ir/sizes/assumptions.h"

namespace framejit::ir {
namespace {

bool names_only(const Size& size, const std::set<SymbolId>& symbols) {
  bool are_all_known = true;
  for_each_symbol(size,
                  [&](const Symbol& symbol) { are_all_known &= symbols.contains(symbol.id); });
  return are_all_known;
}

std::set<Size, FormOrder> varying_tensor_sizes(const Graph& graph) {
  std::set<Size, FormOrder> sizes;
  const auto add = [&](const TensorType& type) {
    for (const Size& size : type.sizes) {
      if (!size.is_constant()) sizes.insert(size);
    }
  };
  for (const Graph::Input& input : graph.inputs) {
    if (const auto* type = std::get_if<TensorType>(&input)) add(*type);
  }
  for (const Graph::Node& node : graph.nodes) {
    for (const Result& result : node.call.results) {
      if (result.type) add(*result.type);
    }
  }
  return sizes;
}

}  // namespace

std::optional<Graph> simplify_sizes(const Graph& graph) {
  std::set<SymbolId> symbols;
  for_each_size(graph, [&](const Size& size) {
    if (!size.is_constant())
      for_each_symbol(size, [&](const Symbol& symbol) { symbols.insert(symbol.id); });
  });
  if (symbols.empty()) return std::nullopt;

  Assumptions known;
  for (const Condition& fact : graph.facts) {
    if (names_only(fact.value, symbols)) known.decide(fact);
  }
  for (const Size& size : varying_tensor_sizes(graph)) known.decide(size >= 2);
  Graph simplified = graph;
  simplified.facts = known.conditions();
  std::map<Size, Size, FormOrder> forms;
  for_each_size(simplified, [&](Size& size) {
    if (size.is_constant()) return;
    const auto [entry, is_new] = forms.try_emplace(size);
    if (is_new) entry->second = known.simplify(size);
    size = entry->second;
  });
  return simplified;
}

Graph with_hints(Graph graph, const int64_t* symbols) {
  const auto update = [&](Size& size) {
    if (size.is_constant()) return;
    size = substitute(size, [&](const Symbol& symbol) {
      return Size(Symbol{symbol.id, symbols[symbol.id], symbol.least});
    });
  };
  for_each_size(graph, update);
  for (Condition& fact : graph.facts) update(fact.value);
  return graph;
}

}  // namespace framejit::ir
