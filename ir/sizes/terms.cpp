#include "ir/sizes/terms.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <stdexcept>

namespace framejit::ir {
namespace {

[[noreturn]] void overflow() { throw std::overflow_error("a size does not fit in 64 bits"); }

bool precedes(const Factor& a, const Factor& b) { return compare_factors(a, b) < 0; }

int64_t checked_gcd(int64_t a, int64_t b) {
  if (a == INT64_MIN || b == INT64_MIN) overflow();
  return std::gcd(a, b);
}

}  // namespace

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) overflow();
  return sum;
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) overflow();
  return product;
}

int64_t checked_floor_div(int64_t a, int64_t b) {
  if (b == 0) throw std::domain_error("a size is divided by zero");
  if (b == -1) return checked_product(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

std::strong_ordering compare_factors(const Factor& a, const Factor& b) {
  if (a.index() != b.index()) return a.index() <=> b.index();
  if (const auto* symbol = std::get_if<Symbol>(&a)) return symbol->id <=> std::get<Symbol>(b).id;
  const auto& left = std::get<Quotient>(a);
  const auto& right = std::get<Quotient>(b);
  const auto order = compare_forms(left.dividend, right.dividend);
  return order != 0 ? order : compare_forms(left.divisor, right.divisor);
}

std::strong_ordering compare_products(std::span<const Factor> a, std::span<const Factor> b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                compare_factors);
}

std::vector<Term> terms_of(const Size& size) {
  if (!size.is_constant()) return {size.terms().begin(), size.terms().end()};
  if (size.hint() == 0) return {};
  return {Term{size.hint(), {}}};
}

Size size_of(Term term) {
  std::vector<Term> terms;
  terms.push_back(std::move(term));
  return Size::sum_of(std::move(terms));
}

Size size_of(const Factor& factor) { return size_of(Term{1, {factor}}); }

int64_t constant_term(const Size& size) {
  if (size.is_constant()) return size.hint();
  const Term& last = size.terms().back();
  return last.factors.empty() ? last.coefficient : 0;
}

int64_t common_coefficient(const Size& size) {
  int64_t common = 0;
  for (const Term& term : size.terms()) {
    if (!term.factors.empty()) common = checked_gcd(common, term.coefficient);
  }
  return common;
}

const Factor* sole_factor(const Size& size) {
  if (size.terms().size() != 1) return nullptr;
  const Term& term = size.terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? &term.factors.front() : nullptr;
}

Term multiply_terms(const Term& a, const Term& b) {
  Term product{checked_product(a.coefficient, b.coefficient), {}};
  product.factors.reserve(a.factors.size() + b.factors.size());
  std::ranges::merge(a.factors, b.factors, std::back_inserter(product.factors), precedes);
  return product;
}

std::optional<Term> divide_terms(const Term& a, const Term& b) {
  if (b.coefficient != -1 && a.coefficient % b.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, b.factors, precedes)) return std::nullopt;
  Term quotient{checked_floor_div(a.coefficient, b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), precedes);
  return quotient;
}

Term common_term(const Term& a, const Term& b) {
  Term common{checked_gcd(a.coefficient, b.coefficient), {}};
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(common.factors), precedes);
  return common;
}

bool mentions(const Size& size, SymbolId id) {
  bool found = false;
  for_each_symbol(size, [&](const Symbol& symbol) { found |= symbol.id == id; });
  return found;
}

}  // namespace framejit::ir
