#include "partition/plan_symbols.h"

#include <algorithm>
#include <numeric>

namespace framejit::partition {

std::vector<Size> extract_symbols(KernelPlan& plan, ir::Premises& premises) {
  std::vector<Size> meanings;
  const auto replace = [&](Size& size) {
    if (size.is_constant()) return;
    // The factor stays, since it can spare a loop its tail.
    int64_t factor = 0;
    for (const ir::Term& term : size.terms()) factor = std::gcd(factor, term.coefficient);
    if (!premises.decide(size >= 0)) factor = -factor;
    const Size meaning = floor_div(size, factor);
    const auto id =
        static_cast<ir::SymbolId>(std::ranges::find(meanings, meaning) - meanings.begin());
    if (id == meanings.size()) {
      meanings.push_back(meaning);
      plan.symbols.push_back({.id = id, .hint = meaning.hint()});
    }
    size = factor * Size(plan.symbols[id]);
  };
  for (LoopNest& pass : plan.passes) {
    for (Loop& loop : pass.loops) replace(loop.size);
    pass.for_each_index([&](Index& index) {
      replace(index.offset);
      std::ranges::for_each(index.strides, replace);
      for (auto& term : index.indirect) replace(term.second);
    });
  }
  return meanings;
}

}  // namespace framejit::partition
