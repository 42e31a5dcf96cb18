#include "ir/graph_sizes.h"

#include <map>
#include <set>

#include "ir/sizes/assumptions.h"
#include "ir/sizes/terms.h"

namespace framejit::ir {
namespace {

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

// Each symbol that is known to divide evenly, as divisor times quotient. Written so, a size and its
// parts stay multiples of one another by form.
std::map<SymbolId, Size> exact_multiples(const Assumptions& known) {
  std::map<SymbolId, Size> multiples;
  std::map<SymbolId, int64_t> largest_divisors;
  for (const Condition& fact : known.conditions()) {
    if (fact.relation != Condition::Relation::kZero) continue;
    for (const Term& term : fact.value.terms()) {
      for (const Factor& factor : term.factors) {
        const auto* quotient = std::get_if<Quotient>(&factor);
        if (quotient == nullptr) continue;
        const Size whole = known.simplify(quotient->dividend);
        const Size divisor = known.simplify(quotient->divisor);
        const auto* symbol = std::get_if<Symbol>(sole_factor(whole));
        if (symbol == nullptr || divisor.hint() <= largest_divisors[symbol->id]) continue;
        const Size multiple = divisor * floor_div(whole, divisor);
        if (!known.implies(equal(whole, multiple))) continue;
        largest_divisors[symbol->id] = divisor.hint();
        multiples[symbol->id] = multiple;
      }
    }
  }
  return multiples;
}

}  // namespace

bool names_only(const Size& size, const std::set<SymbolId>& symbols) {
  bool are_all_known = true;
  for_each_symbol(size,
                  [&](const Symbol& symbol) { are_all_known &= symbols.contains(symbol.id); });
  return are_all_known;
}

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
  const std::map<SymbolId, Size> multiples = exact_multiples(known);
  const auto as_multiple = [&](const Symbol& symbol) {
    return multiples.contains(symbol.id) ? multiples.at(symbol.id) : Size(symbol);
  };
  std::map<Size, Size, FormOrder> forms;
  for_each_size(simplified, [&](Size& size) {
    if (size.is_constant()) return;
    const auto [entry, is_new] = forms.try_emplace(size);
    if (is_new) entry->second = substitute(known.simplify(size), as_multiple);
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
