#include "partition/schedule.h"

#include <gtest/gtest.h>

#include "ir/graph_sizes.h"
#include "ir/graph_text.h"
#include "partition/arena.h"

namespace framejit::partition {
namespace {

struct Planned {
  explicit Planned(std::string_view text)
      : graph(simplify_sizes(ir::parse_graph(text)).value_or(ir::parse_graph(text))),
        schedule(schedule_graph(graph, ir::GraphValues(graph)).value()) {}

  [[nodiscard]] std::string steps() const { return describe(outline(schedule, graph)); }
  [[nodiscard]] std::vector<std::string> kernels() const {
    std::vector<std::string> texts;
    for (const Schedule::Step& step : schedule.steps) {
      if (!step.kernels().empty()) texts.push_back(print(step.kernels().front().plan));
    }
    return texts;
  }

  ir::Graph graph;
  Schedule schedule;
};

TEST(Schedule, WritesToAnIntermediateFuseAsIfFunctional) {
  const Planned planned(R"(
    %x = input f32[4, 8]
    %bias = input f32[8]
    %y = aten::neg(%x) -> (f32[4, 8])
    %sum = aten::add_.Tensor(%y, %bias, 1) -> (f32[4, 8] same %y) writes(%y)
    %dead = aten::exp(%y) -> (f32[4, 8])
    %out = aten::abs(%y) -> (f32[4, 8])
    return %out)");
  EXPECT_EQ(planned.kernels(), std::vector<std::string>{"kernel(b0: f32, b1: f32, b2: f32)\n"
                                                        "for i0<4 i1<8\n"
                                                        "  %0 = load.f32 b0[8*i0 + i1]\n"
                                                        "  %1 = neg.f32 %0\n"
                                                        "  %2 = load.f32 b1[i1]\n"
                                                        "  %3 = add.f32 %1 %2\n"
                                                        "  %4 = abs.f32 %3\n"
                                                        "  b2[8*i0 + i1] = %4\n"});
}

TEST(Schedule, SoftmaxIsOneKernelThatNeedsNoArena) {
  const Planned planned(R"(
    %x = input f32[64, 256]
    %scaled = aten::mul.Tensor(%x, 0.5) -> (f32[64, 256])
    %out = aten::softmax.int(%scaled, -1, None) -> (f32[64, 256])
    return %out)");
  EXPECT_EQ(planned.steps(), "kernel aten::mul.Tensor aten::softmax.int\n");
  EXPECT_TRUE(planned.schedule.arenas.empty());
}

TEST(Schedule, SlicesAtDifferentOffsetsShareAPlan) {
  const Planned planned(R"(
    %x = input f32[2, 8]
    %a, %b = aten::unbind.int(%x, 0) -> (f32[8] view %x, f32[8] view %x + 8)
    %first = aten::neg(%a) -> (f32[8])
    %wall = aten::cumsum(%first, 0, None) -> (f32[8])
    %written = aten::neg_(%wall) -> (f32[8] same %wall) writes(%wall)
    %second = aten::mul.Tensor(%b, %wall) -> (f32[8])
    %other = aten::cumsum(%second, 0, None) -> (f32[8])
    %again = aten::neg_(%other) -> (f32[8] same %other) writes(%other)
    %third = aten::mul.Tensor(%a, %other) -> (f32[8])
    return %third)");
  ASSERT_EQ(planned.kernels().size(), 3);
  EXPECT_EQ(planned.kernels()[1], planned.kernels()[2]);
}

TEST(Schedule, ADeadGatherIsCheckedBeforeAnInputIsWritten) {
  const Planned planned(R"(
    %x = input f32[8]
    %index = input i64[8]
    %dead = aten::index_select(%x, 0, %index) -> (f32[8]) may_raise
    %written = aten::neg_(%index) -> (i64[8] same %index) writes(%index)
    return)");
  const auto& steps = planned.schedule.steps;
  ASSERT_EQ(planned.kernels().size(), 2);
  EXPECT_NE(planned.kernels()[0].find("fail if"), std::string::npos);
  EXPECT_FALSE(steps[0].commits);
  EXPECT_TRUE(steps[1].commits);
}

TEST(Schedule, AWriteToAnInputThatCanFailIsLeftToEager) {
  const Planned planned(R"(
    %x = input f32[8]
    %index = input i64[3]
    %values = input f32[3]
    %y = aten::index_add_(%x, 0, %index, %values, 1) -> (f32[8] same %x) writes(%x) may_raise
    return)");
  EXPECT_EQ(planned.steps(), "call aten::index_add_\n");
}

TEST(Schedule, AWriteToWhatAnOpaqueCallKeptIsNotDead) {
  const Planned planned(R"(
    %x = input f32[8]
    %kept = aten::neg(%x) -> (f32[8])
    lib::keep(%kept) -> () opaque
    %written = aten::abs_(%kept) -> (f32[8] same %kept) writes(%kept)
    return)");
  EXPECT_EQ(planned.steps(), "kernel aten::neg\ncall lib::keep\nkernel aten::abs_\n");
}

TEST(Schedule, ARunningTotalDoesNotHoldEveryTerm) {
  std::string text = "%total0 = input f32[65536]\n";
  for (int i = 1; i <= 20; ++i) {
    const std::string number = std::to_string(i);
    text += "%term" + number + " = aten::cumsum(%total0, 0, None) -> (f32[65536])\n";
    text += "%total" + number + " = aten::add.Tensor(%total" + std::to_string(i - 1);
    text += ", %term" + number + ", 1) -> (f32[65536])\n";
  }
  const Planned planned(text + "return %total20");
  for (const Schedule::Step& step : planned.schedule.steps) EXPECT_LE(step.released.size(), 5);
}

TEST(Schedule, OtherDevicesAndReinterpretedViewsGoToTheDispatcher) {
  const Planned planned(R"(
    %x = input f32[8]@device(12):0
    %y = input f32[8]
    %far = aten::neg(%x) -> (f32[8]@device(12):0)
    %bits = aten::view.dtype(%y, 3) -> (i32[8] view %y)
    %near = aten::neg(%bits) -> (i32[8])
    return %far, %near)");
  EXPECT_EQ(planned.steps(), "call aten::neg\ncall aten::view.dtype\ncall aten::neg\n");
}

TEST(Schedule, ChangingGeometryInPlaceHasNone) {
  const ir::Graph graph = ir::parse_graph(R"(
    %x = input f32[2, 3]
    %y = aten::t_(%x) -> (f32[3, 2]{1, 3} same %x) writes(%x)
    return)");
  EXPECT_FALSE(schedule_graph(graph, ir::GraphValues(graph)));
}

TEST(Schedule, ReshapesOfVaryingSizesFuseWithoutConditions) {
  const Planned planned(R"(
    %x = input f32[s0, s1, 768]
    %bias = input f32[768]
    %rows = aten::view(%x, [s0*s1, 768]) -> (f32[s0*s1, 768] view %x)
    %sum = aten::add.Tensor(%rows, %bias, 1) -> (f32[s0*s1, 768])
    %heads = aten::view(%sum, [s0, s1, 12, 64]) -> (f32[s0, s1, 12, 64] view %sum)
    %moved = aten::transpose.int(%heads, 1, 2) -> (f32[s0, 12, s1, 64]{768*s1, 64, 768, 1} view %sum)
    %out = aten::contiguous(%moved, 0) -> (f32[s0, 12, s1, 64])
    return %out)");
  EXPECT_EQ(planned.kernels(),
            std::vector<std::string>{"kernel(b0: f32, b1: f32, b2: f32)\n"
                                     "for i0<s0 i1<12 i2<s1 i3<64\n"
                                     "  %0 = load.f32 b0[768*s1*i0 + 64*i1 + 768*i2 + i3]\n"
                                     "  %1 = load.f32 b1[64*i1 + i3]\n"
                                     "  %2 = add.f32 %0 %1\n"
                                     "  b2[768*s1*i0 + 64*s1*i1 + 64*i2 + i3] = %2\n"});
  EXPECT_TRUE(planned.schedule.conditions.empty());
}

TEST(Schedule, HalvesOfAnEvenSizeFuse) {
  const Planned planned(R"(
    fact s1 == 2*(s1//2)
    %x = input f32[s0, s1]
    %low, %high = aten::chunk(%x, 2, 1) -> (f32[s0, s1//2]{s1, 1} view %x, f32[s0, s1//2]{s1, 1} view %x + s1//2)
    %swapped = aten::cat([%high, %low], 1) -> (f32[s0, s1])
    %out = aten::mul.Tensor(%swapped, %x) -> (f32[s0, s1])
    return %out)");
  EXPECT_EQ(planned.steps(), "kernel aten::cat aten::mul.Tensor\n");
  EXPECT_TRUE(planned.schedule.arenas.empty());
}

TEST(Schedule, SumsOfVaryingColumnsShareATripThroughMemory) {
  const Planned planned(R"(
    symbol s0 = 4096
    %x = input f32[s0, 1024]
    %total = aten::sum.dim_IntList(%x, [0], False, None) -> (f32[1024])
    %peak = aten::amax(%x, [0], False) -> (f32[1024])
    return %total, %peak)");
  const std::string both = "kernel aten::sum.dim_IntList aten::amax\n";
  EXPECT_TRUE(planned.steps().starts_with(both + both)) << planned.steps();
}

TEST(Schedule, KernelsOverDifferentSymbolsShareAPlan) {
  const Planned planned(R"(
    symbol s4 = 100
    %x = input f32[s0]
    %y = input f32[s4 + 1]
    %first = aten::neg(%x) -> (f32[s0])
    %second = aten::neg(%y) -> (f32[s4 + 1])
    return %first, %second)");
  ASSERT_EQ(planned.kernels().size(), 2);
  EXPECT_EQ(planned.kernels()[0], planned.kernels()[1]);
}

TEST(Arena, SharesVaryingMemoryOnlyIfItAlwaysFits) {
  const Size a = 64 * Size(ir::Symbol{0, 5, 2});
  const Size b = 64 * Size(ir::Symbol{1, 3, 2});
  const ArenaLayout layout = lay_out_arena({{a, 0, 0}, {b, 1, 1}, {2 * a, 2, 2}, {1, 2, 2}});
  EXPECT_EQ(layout.offsets, (std::vector<Size>{64, 64 + (2 * a), 64, 0}));
  EXPECT_EQ(layout.bytes, 64 + (2 * a) + b);
}

TEST(Arena, ReusesOnlyMemoryThatIsDead) {
  const ArenaLayout layout = lay_out_arena({{100, 0, 1}, {64, 1, 2}, {128, 2, 3}, {1, 2, 2}});
  EXPECT_EQ(layout.offsets, (std::vector<Size>{0, 128, 0, 192}));
  EXPECT_EQ(layout.bytes, 256);
}

}  // namespace
}  // namespace framejit::partition
