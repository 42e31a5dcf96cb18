#include "ir/sizes/assumptions.h"

#include <algorithm>
#include <ranges>
#include <stdexcept>

#include "ir/sizes/bounds.h"
#include "ir/sizes/terms.h"

namespace framejit::ir {
namespace {

using Relation = Condition::Relation;

// A condition as a comparison of a core with a constant.
struct Comparison {
  enum class Kind : uint8_t { kEqual, kNotEqual, kAtLeast, kAtMost };

  Size core;
  Kind kind;
  int64_t bound;

  [[nodiscard]] Condition condition() const {
    if (kind == Kind::kAtLeast) return core >= bound;
    if (kind == Kind::kAtMost) return core <= bound;
    return kind == Kind::kEqual ? equal(core, bound) : !equal(core, bound);
  }
};
using Kind = Comparison::Kind;

// A size as scale*core + offset.
struct Scaled {
  Size core;
  int64_t scale;
  int64_t offset;
};

Scaled split_core(const Size& size) {
  const int64_t offset = constant_term(size);
  const int64_t scale = common_coefficient(size) * (size.terms().front().coefficient < 0 ? -1 : 1);
  if (offset == 0 && scale == 1) return {size, 1, 0};
  std::vector<Term> terms = terms_of(size);
  if (offset != 0) terms.pop_back();
  for (Term& term : terms) term.coefficient /= scale;
  return {Size::sum_of(std::move(terms)), scale, offset};
}

// Takes a condition that holds for the hints. Gives nothing if its form shows that it always does.
std::optional<Comparison> comparison_for(const Condition& condition) {
  if (condition.value.is_constant()) return std::nullopt;
  const auto [core, scale, offset] = split_core(condition.value);
  const Size target = -Size(offset);
  if (condition.relation != Relation::kNotNegative) {
    if (floor_mod(target, scale) != 0) return std::nullopt;
    const Kind kind = condition.relation == Relation::kZero ? Kind::kEqual : Kind::kNotEqual;
    return Comparison{core, kind, floor_div(target, scale).hint()};
  }
  const Size bound = scale > 0 ? ceil_div(target, scale) : floor_div(target, scale);
  // A bound on x//d is one on x, so that a chain of strided layers comes to a single condition.
  const auto* quotient = std::get_if<Quotient>(sole_factor(core));
  if (quotient != nullptr && quotient->divisor.is_constant()) {
    const auto& [dividend, divisor] = *quotient;
    return comparison_for(scale > 0 ? dividend >= bound * divisor
                                    : dividend < (bound + 1) * divisor);
  }
  return Comparison{core, scale > 0 ? Kind::kAtLeast : Kind::kAtMost, bound.hint()};
}

std::optional<int64_t> lower_of(std::optional<int64_t> a, std::optional<int64_t> b) {
  return a && b ? std::min(a, b) : std::max(a, b);
}

// The symbol with the highest id that occurs only once, alone, and with a coefficient of 1 or -1.
const Term* solvable_term(const Size& zero) {
  const Term* found = nullptr;
  for (const Term& term : zero.terms()) {
    if (term.factors.size() != 1 || (term.coefficient != 1 && term.coefficient != -1)) continue;
    const auto* symbol = std::get_if<Symbol>(&term.factors.front());
    if (symbol != nullptr && !mentions(zero - size_of(term), symbol->id)) found = &term;
  }
  return found;
}

int nesting_of(const Factor& factor) {
  const auto* quotient = std::get_if<Quotient>(&factor);
  if (quotient == nullptr) return 0;
  int inner = 0;
  for (const Size& part : {quotient->dividend, quotient->divisor}) {
    for (const Term& term : part.terms()) {
      for (const Factor& nested : term.factors) inner = std::max(inner, nesting_of(nested));
    }
  }
  return inner + 1;
}

bool is_simpler_factor(const Factor& a, const Factor& b) {
  const auto order = nesting_of(a) <=> nesting_of(b);
  return (order != 0 ? order : compare_factors(a, b)) < 0;
}

// By their least simple factors, so that whatever a quotient is made of is simpler than it.
bool is_simpler(Term a, Term b) {
  std::ranges::sort(a.factors, is_simpler_factor);
  std::ranges::sort(b.factors, is_simpler_factor);
  return std::ranges::lexicographical_compare(a.factors | std::views::reverse,
                                              b.factors | std::views::reverse, is_simpler_factor);
}

}  // namespace

bool Assumptions::decide(const Condition& condition) {
  const bool answer = condition.hint();
  if (condition.value.is_constant()) return answer;
  const Condition fact = answer ? condition : !condition;
  if (!decided_.emplace(fact).second) return answer;
  const size_t count = conditions_.size();
  try {
    const Condition simple = simplify(fact);
    if (implies_simplified(simple)) return answer;
    conditions_.push_back(comparison_for(simple)->condition());
    learn(simple);
  } catch (const std::overflow_error&) {
    if (conditions_.size() == count) conditions_.push_back(fact);
  }
  return answer;
}

int64_t Assumptions::specialize(const Size& size) {
  decide(equal(size, size.hint()));
  return size.hint();
}

bool Assumptions::implies(const Condition& condition) const {
  if (!condition.hint()) return false;
  if (decided_.contains(condition)) return true;
  try {
    return implies_simplified(simplify(condition));
  } catch (const std::overflow_error&) {
    return false;
  }
}

Size Assumptions::simplify(const Size& size) const {
  if (size.is_constant() || conditions_.empty()) return size;
  return rewrite_terms(replace_symbols(size));
}

// Cancels positive factors, so that s0*s1 == s0*s2 can be solved.
Condition Assumptions::simplify(const Condition& condition) const {
  Condition simple{simplify(condition.value), condition.relation};
  const int64_t offset = constant_term(simple.value);
  const bool is_strict_order = offset == -1 && simple.relation == Relation::kNotNegative;
  if (simple.value.is_constant() || (offset != 0 && !is_strict_order)) return simple;
  const Size product = simple.value - offset;
  Term common{1, product.terms().front().factors};
  for (const Term& term : product.terms()) common = common_term(common, term);
  std::erase_if(common.factors,
                [&](const Factor& factor) { return range_of(size_of(factor)).least < 1; });
  simple.value = *divide_exactly(product, size_of(std::move(common))) + offset;
  return simple;
}

Size Assumptions::replace_symbols(const Size& size) const {
  bool changes = false;
  for_each_symbol(size,
                  [&](const Symbol& symbol) { changes |= replacements_.contains(symbol.id); });
  if (!changes) return size;
  return substitute(size, [this](const Symbol& symbol) {
    const auto entry = replacements_.find(symbol.id);
    return entry == replacements_.end() ? Size(symbol) : entry->second;
  });
}

// Each rewrite trades a term for simpler ones, so this ends.
Size Assumptions::rewrite_terms(Size size) const {
  for (const auto& [pattern, value] : rewrites_) {
    for (const Term& term : size.terms()) {
      if (const auto cofactor = divide_terms(term, pattern)) {
        return rewrite_terms(size - size_of(term) + size_of(*cofactor) * value);
      }
    }
  }
  return size;
}

Assumptions::Range Assumptions::stated_range(const Size& core) const {
  const auto entry = ranges_.find(core);
  return entry == ranges_.end() ? Range{} : entry->second;
}

Assumptions::Range Assumptions::range_of(const Size& core) const {
  KnownLeast known;
  if (!ranges_.empty()) {
    known = [this](const Factor& factor) { return stated_range(size_of(factor)).least; };
  }
  Range range = stated_range(core);
  range.least = std::max(range.least, least_value(core, known));
  range.most = lower_of(range.most, most_value(core, known));
  while (range.least && range.excluded.contains(*range.least)) ++*range.least;
  while (range.most && range.excluded.contains(*range.most)) --*range.most;
  return range;
}

bool Assumptions::implies_simplified(const Condition& condition) const {
  const std::optional<Comparison> comparison = comparison_for(condition);
  if (!comparison) return true;
  const auto& [core, kind, bound] = *comparison;
  const auto [least, most, excluded] = range_of(core);
  if (kind == Kind::kAtLeast) return least >= bound;
  if (kind == Kind::kAtMost) return most && *most <= bound;
  if (kind == Kind::kEqual) return least == bound && most == bound;
  return least > bound || (most && *most < bound) || excluded.contains(bound);
}

void Assumptions::learn(const Condition& condition) {
  const std::optional<Comparison> comparison = comparison_for(condition);
  if (!comparison) return;
  const auto& [core, kind, bound] = *comparison;
  Range& stated = ranges_[core];
  if (kind == Kind::kNotEqual) stated.excluded.insert(bound);
  if (kind == Kind::kEqual || kind == Kind::kAtLeast) {
    stated.least = std::max(stated.least, std::optional(bound));
  }
  if (kind == Kind::kEqual || kind == Kind::kAtMost) stated.most = lower_of(stated.most, bound);

  const Range range = stated = range_of(core);
  if (range.least && range.least == range.most) learn_zero(core - *range.least);
}

void Assumptions::learn_zero(const Size& zero) {
  if (const Term* term = solvable_term(zero)) {
    replace(std::get<Symbol>(term->factors.front()), (size_of(*term) - zero) * term->coefficient);
    return;
  }
  const Term& term = *std::ranges::max_element(zero.terms(), is_simpler);
  rewrites_.push_back({term, size_of(term) - zero});
}

// What was known about the symbol is learnt again about its value.
void Assumptions::replace(const Symbol& symbol, const Size& value) {
  replacements_.emplace(symbol.id, value);
  for (auto& [id, replacement] : replacements_) replacement = replace_symbols(replacement);

  std::vector<Condition> facts{value >= symbol.least};
  std::erase_if(rewrites_, [&](const Rewrite& rewrite) {
    return mentions(size_of(rewrite.term) - rewrite.value, symbol.id);
  });
  std::erase_if(ranges_, [&](const auto& entry) {
    const auto& [core, range] = entry;
    if (!mentions(core, symbol.id)) return false;
    if (range.least && range.least == range.most) {
      facts.push_back(equal(core, *range.least));
      return true;
    }
    if (range.least) facts.push_back(core >= *range.least);
    if (range.most) facts.push_back(core <= *range.most);
    for (const int64_t excluded : range.excluded) facts.push_back(!equal(core, excluded));
    return true;
  });
  for (const Condition& fact : facts) {
    const Condition simple = simplify(fact);
    if (!implies_simplified(simple)) learn(simple);
  }
}

}  // namespace framejit::ir
