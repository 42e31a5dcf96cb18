#include "ir/graph_text.h"

#include <gtest/gtest.h>

#include "ir/graph_verifier.h"

namespace framejit::ir {
namespace {

std::string parse_error(std::string_view text) {
  try {
    parse_graph(text);
  } catch (const ParseError& error) {
    return error.what();
  }
  return "parsed";
}

TEST(GraphText, PrintsWhatItParsed) {
  const std::string text =
      "%0 = input f32[4, 8]{1, 4}@cuda:0 requires_grad\n"
      "%1 = input float\n"
      "%2 = input dtype(9)[]\n"
      "%3 = aten::mul_.Tensor(%0, %1) -> (f32[4, 8] same %0) writes(%0) grad opaque\n"
      "%4, %5 = aten::chunk(%3, 2, -1) -> (f32[2, 8] view %3, f32[2, 8] view %3 + 16)\n"
      "%6 = lib::all([%4, None], True, -0.0, 1e-05, -inf, \"a\\\"\\n\\x01\", @cpu) -> (?) random\n"
      "lib::log(%2) -> () may_raise\n"
      "return %5, %6\n";
  const Graph graph = parse_graph(text);
  verify(graph);
  EXPECT_EQ(print(graph), text);
}

TEST(GraphText, PrintsTheSizesThatItParsed) {
  const std::string text =
      "symbol s0 = 9\n"
      "symbol s3 = 1 least 0\n"
      "fact s3 + 2 <= s0\n"
      "%0 = input f32[s0, 2*(s0//2)]{1, s0}\n"
      "%1 = aten::narrow(%0, 0, -s3, s0 - s3) -> (f32[s0 - s3, 2*(s0//2)]{1, s0} view %0 + s3)\n"
      "return %1\n";
  const Graph graph = parse_graph(text);
  verify(graph);
  EXPECT_EQ(print(graph), text);
  EXPECT_EQ(graph.nodes[0].call.results[0].type->sizes[0].hint(), 8);
}

TEST(GraphText, SaysWhereParsingFailed) {
  EXPECT_EQ(parse_error("%x = input f32[2]\n%y = input f33[2]\nreturn"),
            "line 2, column 12: expected a dtype, found 'f33'");
  EXPECT_EQ(parse_error("# nothing\n%y = aten::relu(%x) -> (f32[2])\nreturn"),
            "line 2, column 19: %x is not defined, found ')'");
}

TEST(GraphVerifier, RejectsAnUntypedOperand) {
  const Graph graph = parse_graph(R"(
    %x = input f32[2]
    %hits = aten::nonzero(%x) -> (?)
    %y = aten::relu(%hits) -> (i64[1, 1])
    return %y)");
  EXPECT_THROW(verify(graph), std::logic_error);
}

TEST(GraphVerifier, RejectsAnInputAsOutput) {
  EXPECT_THROW(verify(parse_graph("%x = input f32[2]\nreturn %x")), std::logic_error);
}

}  // namespace
}  // namespace framejit::ir
