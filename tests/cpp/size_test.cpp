#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <stdexcept>

#include "ir/sizes/assumptions.h"
#include "ir/sizes/size_program.h"

namespace framejit::ir {

void PrintTo(const Size& size, std::ostream* out) { *out << print(size); }

namespace {

using testing::ElementsAre;

Size symbol(SymbolId id, int64_t hint, int64_t least = 2) { return Size(Symbol{id, hint, least}); }

std::vector<std::string> printed(const Assumptions& assumptions) {
  std::vector<std::string> texts;
  for (const Condition& condition : assumptions.conditions()) texts.push_back(print(condition));
  return texts;
}

const Size s = symbol(0, 8);
const Size t = symbol(1, 9);
const Size u = symbol(2, 72);

TEST(Size, HasOneFormForAPolynomial) {
  EXPECT_EQ((s + t) * (s - t), s * s - t * t);
  EXPECT_TRUE((s * t - t * s + 3).is_constant());
  EXPECT_EQ(print(floor_div(s + 1, 4) + t * s * 2 - 1), "2*s0*s1 + (s0 + 1)//4 - 1");
  EXPECT_EQ(print(-floor_div(s, t * 2)), "-(s0//(2*s1))");
}

TEST(Size, SimplifiesQuotients) {
  EXPECT_EQ(floor_div(2 * s + 4, 2), s + 2);
  EXPECT_EQ(floor_div(s * t, t), s);
  EXPECT_EQ(floor_div(s * t + t, s + 1), t);
  EXPECT_EQ(floor_div(s * t + 1, t), s);
  EXPECT_EQ(floor_div(floor_div(s, 2), 3), floor_div(s, 6));
  EXPECT_EQ(floor_div(s - 1, 1), s - 1);
  EXPECT_EQ(floor_div(s - 1, 2) + 1, ceil_div(s, 2));
  EXPECT_EQ(floor_div(2 * s + 1, 4), floor_div(s, 2));
  EXPECT_EQ(floor_div(s * u, t * u * 2), floor_div(s, 2 * t));
  EXPECT_EQ(floor_div(s, -2), floor_div(-s, 2));
  EXPECT_EQ(floor_mod(4 * s + 3, 2), 1);
  EXPECT_EQ(s + floor_mod(-s, 4), 4 * ceil_div(s, 4));
}

TEST(Size, RoundsAsPythonDoes) {
  EXPECT_EQ(floor_div(Size(-7), 2), -4);
  EXPECT_EQ(floor_div(Size(7), -2), -4);
  EXPECT_EQ(floor_mod(7, -2), -1);
  EXPECT_EQ(ceil_div(-7, 2), -3);
}

TEST(Size, ThrowsRatherThanWraps) {
  EXPECT_THROW(Size(INT64_MAX) + 1, std::overflow_error);
  EXPECT_THROW(s * INT64_MAX, std::overflow_error);
  EXPECT_THROW(floor_div(Size(INT64_MIN), -1), std::overflow_error);
  EXPECT_THROW(floor_div(s, t - 9), std::domain_error);
}

TEST(Condition, FollowsFromLowerBounds) {
  EXPECT_TRUE((s * t >= s + 2).is_certain());
  EXPECT_TRUE((s - floor_div(s, 2) >= 1).is_certain());
  EXPECT_TRUE((floor_mod(s, 4) < 4).is_certain());
  EXPECT_TRUE((t * floor_div(s, 2) < t * s).is_certain());
  EXPECT_TRUE(equal(floor_div(s, 2) + ceil_div(s, 2), s).is_certain());
  EXPECT_TRUE((!equal(2 * s, 2 * t + 1)).is_certain());
  EXPECT_TRUE((Size(INT64_MIN) < INT64_MAX).is_certain());
  EXPECT_FALSE((s >= 3).is_certain());
  EXPECT_FALSE((t >= s).is_certain());
}

TEST(Assumptions, DropsWhatFollows) {
  Assumptions assumptions;
  EXPECT_TRUE(assumptions.decide(3 * s >= 13));
  EXPECT_TRUE(assumptions.decide(s >= 3));
  EXPECT_FALSE(assumptions.decide(equal(s, 4)));
  EXPECT_TRUE(assumptions.decide(s * t >= 10));
  EXPECT_TRUE(assumptions.decide(floor_div(s, 2) >= 2));
  EXPECT_FALSE(assumptions.decide(s > 512));
  EXPECT_TRUE(assumptions.decide(2 * s < 2048));
  EXPECT_THAT(printed(assumptions), ElementsAre("s0 >= 5", "s0 <= 512"));
}

TEST(Assumptions, SolvesEqualitiesForTheLatestSymbol) {
  Assumptions assumptions;
  assumptions.decide(t >= 7);
  assumptions.decide(equal(4 * u, 4 * s * t));
  assumptions.decide(equal(s + 1, t));
  EXPECT_EQ(assumptions.simplify(u), s * s + s);
  EXPECT_TRUE(assumptions.implies(s >= 6));
  EXPECT_EQ(assumptions.specialize(t), 9);
  EXPECT_EQ(assumptions.simplify(u), 72);
}

TEST(Assumptions, CancelsOnlyPositiveFactors) {
  const Size count = symbol(3, 5, 0);
  Assumptions assumptions;
  assumptions.decide(equal(count * (s + 1), count * t));
  EXPECT_EQ(assumptions.simplify(t), t);
  assumptions.decide(equal(u * (s + 1), u * t));
  EXPECT_EQ(assumptions.simplify(t), s + 1);
}

TEST(Assumptions, UsesDivisibility) {
  Assumptions assumptions;
  assumptions.decide(equal(floor_mod(s, 4), 0));
  EXPECT_EQ(assumptions.simplify(8 * t * floor_div(s, 4)), 2 * s * t);
  assumptions.decide(equal(floor_mod(u, t), 0));
  EXPECT_EQ(assumptions.simplify(t * floor_div(u, t)), u);
}

TEST(Assumptions, KeepsOneConditionForEachOfManyEqualSymbols) {
  constexpr SymbolId kCount = 500;
  Assumptions assumptions;
  for (int round = 0; round < 10; ++round) {
    for (SymbolId id = kCount; id > 0; --id) {
      assumptions.decide(equal(symbol(id, 8), symbol(id - 1, 8)));
      assumptions.decide(symbol(id, 8) <= 512);
    }
  }
  EXPECT_EQ(assumptions.conditions().size(), kCount + 1);
  EXPECT_EQ(assumptions.simplify(symbol(kCount, 8)), s);
}

TEST(SizeProgram, SharesPartsAndReportsFailure) {
  SizeProgram program;
  const SizeProgram::Slot slot = program.add(floor_div(s * s, t));
  const size_t count = program.slot_count();
  program.add(s * s);
  EXPECT_EQ(program.slot_count(), count);

  std::vector<int64_t> slots(count);
  ASSERT_TRUE(program.run(std::array<int64_t, 2>{5, 3}.data(), slots.data()));
  EXPECT_EQ(slots[slot], 8);
  EXPECT_FALSE(program.run(std::array<int64_t, 2>{5, 0}.data(), slots.data()));
  EXPECT_FALSE(program.run(std::array<int64_t, 2>{INT64_MAX, 3}.data(), slots.data()));
}

}  // namespace
}  // namespace framejit::ir
