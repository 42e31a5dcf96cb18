#include "ir/sizes/bounds.h"

#include <algorithm>
#include <stdexcept>

#include "ir/sizes/terms.h"

namespace framejit::ir {
namespace {

using Bound = std::optional<int64_t>;

class BoundFinder {
 public:
  explicit BoundFinder(const KnownLeast& known) : known_(known) {}

  Bound least(const Size& size) {
    if (size.is_constant()) return size.hint();
    if (Bound bound = least_if_rising(size)) return bound;
    return least_without_rounding(size);
  }

 private:
  Bound least(const Factor& factor) {
    const Bound stated = known_ ? known_(factor) : std::nullopt;
    if (const auto* symbol = std::get_if<Symbol>(&factor)) {
      return std::max(stated, Bound(symbol->least));
    }
    const auto& [dividend, divisor] = std::get<Quotient>(factor);
    const Bound top = least(dividend);
    if (top && divisor.is_constant()) {
      return std::max(stated, Bound(checked_floor_div(*top, divisor.hint())));
    }
    if (top >= 0 && least(divisor) >= 0) return std::max(stated, Bound(0));
    return stated;
  }

  // Writes each factor as its least value plus an excess. If no product of excesses is subtracted,
  // the size is least where they are all zero.
  Bound least_if_rising(const Size& size) {
    if (size.terms().front().coefficient < 0) return std::nullopt;
    if (Bound bound = least_if_nothing_is_subtracted(size)) return bound;
    Size shifted;
    for (const Term& term : size.terms()) {
      Size product = term.coefficient;
      for (const Factor& factor : term.factors) {
        const Bound bound = least(factor);
        if (!bound) return std::nullopt;
        product *= size_of(factor) + *bound;
      }
      shifted += product;
    }
    const bool rises = std::ranges::all_of(shifted.terms(), [](const Term& term) {
      return term.factors.empty() || term.coefficient > 0;
    });
    return rises ? Bound(constant_term(shifted)) : std::nullopt;
  }

  Bound least_if_nothing_is_subtracted(const Size& size) {
    int64_t sum = 0;
    for (const Term& term : size.terms()) {
      if (term.coefficient < 0 && !term.factors.empty()) return std::nullopt;
      int64_t product = term.coefficient;
      for (const Factor& factor : term.factors) {
        const Bound bound = least(factor);
        if (bound < 0) return std::nullopt;
        product = checked_product(product, *bound);
      }
      sum = checked_sum(sum, product);
    }
    return sum;
  }

  Bound least_without_rounding(const Size& size) {
    for (const Term& term : size.terms()) {
      for (const Factor& factor : term.factors) {
        const auto* quotient = std::get_if<Quotient>(&factor);
        if (quotient != nullptr && quotient->divisor.is_constant()) {
          return least_without_rounding(size, *quotient);
        }
      }
    }
    return std::nullopt;
  }

  // d*(x//d) lies between x - (d - 1) and x, and what is linear in it is least at one of the two.
  Bound least_without_rounding(const Size& size, const Quotient& quotient) {
    if (--attempts_left_ < 0) return std::nullopt;
    const Term unit{1, {quotient}};
    Size slope;
    for (const Term& term : size.terms()) {
      if (const auto cofactor = divide_terms(term, unit)) {
        if (divide_terms(*cofactor, unit)) return std::nullopt;
        slope += size_of(*cofactor);
      }
    }
    const Size& divisor = quotient.divisor;
    const Size unrounded = (size - slope * size_of(unit)) * divisor + slope * quotient.dividend;
    const Size rounded = unrounded - slope * (divisor - 1);
    const Bound bound = slope.is_constant() ? least(slope.hint() > 0 ? rounded : unrounded)
                                            : std::min(least(rounded), least(unrounded));
    return bound ? Bound(ceil_div(*bound, divisor).hint()) : std::nullopt;
  }

  const KnownLeast& known_;
  int attempts_left_ = 16;  // the search branches at each quotient
};

Bound extreme_value(const Size& size, int64_t sign, const KnownLeast& known) {
  try {
    const Bound bound = BoundFinder(known).least(size * sign);
    return bound ? Bound(checked_product(*bound, sign)) : std::nullopt;
  } catch (const std::overflow_error&) {
    return std::nullopt;
  }
}

}  // namespace

Bound least_value(const Size& size, const KnownLeast& known) {
  return extreme_value(size, 1, known);
}

Bound most_value(const Size& size, const KnownLeast& known) {
  return extreme_value(size, -1, known);
}

}  // namespace framejit::ir
