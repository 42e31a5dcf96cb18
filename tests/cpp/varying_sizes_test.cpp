// Graphs that are compiled at some sizes and run at others. The dispatcher is the oracle.
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "ir/graph_sizes.h"
#include "ir/graph_text.h"
#include "ir/layout.h"
#include "runtime/compiled_graph.h"

namespace framejit::runtime {
namespace {

using Symbols = std::vector<int64_t>;

class Compiled {
 public:
  explicit Compiled(std::string_view text)
      : graph_(ir::parse_graph(text)),
        fused_(compile_graph(graph_, {})),
        replayed_(compile_graph(graph_, {.fuse = false})) {}

  [[nodiscard]] size_t kernel_count() const { return fused_->kernel_count(); }
  [[nodiscard]] size_t variant_count() const {
    const std::string text = fused_->describe();
    size_t count = 0;
    for (size_t at = 0; (at = text.find("variant", at)) != std::string::npos; ++at) ++count;
    return std::max<size_t>(count, 1);
  }

  [[nodiscard]] at::Tensor run(const std::vector<at::Tensor>& tensors,
                               const Symbols& symbols) const {
    return output_of(*fused_, tensors, symbols);
  }

  // The inputs are small whole numbers, so that the order of a sum does not matter.
  [[nodiscard]] bool matches_at(const Symbols& symbols) const {
    std::vector<at::Tensor> tensors;
    for (const ir::Graph::Input& input : with_hints(graph_, symbols.data()).inputs) {
      const auto& type = std::get<ir::TensorType>(input);
      tensors.push_back(
          at::randint(-3, 4, ir::hints_of(type.sizes), static_cast<at::ScalarType>(type.dtype)));
    }
    return run(tensors, symbols).equal(output_of(*replayed_, tensors, symbols));
  }

  void expect_matches_at_each_pair(const Symbols& values) const {
    for (const int64_t first : values) {
      for (const int64_t second : values) {
        EXPECT_TRUE(matches_at({first, second})) << first << ", " << second;
      }
    }
  }

 private:
  static at::Tensor output_of(const CompiledGraph& graph, const std::vector<at::Tensor>& tensors,
                              const Symbols& symbols) {
    std::vector<GraphInput> inputs;
    inputs.reserve(tensors.size());
    for (const at::Tensor& tensor : tensors) inputs.push_back({&tensor});
    c10::IValue output;
    GraphRun run{.inputs = inputs.data(), .outputs = &output, .symbols = symbols.data()};
    graph.run(run);
    return output.toTensor();
  }

  ir::Graph graph_;
  std::unique_ptr<CompiledGraph> fused_;
  std::unique_ptr<CompiledGraph> replayed_;
};

// Around the lengths of vectors, panels and blocks.
const Symbols kAwkwardSizes{2, 7, 16, 17, 65, 256, 300, 2049};

TEST(VaryingSizes, TilesHaveRaggedEdges) {
  const Compiled graph(R"(
    %a = input f32[s0, s1]
    %b = input bf16[s1, s0]
    %t = aten::t(%b) -> (bf16[s0, s1]{1, s0} view %b)
    %sum = aten::add.Tensor(%a, %t, 1) -> (f32[s0, s1])
    return %sum)");
  graph.expect_matches_at_each_pair(kAwkwardSizes);
  EXPECT_EQ(graph.kernel_count(), 1);
  EXPECT_EQ(graph.variant_count(), 1);
}

TEST(VaryingSizes, PiecesOfACatStartAtVaryingOffsets) {
  const Compiled graph(R"(
    %a = input i8[3, s0]
    %b = input i8[3, s1]
    %joined = aten::cat([%a, %b], 1) -> (i8[3, s0 + s1])
    %tail = aten::slice.Tensor(%joined, 1, 1, s0 + s1, 1) -> (i8[3, s0 + s1 - 1]{s0 + s1, 1} view %joined + 1)
    %out = aten::neg(%tail) -> (i8[3, s0 + s1 - 1])
    return %out)");
  graph.expect_matches_at_each_pair(kAwkwardSizes);
  EXPECT_GT(graph.kernel_count(), 0);
  EXPECT_EQ(graph.variant_count(), 1);
}

TEST(VaryingSizes, ReductionsNeedFewVariants) {
  for (const std::string call : {"[0], False, None) -> (f32[s1])", "[1], False, None) -> (f32[s0])",
                                 "[0, 1], False, None) -> (f32[])"}) {
    const Compiled graph(R"(
      %x = input f32[s0, s1]
      %sizes = aten::abs(%x) -> (f32[s0, s1])
      %total = aten::sum.dim_IntList(%sizes, )" +
                         call + "\nreturn %total");
    graph.expect_matches_at_each_pair(kAwkwardSizes);
    EXPECT_EQ(graph.kernel_count(), 1);
    EXPECT_LE(graph.variant_count(), 3) << call;
  }
}

TEST(VaryingSizes, ALongSumDoesNotDriftThoughItsHintWasShort) {
  const Compiled graph(R"(
    symbol s0 = 8
    %x = input f32[8, s0]
    %total = aten::sum.dim_IntList(%x, [1], False, None) -> (f32[8])
    return %total)");
  const at::Tensor x = at::full({8, 1'000'000}, 0.1F, at::kFloat);
  EXPECT_NEAR(graph.run({x}, {1'000'000})[7].item<float>(), 100'000, 0.1);
  EXPECT_EQ(graph.kernel_count(), 1);
  EXPECT_EQ(graph.variant_count(), 1);
}

TEST(VaryingSizes, RowsOutgrowTheirScratch) {
  const Compiled graph(R"(
    %x = input f32[8, s0]
    %y = aten::mul.Tensor(%x, %x) -> (f32[8, s0])
    %peak = aten::amax(%y, [1], True) -> (f32[8, 1])
    %out = aten::sub.Tensor(%y, %peak, 1) -> (f32[8, s0])
    return %out)");
  for (const int64_t size : {2, 16'384, 16'385, 65'536, 65'537, 300'000, 5}) {
    EXPECT_TRUE(graph.matches_at({size})) << size;
  }
  EXPECT_EQ(graph.kernel_count(), 1);
  EXPECT_EQ(graph.variant_count(), 3);
}

TEST(VaryingSizes, AShortInnerLoopIsPinnedOnlyOnce) {
  const Compiled graph(R"(
    symbol s0 = 20000
    symbol s1 = 3
    %points = input f32[s0, s1]
    %total = aten::sum.dim_IntList(%points, [1], False, None) -> (f32[s0])
    return %total)");
  EXPECT_TRUE(graph.matches_at({17, 3}));
  EXPECT_EQ(graph.variant_count(), 1);
  for (const int64_t width : {2, 4, 5, 100}) EXPECT_TRUE(graph.matches_at({20'000, width}));
  EXPECT_EQ(graph.variant_count(), 2);
}

TEST(VaryingSizes, ThreadsMayOutgrowAVariantTogether) {
  const Compiled graph(R"(
    %a = input f32[s0, 16]
    %b = input f32[16, 16]
    %product = aten::mm(%a, %b) -> (f32[s0, 16])
    %out = aten::neg(%product) -> (f32[s0, 16])
    return %out)");
  std::atomic<int> mismatches = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int64_t rows = 200; rows < 400; rows += 7)
        mismatches += graph.matches_at({rows}) ? 0 : 1;
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(mismatches, 0);
  EXPECT_EQ(graph.variant_count(), 2);
}

}  // namespace
}  // namespace framejit::runtime
