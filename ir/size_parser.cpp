#include "ir/size_parser.h"

#include <charconv>
#include <optional>
#include <stdexcept>

namespace framejit::ir {
namespace {

constexpr int64_t kUndeclaredHint = 8;
constexpr int kDeepestNesting = 200;

std::optional<SymbolId> symbol_named(std::string_view name) {
  if (!name.starts_with('s')) return std::nullopt;
  SymbolId id = 0;
  const auto [end, error] = std::from_chars(name.begin() + 1, name.end(), id);
  return error == std::errc{} && end == name.end() ? std::optional(id) : std::nullopt;
}

class SizeParser {
 public:
  SizeParser(Lexer& lexer, const DeclaredSymbols& symbols) : lexer_(lexer), symbols_(symbols) {}

  Size sum(int depth = 0) {
    Size total = product(depth);
    while (lexer_.at("+") || lexer_.at("-")) {
      const int64_t sign = lexer_.next().text == "+" ? 1 : -1;
      total += sign * product(depth);
    }
    return total;
  }

  Condition condition() {
    const Size left = sum();
    if (!lexer_.at("=") && !lexer_.at("!") && !lexer_.at("<") && !lexer_.at(">"))
      lexer_.fail("expected a comparison");
    const std::string_view relation = lexer_.next().text;
    lexer_.expect("=");
    const Size right = sum();
    if (relation == "<") return left <= right;
    if (relation == ">") return left >= right;
    return relation == "=" ? equal(left, right) : !equal(left, right);
  }

 private:
  Size atom(int depth) {
    if (depth > kDeepestNesting) lexer_.fail("expected less nesting");
    if (lexer_.accept("-")) return -atom(depth + 1);
    if (lexer_.accept("(")) {
      Size inner = sum(depth + 1);
      lexer_.expect(")");
      return inner;
    }
    if (lexer_.at(TokenKind::kInt)) return lexer_.expect_int();
    const SymbolId id = parse_symbol_name(lexer_);
    const auto declared = symbols_.find(id);
    return Size(declared != symbols_.end() ? declared->second : Symbol{id, kUndeclaredHint, 2});
  }

  Size product(int depth) {
    Size total = atom(depth);
    for (;;) {
      if (lexer_.accept("*")) {
        total *= atom(depth);
      } else if (lexer_.accept("/")) {
        lexer_.expect("/");
        const Size divisor = atom(depth);
        if (divisor.hint() == 0) lexer_.fail("expected a divisor that is not zero");
        total = floor_div(total, divisor);
      } else {
        return total;
      }
    }
  }

  Lexer& lexer_;
  const DeclaredSymbols& symbols_;
};

}  // namespace

bool is_at_size(const Lexer& lexer) {
  return lexer.at(TokenKind::kInt) || lexer.at("(") || lexer.at("-") ||
         symbol_named(lexer.peek().text);
}

SymbolId parse_symbol_name(Lexer& lexer) {
  const std::optional<SymbolId> id = symbol_named(lexer.peek().text);
  if (!id) lexer.fail("expected a size");
  lexer.next();
  return *id;
}

Size parse_size(Lexer& lexer, const DeclaredSymbols& symbols) try {
  Size size = SizeParser(lexer, symbols).sum();
  if (!size.is_constant()) (void)-size;  // A negative term is printed as a subtraction.
  return size;
} catch (const std::overflow_error&) {
  lexer.fail("expected a size that fits in 64 bits");
}

Condition parse_condition(Lexer& lexer, const DeclaredSymbols& symbols) try {
  Condition condition = SizeParser(lexer, symbols).condition();
  // One form for each condition, so that it prints alike however it was written.
  if (Size& value = condition.value; value.is_constant()) {
    value = condition.hint() == condition.holds_for(0) ? 0 : -1;
  } else if (condition.relation != Condition::Relation::kNotNegative &&
             value.terms().front().coefficient < 0) {
    value = -value;
  }
  print(condition);  // That moves terms to the other side, where they must fit too.
  return condition;
} catch (const std::overflow_error&) {
  lexer.fail("expected sizes that fit in 64 bits");
}

}  // namespace framejit::ir
