// Damaged text gives an error that says where, or something that prints and parses back.
#include <gmock/gmock.h>

#include <array>
#include <random>
#include <stdexcept>
#include <string>

#include "ir/graph_text.h"
#include "ir/graph_verifier.h"
#include "ir/trace_text.h"
#include "ir/trace_verifier.h"

namespace framejit::ir {
namespace {

constexpr int kMutants = 50'000;

constexpr std::string_view kGraph = R"(symbol s0 = 9
symbol s3 = 1 least 0
fact s3 + 2 <= s0
fact 2*s3 != s0//3
%0 = input f32[s0, 2*(s0//2)]{1, s0}@cuda:0 requires_grad
%1 = input float
%2 = input dtype(9)[4, 8]@device(9)
%3 = aten::mul_.Tensor(%0, %1) -> (f32[4, 8] same %0) writes(%0) grad opaque
%4, %5 = aten::split(%3, -s3, (s0 + 1)//s3) -> (f32[2, 8] view %3, f32[s0 - s3] view %3 + 16)
%6 = lib::all([%4, None], True, -0.0, 1e-05, -inf, "a\"\n\x01", @cpu) -> (?) random
lib::log(%2) -> () may_raise
return %5, %6
)";

constexpr std::string_view kTrace = R"(%0 = input 0
%1 = constant "a \"name\""
segment restart _ {%0 %1 _ _ @0 push | %1 _}
guard_type 37 %0
%2 = lookup %0 %1
guard_tensor f32[s0, 4]{1, s0} requires_grad keys -5 %2
bind_size -s1 %0
guard_condition s1 == s0//2 + 3
guard_thread_state 1 2 3
%3 = query "keywords" %0 %1
%4 = operator (%2: f32[8], %3: float) aten::mul.Tensor(%2, %3) -> (f32[8] view %2 + 1)
%5 = result 0 %4
%6 = box_size 2*s0*s1 + 1
%7 = call await _ locals {%0 %1 _ _ @2 discard |} {%0 %1 %1 %2 @7 iterate | %5} %0 %1 %6
segment deliver %7 {%0 %1 _ _ @2 retry |}
return %7
)";

constexpr auto kOddPieces = std::to_array<std::string_view>(
    {"0", "-1", "255", "4294967296", "9223372036854775807", "-9223372036854775808", "1e999", "1e+",
     "nan", "\\x", "#", "\n", " - ", "*s0", "//s1", "//(s0 - 8)", "s4294967295", " least -1"});

class Mutator {
 public:
  std::string mutate(std::string_view original) {
    std::string text(original);
    for (size_t edits = 1 + below(3); edits > 0; --edits) {
      const size_t place = below(text.size() + 1);
      switch (below(5)) {
        case 0:
          text.erase(place, 1 + below(12));
          break;
        case 1:
          text.replace(place, 1, 1, static_cast<char>(below(256)));
          break;
        case 2: {
          const size_t start = below(original.size());
          text.insert(place, original.substr(start, 1 + below(24)));
          break;
        }
        default:  // Edits of numbers leave the most text readable.
          const size_t digit = std::min(text.find_first_of("0123456789", place), text.size());
          text.replace(digit, 1, kOddPieces[below(kOddPieces.size())]);
      }
    }
    return text;
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }

  std::mt19937 random_{1};  // NOLINT(*-msc32-c,*-msc51-cpp,*-random-generator-seed)
};

template <class Parsed>
void fuzz(std::string_view original, Parsed (*parse)(std::string_view)) {
  ASSERT_EQ(print(parse(original)), original);
  Mutator mutator;
  int parsed_count = 0;
  for (int mutant = 0; mutant < kMutants && !testing::Test::HasFailure(); ++mutant) {
    const std::string text = mutator.mutate(original);
    SCOPED_TRACE(text);
    Parsed parsed;
    try {
      parsed = parse(text);
    } catch (const std::exception& error) {
      EXPECT_NE(dynamic_cast<const ParseError*>(&error), nullptr) << error.what();
      EXPECT_THAT(error.what(), testing::StartsWith("line "));
      continue;
    }
    ++parsed_count;
    EXPECT_NO_THROW(EXPECT_EQ(print(parse(print(parsed))), print(parsed)));
    try {
      verify(parsed);
    } catch (const std::logic_error& error) {
      EXPECT_THAT(error.what(), testing::ContainsRegex("invalid graph|instruction|the trace"));
    }
  }
  EXPECT_GT(parsed_count, kMutants / 50);
}

TEST(ParserFuzz, Graphs) { fuzz(kGraph, parse_graph); }

TEST(ParserFuzz, Traces) { fuzz(kTrace, parse_trace); }

TEST(ParserFuzz, DeepNestingIsAnError) {
  for (const std::string_view opening : {"[", "(", "- "}) {
    std::string text = "aten::f(";
    for (int depth = 0; depth < 1'000'000; ++depth) text += opening;
    EXPECT_THAT([&] { parse_graph(text); },
                testing::ThrowsMessage<ParseError>(testing::HasSubstr("nesting")));
  }
}

}  // namespace
}  // namespace framejit::ir
