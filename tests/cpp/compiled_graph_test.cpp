#include "runtime/compiled_graph.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include "ir/graph_text.h"

namespace framejit::runtime {
namespace {

at::Tensor counting(int64_t count, at::ScalarType dtype = at::kFloat) {
  return at::arange(count, at::TensorOptions().dtype(dtype));
}

// Each test runs with and without fusion: the two have one contract.
class CompiledGraphTest : public testing::TestWithParam<bool> {
 protected:
  void compile(std::string_view text) {
    graph_ = compile_graph(ir::parse_graph(text), {.fuse = GetParam()});
    EXPECT_EQ(graph_->kernel_count() > 0, GetParam());
  }

  at::Tensor run(const std::vector<GraphInput>& inputs) {
    c10::IValue output;
    run_ = {inputs.data(), &output};
    graph_->run(run_);
    return output.toTensor();
  }

  std::unique_ptr<CompiledGraph> graph_;
  GraphRun run_;
};

TEST_P(CompiledGraphTest, ABadIndexFailsBeforeAnyEffect) {
  compile(R"(
    %x = input f32[4]
    %index = input i64[4]
    %picked = aten::index_select(%x, 0, %index) -> (f32[4]) may_raise
    %written = aten::neg_(%x) -> (f32[4] same %x) writes(%x)
    return %picked)");
  const at::Tensor x = counting(4);
  const at::Tensor good = counting(4, at::kLong);
  const at::Tensor bad = good.add(1);
  EXPECT_ANY_THROW(run({{&x}, {&bad}}));
  EXPECT_FALSE(run_.is_committed);
  EXPECT_TRUE(x.equal(counting(4)));
  const int64_t version = x._version();

  EXPECT_TRUE(run({{&x}, {&good}}).equal(counting(4)));
  EXPECT_TRUE(run_.is_committed);
  EXPECT_TRUE(x.equal(counting(4).neg()));
  EXPECT_EQ(x._version(), version + 1);
}

TEST_P(CompiledGraphTest, AWriteShowsThroughAnOverlappingInput) {
  compile(R"(
    %written = input f32[4]
    %read = input f32[4]
    %same = aten::zero_(%written) -> (f32[4] same %written) writes(%written)
    %total = aten::sum(%read, None) -> (f32[])
    return %total)");
  for (const auto& [start, total] : {std::pair{4, 22.0F}, {3, 15.0F}, {0, 0.0F}}) {
    const at::Tensor memory = counting(8);
    const at::Tensor written = memory.narrow(0, 0, 4);
    const at::Tensor read = memory.narrow(0, start, 4);
    EXPECT_EQ(run({{&written}, {&read}}).item<float>(), total);
  }
}

TEST_P(CompiledGraphTest, ARunTimeNumberThatOverflowsRaises) {
  compile(R"(
    %x = input i8[4]
    %value = input int
    %filled = aten::fill.Scalar(%x, %value) -> (i8[4])
    return %filled)");
  const at::Tensor x = counting(4, at::kChar);
  EXPECT_EQ(run({{&x}, {.integer = -128}}).sum().item<int64_t>(), -512);
  EXPECT_ANY_THROW(run({{&x}, {.integer = 128}}));
}

TEST_P(CompiledGraphTest, AnOutputViewHasItsBase) {
  compile(R"(
    %x = input f32[4]
    %scale = input float
    %y = aten::mul.Tensor(%x, %scale) -> (f32[4])
    %tail = aten::slice.Tensor(%y, 0, 1, None, 1) -> (f32[3] view %y + 1)
    return %tail)");
  const at::Tensor x = counting(4);
  const at::Tensor tail = run({{&x}, {.real = 0.5}});
  ASSERT_TRUE(tail.is_view());
  EXPECT_TRUE(x.mul(0.5).equal(at::Tensor(tail._base())));
}

TEST_P(CompiledGraphTest, ADispatcherResultWithOtherStridesIsNotMisread) {
  compile(R"(
    %x = input f32[2, 3]
    %sums = aten::cumsum(%x, 0, None) -> (f32[2, 3]{1, 2})
    %out = aten::neg(%sums) -> (f32[2, 3])
    return %out)");
  const at::Tensor x = counting(6).view({2, 3});
  EXPECT_TRUE(run({{&x}}).equal(x.cumsum(0).neg()));
}

INSTANTIATE_TEST_SUITE_P(Fusion, CompiledGraphTest, testing::Bool());

}  // namespace
}  // namespace framejit::runtime
