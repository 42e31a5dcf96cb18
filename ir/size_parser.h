#pragma once

#include <map>

#include "ir/lexer.h"
#include "ir/sizes/condition.h"

// Reads sizes and conditions as they are printed. Parsers throw ParseError.
namespace framejit::ir {

// A symbol that is not declared is a tensor's size, with some hint.
using DeclaredSymbols = std::map<SymbolId, Symbol>;

bool is_at_size(const Lexer& lexer);
SymbolId parse_symbol_name(Lexer& lexer);
Size parse_size(Lexer& lexer, const DeclaredSymbols& symbols = {});
Condition parse_condition(Lexer& lexer, const DeclaredSymbols& symbols = {});

}  // namespace framejit::ir
