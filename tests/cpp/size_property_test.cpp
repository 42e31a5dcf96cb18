// Checks sizes against plain integer arithmetic, on seeded random expressions.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>

#include "ir/sizes/assumptions.h"
#include "ir/sizes/bounds.h"
#include "ir/sizes/size_program.h"

namespace framejit::ir {
namespace {

constexpr int kRounds = 1500;
constexpr std::array<int64_t, 3> kLeast = {2, 2, 0};
constexpr int64_t kValuesPerSymbol = 7;

using Point = std::array<int64_t, kLeast.size()>;
using Value = std::optional<int64_t>;  // nothing after a division by zero

// A size, with its value at each point.
struct Sample {
  Size size;
  std::vector<Value> values;
};

Value evaluate(const Size& size, const Point& point) {
  SizeProgram program;
  const SizeProgram::Slot slot = program.add(size);
  std::vector<int64_t> slots(program.slot_count());
  return program.run(point.data(), slots.data()) ? Value(slots[slot]) : std::nullopt;
}

Value floored(int64_t a, int64_t b) {
  return b == 0 ? Value() : Value(std::floor(static_cast<long double>(a) / b));
}

class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {
    for (int64_t a = 0; a < kValuesPerSymbol; ++a) {
      for (int64_t b = 0; b < kValuesPerSymbol; ++b) {
        for (int64_t c = 0; c < kValuesPerSymbol; ++c) {
          points.push_back({kLeast[0] + a, kLeast[1] + b, kLeast[2] + c});
        }
      }
    }
    hint_index = below(points.size());
  }

  Sample sample(int depth) {
    if (depth == 0 || below(6) == 0) return leaf();
    const Sample a = sample(depth - 1);
    const Sample b = below(2) == 0 ? leaf() : sample(depth - 1);
    switch (below(b.size.hint() == 0 ? 3 : 6)) {
      case 0:
        return combine(a.size + b.size, a, b, std::plus());
      case 1:
        return combine(a.size - b.size, a, b, std::minus());
      case 2:
        return combine(a.size * b.size, a, b, std::multiplies());
      case 3:
        return combine(floor_div(a.size, b.size), a, b, floored);
      case 4:
        return combine(ceil_div(a.size, b.size), a, b,
                       [](int64_t x, int64_t y) { return y == 0 ? Value() : -*floored(-x, y); });
      default:
        return combine(floor_mod(a.size, b.size), a, b, [](int64_t x, int64_t y) {
          return y == 0 ? Value() : x - y * *floored(x, y);
        });
    }
  }

  // Near its boundary at the hints, where conditions tell most about each other.
  Sample sample_near_zero(int depth) {
    Sample near = sample(depth);
    const int64_t offset = near.size.hint() + std::array{0, 0, 0, 1, -1, 2, -3}[below(7)];
    near.size -= offset;
    for (Value& value : near.values) value = value ? Value(*value - offset) : value;
    return near;
  }

  Condition::Relation relation() { return static_cast<Condition::Relation>(below(3)); }

  std::vector<Point> points;
  size_t hint_index;

 private:
  size_t below(size_t count) { return random_() % count; }

  Sample leaf() {
    if (below(5) < 2) {
      const int64_t constant = std::array{-3, -2, -1, 1, 2, 2, 3, 4, 6}[below(9)];
      return {constant, std::vector<Value>(points.size(), constant)};
    }
    const auto id = static_cast<SymbolId>(below(kLeast.size()));
    Sample symbol{Size(Symbol{id, points[hint_index][id], kLeast[id]}), {}};
    for (const Point& point : points) symbol.values.emplace_back(point[id]);
    return symbol;
  }

  static Sample combine(const Size& size, const Sample& a, const Sample& b, auto operation) {
    Sample result{size, std::vector<Value>(a.values.size())};
    for (size_t i = 0; i < a.values.size(); ++i) {
      if (a.values[i] && b.values[i]) result.values[i] = operation(*a.values[i], *b.values[i]);
    }
    return result;
  }

  std::minstd_rand random_;
};

TEST(SizeProperty, FormsAndBoundsAgreeWithIntegers) {
  for (int seed = 1; seed <= kRounds; ++seed) {
    Generator generator(seed);
    const auto [size, values] = generator.sample(4);
    SCOPED_TRACE(print(size));
    ASSERT_EQ(size.hint(), values[generator.hint_index]);
    const Value least = least_value(size);
    const Value most = most_value(size);
    for (size_t i = seed % 5; i < values.size(); i += 5) {
      if (!values[i]) continue;
      ASSERT_EQ(evaluate(size, generator.points[i]), values[i]);
      ASSERT_LE(least, values[i]);
      ASSERT_GE(most.value_or(INT64_MAX), values[i]);
    }
  }
}

TEST(SizeProperty, WhatIsCertainHoldsEverywhere) {
  int certain = 0;
  for (int seed = 1; seed <= 4 * kRounds; ++seed) {
    Generator generator(seed);
    const auto [size, values] = generator.sample_near_zero(3);
    const Condition condition{size, generator.relation()};
    if (size.is_constant() || !condition.is_certain()) continue;
    ++certain;
    for (const Value value : values) {
      ASSERT_TRUE(!value || condition.holds_for(*value)) << print(condition);
    }
  }
  EXPECT_GT(certain, 100);
}

TEST(SizeProperty, ConditionsHoldExactlyWhereTheAnswersDo) {
  for (int seed = 1; seed <= kRounds; ++seed) {
    Generator generator(seed);
    Assumptions assumptions;
    std::vector<size_t> remaining(generator.points.size());
    std::iota(remaining.begin(), remaining.end(), 0);
    for (int step = 0; step < 8; ++step) {
      const Sample asked = generator.sample_near_zero(1 + seed % 3);
      const Condition question{asked.size, generator.relation()};
      const size_t known = assumptions.conditions().size();
      const bool answer = assumptions.decide(question);
      const Size simple = assumptions.simplify(asked.size);
      SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << print(question));

      std::vector<size_t> kept;
      for (const size_t i : remaining) {
        if (!asked.values[i]) continue;
        bool holds = true;
        for (const Condition& added : std::span(assumptions.conditions()).subspan(known)) {
          holds = holds && added.holds_for(evaluate(added.value, generator.points[i]).value());
        }
        ASSERT_EQ(holds, question.holds_for(*asked.values[i]) == answer);
        if (!holds) continue;
        ASSERT_EQ(evaluate(simple, generator.points[i]), asked.values[i]) << print(simple);
        kept.push_back(i);
      }
      remaining = kept;
    }
  }
}

}  // namespace
}  // namespace framejit::ir
