#include "ir/sizes/size.h"

#include <algorithm>

#include "ir/sizes/terms.h"

namespace framejit::ir {
namespace {

int64_t hint_of(const Factor& factor) {
  if (const auto* symbol = std::get_if<Symbol>(&factor)) return symbol->hint;
  const auto& quotient = std::get<Quotient>(factor);
  return checked_floor_div(quotient.dividend.hint(), quotient.divisor.hint());
}

int64_t hint_of(const Term& term) {
  int64_t hint = term.coefficient;
  for (const Factor& factor : term.factors) hint = checked_product(hint, hint_of(factor));
  return hint;
}

std::strong_ordering compare_terms(const Term& a, const Term& b) {
  const auto order = compare_products(a.factors, b.factors);
  return order != 0 ? order : a.coefficient <=> b.coefficient;
}

}  // namespace

Size::Size(Symbol symbol) : Size(size_of(Factor(symbol))) {}

Size Size::sum_of(std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) {
    return compare_products(a.factors, b.factors) < 0;
  });
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term& term : terms) {
    if (!merged.empty() && compare_products(merged.back().factors, term.factors) == 0) {
      merged.back().coefficient = checked_sum(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });

  Size sum;
  for (const Term& term : merged) sum.hint_ = checked_sum(sum.hint_, hint_of(term));
  if (!merged.empty() && !merged.front().factors.empty()) {
    sum.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  }
  return sum;
}

std::span<const Term> Size::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

bool Size::has_same_terms(const Size& other) const { return compare_forms(*this, other) == 0; }

Size Size::add_multiple(const Size& a, const Size& b, int64_t multiple) {
  if (b == 0) return a;
  if (a == 0 && multiple == 1) return b;
  if (multiple == -1 && a == b) return 0;
  std::vector<Term> terms = terms_of(a);
  for (Term& term : terms_of(b)) {
    term.coefficient = checked_product(term.coefficient, multiple);
    terms.push_back(std::move(term));
  }
  return sum_of(std::move(terms));
}

Size Size::multiply(const Size& a, const Size& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  if (a.is_constant()) return add_multiple(0, b, a.hint_);
  if (b.is_constant()) return add_multiple(0, a, b.hint_);
  std::vector<Term> terms;
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) terms.push_back(multiply_terms(left, right));
  }
  return sum_of(std::move(terms));
}

std::strong_ordering compare_forms(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.hint() <=> b.hint();
  const auto left = a.terms();
  const auto right = b.terms();
  if (left.data() == right.data()) return std::strong_ordering::equal;
  return std::lexicographical_compare_three_way(left.begin(), left.end(), right.begin(),
                                                right.end(), compare_terms);
}

std::strong_ordering compare_forms(std::span<const Size> a, std::span<const Size> b) {
  return std::lexicographical_compare_three_way(
      a.begin(), a.end(), b.begin(), b.end(),
      [](const Size& left, const Size& right) { return compare_forms(left, right); });
}

void for_each_symbol(const Size& size, const std::function<void(const Symbol&)>& visit) {
  for (const Term& term : size.terms()) {
    for (const Factor& factor : term.factors) {
      if (const auto* quotient = std::get_if<Quotient>(&factor)) {
        for_each_symbol(quotient->dividend, visit);
        for_each_symbol(quotient->divisor, visit);
      } else {
        visit(std::get<Symbol>(factor));
      }
    }
  }
}

Size substitute(const Size& size, const std::function<Size(const Symbol&)>& replacement) {
  if (size.is_constant()) return size;
  Size sum;
  for (const Term& term : size.terms()) {
    Size product = term.coefficient;
    for (const Factor& factor : term.factors) {
      if (const auto* quotient = std::get_if<Quotient>(&factor)) {
        product *= floor_div(substitute(quotient->dividend, replacement),
                             substitute(quotient->divisor, replacement));
      } else {
        product *= replacement(std::get<Symbol>(factor));
      }
    }
    sum += product;
  }
  return sum;
}

}  // namespace framejit::ir
