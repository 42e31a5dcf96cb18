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

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }
  [[nodiscard]] int64_t hint() const { return hint_; }
  // The summands of a size that is not constant.
  [[nodiscard]] std::span<const Term> terms() const;

  // True if the two are equal in every run. False says nothing: ask `Assumptions` for more.
  bool operator==(const Size& other) const;

  Size operator-() const;
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size floor_div(const Size& a, const Size& b);
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator-=(const Size& other) { return *this = *this - other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }

 private:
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
Size floor_mod(const Size& a, const Size& b);
Size ceil_div(const Size& a, const Size& b);
// The quotient, if it is whole in every run.
std::optional<Size> divide_exactly(const Size& a, const Size& b);

// An order by form, for containers. Constants come first, by value. Ignores hints.
std::strong_ordering compare_forms(const Size& a, const Size& b);
std::strong_ordering compare_forms(std::span<const Size> a, std::span<const Size> b);

void for_each_symbol(const Size& size, const std::function<void(const Symbol&)>& visit);
Size substitute(const Size& size, const std::function<Size(const Symbol&)>& replacement);

// As Python would write it: "2*s0*s1 + (s0 - 1)//4".
std::string print(const Size& size);

}  // namespace framejit::ir
