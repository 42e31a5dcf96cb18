#include "ir/size_parser.h"

#include <charconv>
#include <optional>

namespace framejit::ir {
namespace {

constexpr int64_t kUndeclaredHint = 8;

std::optional<SymbolId> symbol_named(std::string_view name) {
  if (!name.starts_with('s')) return std::nullopt;
  SymbolId id = 0;
  const auto [end, error] = std::from_chars(name.begin() + 1, name.end(), id);
  return error == std::errc{} && end == name.end() ? std::optional(id) : std::nullopt;
}

Size parse_atom(Lexer& lexer, const DeclaredSymbols& symbols) {
  if (lexer.accept("-")) return -parse_atom(lexer, symbols);
  if (lexer.accept("(")) {
    Size inner = parse_size(lexer, symbols);
    lexer.expect(")");
    return inner;
  }
  if (lexer.at(TokenKind::kInt)) return lexer.expect_int();
  const SymbolId id = parse_symbol_name(lexer);
  const auto declared = symbols.find(id);
  return Size(declared != symbols.end() ? declared->second : Symbol{id, kUndeclaredHint, 2});
}

Size parse_product(Lexer& lexer, const DeclaredSymbols& symbols) {
  Size product = parse_atom(lexer, symbols);
  for (;;) {
    if (lexer.accept("*")) {
      product *= parse_atom(lexer, symbols);
    } else if (lexer.accept("/")) {
      lexer.expect("/");
      const Size divisor = parse_atom(lexer, symbols);
      if (divisor.hint() == 0) lexer.fail("expected a divisor that is not zero");
      product = floor_div(product, divisor);
    } else {
      return product;
    }
  }
}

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

Size parse_size(Lexer& lexer, const DeclaredSymbols& symbols) {
  Size sum = parse_product(lexer, symbols);
  while (lexer.at("+") || lexer.at("-")) {
    const int64_t sign = lexer.next().text == "+" ? 1 : -1;
    sum += sign * parse_product(lexer, symbols);
  }
  return sum;
}

Condition parse_condition(Lexer& lexer, const DeclaredSymbols& symbols) {
  const Size left = parse_size(lexer, symbols);
  if (!lexer.at("=") && !lexer.at("!") && !lexer.at("<") && !lexer.at(">"))
    lexer.fail("expected a comparison");
  const std::string_view relation = lexer.next().text;
  lexer.expect("=");
  const Size right = parse_size(lexer, symbols);
  if (relation == "<") return left <= right;
  if (relation == ">") return left >= right;
  return relation == "=" ? equal(left, right) : !equal(left, right);
}

}  // namespace framejit::ir
