#include "ir/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace framejit::ir {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

}  // namespace

Lexer::Lexer(std::string_view source) : source_(source) {
  skip_blanks();
  token_ = scan();
}

char Lexer::look(size_t ahead) const {
  return position_ + ahead < source_.size() ? source_[position_ + ahead] : '\0';
}

// Returns whether a line ended.
bool Lexer::skip_blanks() {
  bool saw_newline = false;
  for (;;) {
    if (look() == '#') position_ = std::min(source_.find('\n', position_), source_.size());
    if (look() != ' ' && look() != '\t' && look() != '\n') return saw_newline;
    saw_newline |= look() == '\n';
    ++position_;
  }
}

void Lexer::scan_name() {
  for (;;) {
    if (is_letter(look()) || is_digit(look()) || (look() == '.' && is_letter(look(1)))) {
      ++position_;
    } else if (look() == ':' && look(1) == ':') {
      position_ += 2;
    } else {
      return;
    }
  }
}

TokenKind Lexer::scan_number() {
  TokenKind kind = TokenKind::kInt;
  const auto skip_digits_after = [&](size_t prefix) {
    position_ += prefix;
    while (is_digit(look())) ++position_;
  };
  skip_digits_after(1);
  if (look() == '.' && is_digit(look(1))) {
    kind = TokenKind::kFloat;
    skip_digits_after(1);
  }
  if (look() == 'e' && (is_digit(look(1)) || look(1) == '+' || look(1) == '-')) {
    kind = TokenKind::kFloat;
    skip_digits_after(2);
  }
  return kind;
}

Token Lexer::scan() {
  const size_t line_end = position_;
  if (skip_blanks()) return {TokenKind::kNewline, source_.substr(line_end, 0)};
  const size_t start = position_;
  const auto token = [&](TokenKind kind) {
    return Token{kind, source_.substr(start, position_ - start)};
  };
  if (position_ >= source_.size()) return token(TokenKind::kEnd);
  if (is_digit(look()) || (look() == '-' && is_digit(look(1)))) return token(scan_number());
  if (is_letter(look()) || source_.substr(start).starts_with("-inf")) {
    ++position_;
    scan_name();
    const Token word = token(TokenKind::kWord);
    const bool is_float = word.text == "inf" || word.text == "-inf" || word.text == "nan";
    return is_float ? token(TokenKind::kFloat) : word;
  }
  if (look() == '%' && (is_letter(look(1)) || is_digit(look(1)))) {
    ++position_;
    scan_name();
    return token(TokenKind::kValue);
  }
  if (look() == '"') {
    for (++position_; look() != '"'; position_ += look() == '\\' ? 2 : 1) {
      if (position_ >= source_.size()) {
        token_ = {TokenKind::kSymbol, source_.substr(start, 1)};
        fail("expected a string that ends");
      }
    }
    ++position_;
    return token(TokenKind::kString);
  }
  position_ += look() == '-' && look(1) == '>' ? 2 : 1;
  return token(TokenKind::kSymbol);
}

Token Lexer::next() {
  const Token current = token_;
  token_ = scan();
  return current;
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) fail("expected '" + std::string(text) + "'");
}

std::string_view Lexer::expect_kind(TokenKind kind, std::string_view what) {
  if (!at(kind)) fail("expected " + std::string(what));
  return next().text;
}

std::string_view Lexer::expect_word() { return expect_kind(TokenKind::kWord, "a name"); }
std::string_view Lexer::expect_value() { return expect_kind(TokenKind::kValue, "a %value"); }

int64_t Lexer::expect_int() {
  int64_t value = 0;
  if (!at(TokenKind::kInt) ||
      std::from_chars(token_.text.begin(), token_.text.end(), value).ec != std::errc{}) {
    fail("expected a 64-bit integer");
  }
  next();
  return value;
}

double Lexer::expect_float() {
  double value = 0;
  if ((!at(TokenKind::kFloat) && !at(TokenKind::kInt)) ||
      std::from_chars(token_.text.begin(), token_.text.end(), value).ec != std::errc{}) {
    fail("expected a number");
  }
  next();
  return value;
}

std::string Lexer::expect_string() {
  const std::string_view quoted = expect_kind(TokenKind::kString, "a string");
  std::string text;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] != '\\') {
      text += quoted[i];
      continue;
    }
    ++i;
    if (quoted[i] == 'x' && i + 3 < quoted.size()) {
      unsigned code = 0;
      std::from_chars(&quoted[i + 1], &quoted[i + 3], code, 16);
      text += static_cast<char>(code);
      i += 2;
    } else {
      text += quoted[i] == 'n' ? '\n' : quoted[i];
    }
  }
  return text;
}

void Lexer::expect_line_end() {
  if (!at(TokenKind::kEnd)) expect_kind(TokenKind::kNewline, "the end of the line");
}

void Lexer::fail(std::string_view message) const {
  const std::string_view before = source_.substr(0, token_.text.begin() - source_.begin());
  const auto line = 1 + std::ranges::count(before, '\n');
  const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  std::string found = "'" + std::string(token_.text) + "'";
  if (at(TokenKind::kEnd)) found = "the end of the text";
  if (at(TokenKind::kNewline)) found = "the end of the line";
  throw ParseError("line " + std::to_string(line) + ", column " + std::to_string(column) + ": " +
                   std::string(message) + ", found " + found);
}

std::string quote(std::string_view text) {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  std::string quoted = "\"";
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') {
      quoted += {'\\', c};
    } else if (c == '\n') {
      quoted += "\\n";
    } else if (code < ' ') {
      quoted += {'\\', 'x', kHexDigits[code / 16], kHexDigits[code % 16]};
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

std::string print_float(double value) {
  if (std::isnan(value)) return "nan";
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

}  // namespace framejit::ir
