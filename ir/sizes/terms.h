#pragma once

#include <compare>
#include <optional>
#include <span>
#include <vector>

#include "ir/sizes/size.h"

// The parts of a size's normal form, for the files that rewrite it.
namespace framejit::ir {

// These throw as `Size` does.
int64_t checked_sum(int64_t a, int64_t b);
int64_t checked_product(int64_t a, int64_t b);
int64_t checked_floor_div(int64_t a, int64_t b);

// Symbols by id, then quotients.
std::strong_ordering compare_factors(const Factor& a, const Factor& b);
// By falling degree. Multiplying both sides by a factor keeps their order, as long division needs.
std::strong_ordering compare_products(std::span<const Factor> a, std::span<const Factor> b);

// Also for a constant. Zero has none.
std::vector<Term> terms_of(const Size& size);
Size size_of(Term term);
Size size_of(const Factor& factor);
int64_t constant_term(const Size& size);
// The greatest common divisor of the coefficients, the constant term's aside.
int64_t common_coefficient(const Size& size);
// The factor that is all there is to the size, or null.
const Factor* sole_factor(const Size& size);

Term multiply_terms(const Term& a, const Term& b);
// The quotient, if it is a term.
std::optional<Term> divide_terms(const Term& a, const Term& b);
// The largest term that divides both, with a positive coefficient.
Term common_term(const Term& a, const Term& b);

bool mentions(const Size& size, SymbolId id);

}  // namespace framejit::ir
