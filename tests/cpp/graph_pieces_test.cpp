#include "partition/graph_pieces.h"

#include <gtest/gtest.h>

#include "ir/graph_text.h"
#include "ir/graph_verifier.h"

namespace framejit::partition {
namespace {

using Values = std::vector<ir::GraphValue>;

constexpr std::string_view kGraph = R"(
  %x = input f32[4]
  %a = aten::neg(%x) -> (f32[4])
  %b = aten::add.Tensor(%a, %x, 1) -> (f32[4])
  %c = aten::empty_like(%a) -> (f32[4])
  %d = aten::exp.out(%b, %c) -> (f32[4] same %c) writes(%c)
  %e = aten::mul_.Tensor(%x, %d) -> (f32[4] same %x) writes(%x)
  %f = aten::abs(%a) -> (f32[4])
  return %f)";

std::vector<GraphPiece> split(const std::vector<std::string>& names) {
  return split_at_operators(ir::parse_graph(kGraph), names);
}

// A digit for each piece's operators, after an S if they are splitting ones.
std::string outline(const std::vector<std::string>& names) {
  std::string text;
  for (const GraphPiece& piece : split(names)) {
    ir::verify(piece.calls.graph);
    text += (piece.is_splitting ? " S" : " ") + std::to_string(piece.calls.graph.nodes.size());
  }
  return text;
}

TEST(GraphPieces, NamesMayHaveAnOverload) {
  EXPECT_EQ(outline({"aten::add"}), " 1 S1 4");
  EXPECT_EQ(outline({"aten::add.Tensor"}), " 1 S1 4");
  EXPECT_EQ(outline({"aten::neg.default", "aten::add"}), " S2 4");
  EXPECT_EQ(outline({"aten::add.Scalar", "aten::exp.default", "aten::mul"}), "");
}

TEST(GraphPieces, ALoneAllocationMovesUp) {
  EXPECT_EQ(outline({"aten::add", "aten::exp"}), " 2 S1 S1 2");
}

TEST(GraphPieces, ValuesDieAfterTheirLastPiece) {
  const std::vector<GraphPiece> pieces = split({"aten::add", "aten::exp"});
  EXPECT_EQ(pieces[1].dying, Values{});
  EXPECT_EQ(pieces[2].dying, (Values{2, 3}));
  EXPECT_EQ(pieces[3].dying, (Values{4, 1}));
}

TEST(GraphPieces, OnlyAWriteToTheWholeGraphsInputIsIrreversible) {
  const std::vector<GraphPiece> pieces = split({"aten::exp"});
  EXPECT_FALSE(pieces[1].is_irreversible);
  EXPECT_TRUE(pieces[2].is_irreversible);
}

}  // namespace
}  // namespace framejit::partition
