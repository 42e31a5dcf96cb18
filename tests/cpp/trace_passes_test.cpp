#include <gmock/gmock.h>

#include "guards/guard_set.h"
#include "ir/dead_code.h"
#include "ir/escape.h"
#include "ir/trace_text.h"

namespace framejit::ir {
namespace {

using testing::ElementsAre;

// In these traces a value's number is its line's, so that tests can name instructions.
constexpr const char* kContainers = R"(%0 = input 0
%1 = constant "append"
%2 = new_list
%3 = new_list
%4 = new_tuple %0
%5 = new_dict %3
mutate %1 %2 %4
mutate %1 %5 %0
mutate %1 %2 %0
)";

TEST(EscapeAnalysis, SinksWhatNothingOutsideCanReach) {
  const Trace trace = parse_trace(std::string(kContainers) + "return %0\n");
  const EscapeAnalysis escapes(trace);
  for (ValueId id = 2; id <= 8; ++id) EXPECT_TRUE(escapes.is_sunk(id)) << id;
}

TEST(EscapeAnalysis, AnEscapingObjectTakesItsContentsAndItsDictAlong) {
  const Trace stored = parse_trace(std::string(kContainers) + "mutate %1 %0 %2\n");
  const EscapeAnalysis through_store(stored);
  for (const ValueId id : {2, 4, 6, 8, 9}) EXPECT_FALSE(through_store.is_sunk(id)) << id;
  EXPECT_TRUE(through_store.is_sunk(3));

  const Trace returned = parse_trace(std::string(kContainers) + "return %3\n");
  const EscapeAnalysis through_return(returned);
  for (const ValueId id : {3, 5, 7}) EXPECT_FALSE(through_return.is_sunk(id)) << id;
  EXPECT_TRUE(through_return.is_sunk(2));
}

TEST(EscapeAnalysis, ARecipeBuildsAnObjectAsItWasAtThatPoint) {
  const Trace trace = parse_trace(kContainers);
  const EscapeAnalysis escapes(trace);
  EXPECT_THAT(escapes.recipe({2}, 6), ElementsAre(2));
  EXPECT_THAT(escapes.recipe({2}, 7), ElementsAre(2, 4, 6));
  EXPECT_THAT(escapes.recipe({2, 3}, 9), ElementsAre(2, 3, 4, 5, 6, 7, 8));
}

TEST(DeadCode, KeepsGuardsOperatorsAndWhatSnapshotsNeed) {
  Trace trace = parse_trace(R"(%x = input 0
%unused = constant "unused"
%item = load_item 0 %x
%seen = new_tuple %item
%unseen = new_tuple %x
segment restart _ {%x %x _ _ @0 push | %seen}
%dead_read = load_item 1 %x
%must_exist = load_field 16 %x
%op = operator (%x: f32[2]) aten::relu(%x) -> (f32[2])
%dead_result = result 0 %op
return %x
)");
  remove_dead_code(trace);
  EXPECT_EQ(print(trace), R"(%0 = input 0
%1 = load_item 0 %0
%2 = new_tuple %1
segment restart _ {%0 %0 _ _ @0 push | %2}
%3 = load_field 16 %0
%4 = operator (%0: f32[2]) aten::relu(%0) -> (f32[2])
return %0
)");
}

TEST(GuardSet, ForgetsEachGuardWhenItMayNoLongerHold) {
  using enum guards::GuardSet::Lifetime;
  const Instruction identity{Op::kGuardIs, 0, {1, 2}};
  const Instruction size{Op::kGuardSize, 3, {1}};
  const Instruction query{Op::kQuery, 0, {4}};
  guards::GuardSet known;
  known.add(identity, 10, kForever);
  known.add(size, 11, kUntilUnknownCode);
  known.add(query, 12, kUntilUnknownCode);
  EXPECT_EQ(known.find(query), 12U);
  EXPECT_FALSE(known.find({Op::kGuardSize, 4, {1}}));

  known.forget_settings();
  EXPECT_FALSE(known.find(query));
  EXPECT_TRUE(known.find(size));

  known.forget_transient();
  EXPECT_FALSE(known.find(size));
  EXPECT_TRUE(known.find(identity));
}

}  // namespace
}  // namespace framejit::ir
