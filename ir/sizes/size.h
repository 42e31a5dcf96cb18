#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace framejit::ir {

using SymbolId = uint32_t;

// An integer that differs between runs. A run holds the values in an array, by id.
struct Symbol {
  SymbolId id = 0;
  int64_t hint = 0;   // its value when the code was made; steers heuristics, proves nothing
  int64_t least = 0;  // never negative; 2 for a tensor's size
};

struct Term;

// A size, stride, offset or count: a polynomial in symbols and floored quotients, in a normal form.
// Arithmetic is Python's. It throws std::overflow_error if a coefficient or a hint leaves int64,
// and std::domain_error if a divisor's hint is zero.
class Size {
 public:
  Size(int64_t constant = 0) : hint_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Size(Symbol symbol);
  // The terms may be in any order, but the factors of each are taken as they are.
  static Size sum_of(std::vector<Term> terms);

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }
  [[nodiscard]] int64_t hint() const { return hint_; }
  // The summands of a size that is not constant, by falling degree.
  [[nodiscard]] std::span<const Term> terms() const;

  // True if the two are equal in every run. False says nothing: ask `Assumptions` for more.
  bool operator==(const Size& other) const {
    return terms_ == other.terms_ ? hint_ == other.hint_ : has_same_terms(other);
  }

  Size operator-() const { return Size() - *this; }
  friend Size operator+(const Size& a, const Size& b) {
    int64_t sum = 0;
    if (are_constant(a, b) && !__builtin_add_overflow(a.hint_, b.hint_, &sum)) return sum;
    return add_multiple(a, b, 1);
  }
  friend Size operator-(const Size& a, const Size& b) {
    int64_t difference = 0;
    if (are_constant(a, b) && !__builtin_sub_overflow(a.hint_, b.hint_, &difference)) {
      return difference;
    }
    return add_multiple(a, b, -1);
  }
  friend Size operator*(const Size& a, const Size& b) {
    int64_t product = 0;
    if (are_constant(a, b) && !__builtin_mul_overflow(a.hint_, b.hint_, &product)) return product;
    return multiply(a, b);
  }
  friend Size floor_div(const Size& a, const Size& b) {
    if (are_constant(a, b) && a.hint_ >= 0 && b.hint_ > 0) return a.hint_ / b.hint_;
    return divide(a, b);
  }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator-=(const Size& other) { return *this = *this - other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }

 private:
  static bool are_constant(const Size& a, const Size& b) { return !a.terms_ && !b.terms_; }
  static Size add_multiple(const Size& a, const Size& b, int64_t multiple);
  static Size multiply(const Size& a, const Size& b);
  static Size divide(const Size& a, const Size& b);
  [[nodiscard]] bool has_same_terms(const Size& other) const;

  int64_t hint_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Quotient {
  Size dividend;
  Size divisor;
};
using Factor = std::variant<Symbol, Quotient>;
struct Term {
  int64_t coefficient = 1;
  std::vector<Factor> factors;  // none in the constant term
};

Size floor_div(const Size& a, const Size& b);
inline Size floor_mod(const Size& a, const Size& b) { return a - b * floor_div(a, b); }
Size ceil_div(const Size& a, const Size& b);
// The quotient, if it is whole in every run.
std::optional<Size> divide_exactly(const Size& a, const Size& b);

// An order by form, for containers. Constants come first, by value. Ignores hints.
std::strong_ordering compare_forms(const Size& a, const Size& b);
std::strong_ordering compare_forms(std::span<const Size> a, std::span<const Size> b);
struct FormOrder {
  bool operator()(const Size& a, const Size& b) const { return compare_forms(a, b) < 0; }
};

void for_each_symbol(const Size& size, const std::function<void(const Symbol&)>& visit);
Size substitute(const Size& size, const std::function<Size(const Symbol&)>& replacement);

// As Python would write it: "2*s0*s1 + (s0 + 1)//4".
std::string print(const Size& size);

}  // namespace framejit::ir
