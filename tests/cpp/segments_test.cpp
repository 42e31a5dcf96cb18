#include "partition/segments.h"

#include <gmock/gmock.h>

#include "ir/graph_text.h"
#include "ir/trace_text.h"
#include "runtime/register_plan.h"

namespace framejit::partition {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// A value's number is its line's, so that tests can name instructions.
constexpr const char* kTwoParts = R"(%0 = input 0
%1 = constant "append"
segment restart _ {%1 %1 _ _ @0 push | %0}
%3 = load_field 16 %0
%4 = operator (%3: f32[2]) aten::relu(%3) -> (f32[2])
%5 = result 0 %4
%6 = operator (%5: f32[2]) aten::neg(%5) -> (f32[2])
%7 = result 0 %6
mutate %1 %0 %7
%9 = new_list %7
checkpoint restart _ {%1 %1 _ _ @4 push | %9}
%11 = load_field 24 %0
guard_size 2 %11
%13 = operator (%7: f32[2]) aten::exp(%7) -> (f32[2])
%14 = result 0 %13
mutate %1 %0 %14
%16 = call await _ {%1 %1 _ _ @8 push |} %1 %1
segment deliver %16 {%1 %1 _ _ @8 push |}
return %0
)";

class Segments : public testing::Test {
 protected:
  const ir::Trace trace = ir::parse_trace(kTwoParts);
  const TraceSchedule scheduled = schedule(trace);
  const Segment& first = scheduled.segments.at(0);
};

TEST_F(Segments, HoistsGuardsAndDefersStores) {
  ASSERT_EQ(scheduled.segments.size(), 2U);
  EXPECT_THAT(first.guards, ElementsAre(3, 11, 12));
  EXPECT_THAT(first.effects, ElementsAre(8, 15));
  EXPECT_EQ(first.terminator, 16U);
  EXPECT_THAT(scheduled.exits[first.guard_exit].recipe, IsEmpty());
}

TEST_F(Segments, AGraphReturnsOnlyWhatIsUsedOutsideIt) {
  ASSERT_EQ(first.parts.size(), 2U);
  EXPECT_THAT(first.parts[0].inputs, ElementsAre(3));
  EXPECT_THAT(first.parts[0].outputs, ElementsAre(7));
  EXPECT_EQ(first.parts[0].graph, ir::parse_graph(R"(%0 = input f32[2]
%1 = aten::relu(%0) -> (f32[2])
%2 = aten::neg(%1) -> (f32[2])
return %2
)"));
  EXPECT_THAT(first.parts[1].inputs, ElementsAre(7));
}

TEST_F(Segments, ACheckpointsExitDoesTheStoresBeforeItAndNoOthers) {
  EXPECT_THAT(scheduled.exits[first.parts.at(1).exit].recipe, ElementsAre(8, 9));
}

TEST_F(Segments, OnlyWhatOutlivesTheGuardsIsOwned) {
  const runtime::RegisterPlan plan = runtime::plan_registers(trace, scheduled);
  EXPECT_LT(plan.registers[3], plan.owned_count);
  EXPECT_EQ(plan.registers[0], plan.owned_count);
  EXPECT_GT(plan.registers[11], plan.owned_count);
  EXPECT_GE(plan.registers[9], plan.running_count);
  EXPECT_EQ(plan.registers[5], -1);
  EXPECT_THAT(plan.dead_after_segment[0],
              ElementsAre(plan.registers[7], plan.registers[14], plan.registers[16]));
}

TEST(SegmentFacts, AGraphIsToldTheEarlierConditionsOnItsOwnSymbols) {
  const ir::Trace trace = ir::parse_trace(R"(%0 = input 0
segment restart _ {%0 %0 _ _ @0 push |}
%2 = operator (%0: f32[s0]) aten::relu(%0) -> (f32[s0])
guard_condition s0 <= 100
guard_condition s0 <= s1
segment restart _ {%0 %0 _ _ @2 push |}
guard_condition s0 <= 50
return %0
)");
  EXPECT_THAT(schedule(trace).segments.at(0).parts.at(0).graph.facts,
              ElementsAre(trace.conditions[0]));
}

}  // namespace
}  // namespace framejit::partition
