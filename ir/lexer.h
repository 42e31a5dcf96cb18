#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace framejit::ir {

class ParseError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class TokenKind : uint8_t {
  kEnd,
  kNewline,  // one for any run of blank lines and `#` comments; none before the first token
  kWord,     // relu, aten::add.Tensor
  kValue,    // %3, %x: the text includes the sign
  kInt,      // 12, -3
  kFloat,    // 1.0, -2e-05, inf, -inf, nan
  kString,   // "tanh", with \\, \", \n and \xHH
  kSymbol,   // `->`, or any other single character
};

struct Token {
  TokenKind kind = TokenKind::kEnd;
  std::string_view text;
};

// Splits the IR's text forms into tokens. Cheap to copy, which gives any amount of look-ahead.
class Lexer {
 public:
  explicit Lexer(std::string_view source);

  [[nodiscard]] const Token& peek() const { return token_; }
  [[nodiscard]] bool at(TokenKind kind) const { return token_.kind == kind; }
  [[nodiscard]] bool at(std::string_view text) const { return token_.text == text; }
  Token next();

  // Consumes the next token if it is this one.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string_view expect_word();
  std::string_view expect_value();
  int64_t expect_int();
  double expect_float();  // takes an integer too
  std::string expect_string();
  void expect_line_end();

  // Throws "line L, column C: <message>, found <token>".
  [[noreturn]] void fail(std::string_view message) const;

 private:
  Token scan();
  TokenKind scan_number();
  void scan_name();
  bool skip_blanks();
  std::string_view expect_kind(TokenKind kind, std::string_view what);
  [[nodiscard]] char look(size_t ahead = 0) const;

  std::string_view source_;
  size_t position_ = 0;
  Token token_;
};

// Literals that the lexer reads back exactly.
std::string quote(std::string_view text);
std::string print_float(double value);

}  // namespace framejit::ir
