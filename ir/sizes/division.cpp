#include "ir/sizes/condition.h"
#include "ir/sizes/size.h"
#include "ir/sizes/terms.h"

#include <numeric>

namespace framejit::ir {
namespace {

Size opaque_quotient(const Size& a, const Size& b) { return size_of(Factor(Quotient{a, b})); }

// (x//c + y)//d is (x + c*y)//(c*d), for positive c and d.
std::optional<Size> merge_nested_quotient(const Size& a, int64_t divisor) {
  for (const Term& term : a.terms()) {
    if (term.coefficient != 1 || term.factors.size() != 1) continue;
    const auto* inner = std::get_if<Quotient>(&term.factors.front());
    if (inner == nullptr || !inner->divisor.is_constant()) continue;
    return floor_div(inner->dividend + inner->divisor * (a - size_of(term)),
                     inner->divisor * divisor);
  }
  return std::nullopt;
}

// Takes a dividend whose coefficients are all smaller than the divisor.
Size divide_remainder(const Size& a, int64_t divisor) {
  if (a.is_constant()) return 0;
  // So that -(-s//4) is (s + 3)//4, and -s % 4 + s is a multiple of that.
  if (a.terms().front().coefficient < 0) return -ceil_div(-a, divisor);
  const int64_t common = std::gcd(common_coefficient(a), divisor);
  if (common > 1) return floor_div(floor_div(a, common), divisor / common);
  if (auto merged = merge_nested_quotient(a, divisor)) return *merged;
  return opaque_quotient(a, divisor);
}

Size divide_by_positive_constant(const Size& a, int64_t divisor) {
  std::vector<Term> whole = terms_of(a);
  std::vector<Term> remainder = whole;
  for (size_t index = 0; index < whole.size(); ++index) {
    whole[index].coefficient /= divisor;
    remainder[index].coefficient %= divisor;
    if (remainder[index].factors.empty() && remainder[index].coefficient < 0) {
      whole[index].coefficient -= 1;
      remainder[index].coefficient += divisor;
    }
  }
  return Size::sum_of(std::move(whole)) +
         divide_remainder(Size::sum_of(std::move(remainder)), divisor);
}

Size divide_by_symbolic(const Size& a, const Size& b) {
  if (auto exact = divide_exactly(a, b)) return *exact;

  const std::vector<Term> terms = terms_of(a);
  Term common = b.terms().front();
  for (const Term& term : b.terms()) common = common_term(common, term);
  for (const Term& term : terms) common = common_term(common, term);
  if (const Size factor = size_of(common); factor != 1) {
    return floor_div(*divide_exactly(a, factor), *divide_exactly(b, factor));
  }

  if (b.terms().size() == 1) {
    for (const Term& term : terms) {
      if (auto whole = divide_terms(term, b.terms().front())) {
        return size_of(*whole) + floor_div(a - size_of(term), b);
      }
    }
  }
  if ((a >= 0).is_certain() && (a < b).is_certain()) return 0;
  if ((a < 0).is_certain() && (-a <= b).is_certain()) return -1;
  return opaque_quotient(a, b);
}

}  // namespace

Size Size::divide(const Size& a, const Size& b) {
  const int64_t hint = checked_floor_div(a.hint_, b.hint_);
  if (are_constant(a, b)) return hint;
  if (b == 1) return a;
  if ((b.is_constant() ? b.hint_ : b.terms().front().coefficient) < 0) return divide(-a, -b);
  return b.is_constant() ? divide_by_positive_constant(a, b.hint_) : divide_by_symbolic(a, b);
}

Size ceil_div(const Size& a, const Size& b) {
  if (b.is_constant() && b.hint() > 0 && !a.is_constant()) return floor_div(a + (b - 1), b);
  return -floor_div(-a, b);
}

std::optional<Size> divide_exactly(const Size& a, const Size& b) {
  if (b == 0) return std::nullopt;
  if (b == 1) return a;
  if (a.is_constant() && b.is_constant()) {
    return floor_mod(a, b) == 0 ? std::optional(floor_div(a, b)) : std::nullopt;
  }
  const Term leading = terms_of(b).front();
  Size quotient;
  for (Size rest = a; rest != 0;) {
    std::optional<Term> next = divide_terms(terms_of(rest).front(), leading);
    if (!next) return std::nullopt;
    const Size part = size_of(std::move(*next));
    quotient += part;
    rest -= part * b;
  }
  return quotient;
}

}  // namespace framejit::ir
