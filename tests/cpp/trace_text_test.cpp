#include "ir/trace_text.h"

#include <gmock/gmock.h>

#include <stdexcept>
#include <string>

#include "ir/lexer.h"
#include "ir/trace_verifier.h"

namespace framejit::ir {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const std::string kStart = "%0 = input 0\nsegment restart _ {%0 %0 _ _ @0 push |}\n";

auto is_rejected_because(const char* problem) {
  return ThrowsMessage<std::logic_error>(HasSubstr(problem));
}

TEST(TraceText, PrintsWhatItParsed) {
  const std::string text = R"(%0 = input 0
%1 = input 1
%2 = constant "a \"name\""
segment restart _ {%0 %2 _ _ @0 push | %1 _}
guard_type 37 %0
%3 = lookup %0 %2
guard_tensor f32[2, 4]{1, 2} requires_grad keys -5 %3
guard_thread_state 1 2 3
%4 = query "keywords" %0 %1
%5 = operator (%3: f32[8], %1: float) aten::mul.Tensor(%3, %1) -> (f32[8])
%6 = result 0 %5
%7 = new_tuple %6 %4
%8 = call await _ locals {%0 %2 _ _ @2 discard |} {%0 %2 %1 %3 @7 iterate | %7} %0 %2 %7
segment deliver %8 {%0 %2 _ _ @2 retry |}
return %8
)";
  const Trace trace = parse_trace(text);
  verify(trace);
  EXPECT_EQ(print(trace), text);
}

TEST(TraceText, KnowsWhichGuardBringsEachSymbolIn) {
  const std::string text = kStart + R"(guard_tensor f32[s0, 4] keys 1 %0
bind_size -s1 %0
guard_tensor f32[s0, s2] keys 1 %0
guard_condition s0 == s1
%1 = box_size 2*s0 + 1
jump restart _ {%0 %0 _ _ @0 push | %1}
)";
  const Trace trace = parse_trace(text);
  verify(trace);
  EXPECT_EQ(print(trace), text);
  EXPECT_EQ(trace.symbol_count, 3U);
  EXPECT_EQ(trace.tensor_guards.at(1).first_new_symbol, 2U);
}

TEST(TraceText, SaysWhereTheTextIsWrong) {
  const auto fails_with = [](const char* message) {
    return ThrowsMessage<ParseError>(HasSubstr(message));
  };
  EXPECT_THAT([] { parse_trace("%0 = input 0\nreturn %1\n"); }, fails_with("line 2"));
  EXPECT_THAT([] { parse_trace("frobnicate\n"); }, fails_with("expected an instruction"));
  EXPECT_THAT([] { parse_trace("input 0\n"); }, fails_with("expected a value to define"));
  EXPECT_THAT([] { parse_trace("%0 = input 0\n%0 = input 1\n"); }, fails_with("a new value"));
  EXPECT_THAT([] { parse_trace("%0 = input 0\nsegment restart _ {%0"); }, fails_with("line 2"));
}

TEST(TraceVerifier, RejectsAGuardOnWhatItsOwnSegmentMakes) {
  const std::string made = kStart + "%1 = new_list\n";
  const std::string guard = "guard_size 0 %1\nreturn %1\n";
  EXPECT_THAT([&] { verify(parse_trace(made + guard)); }, is_rejected_because("cannot be hoisted"));
  EXPECT_NO_THROW(verify(parse_trace(made + "segment restart _ {%0 %0 _ _ @0 push |}\n" + guard)));
}

TEST(TraceVerifier, RejectsBrokenStructure) {
  const auto verifying = [](const std::string& text) {
    return [text] { verify(parse_trace(text)); };
  };
  EXPECT_THAT(verifying(kStart), is_rejected_because("neither returns"));
  EXPECT_THAT(verifying(kStart + "return %0\nreturn %0\n"), is_rejected_because("follows the end"));
  EXPECT_THAT(verifying(kStart + "guard_is %0\nreturn %0\n"),
              is_rejected_because("number of operands"));
  EXPECT_THAT(verifying(kStart + "%1 = result 0 %0\nreturn %1\n"), is_rejected_because("confuses"));
  EXPECT_THAT(verifying("%0 = input 0\nreturn %0\n"), is_rejected_because("precedes the first"));
  EXPECT_THAT(verifying(kStart + "%1 = call await _ {%0 %0 _ _ @0 push |} %0 %0\nreturn %1\n"),
              is_rejected_because("between a call"));
}

}  // namespace
}  // namespace framejit::ir
