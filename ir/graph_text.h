#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "ir/graph.h"
#include "ir/lexer.h"
#include "ir/size_parser.h"

// The text form of graphs and their parts. Parsers throw ParseError.
//
//   %0 = input f32[4, 8]{1, 4}@cuda:0 requires_grad
//   %1 = input float
//   %2 = aten::mul_.Tensor(%0, %1) -> (f32[4, 8]{1, 4}@cuda:0 same %0) writes(%0) grad opaque
//   %3, %4 = aten::chunk(%2, 2, 0) -> (f32[2, 8] view %2 + 0, f32[2, 8] view %2 + 16)
//   return %3
//
// Contiguous strides and the CPU are left out; an untyped result is `?`. Symbols come first, with
// their hints and any lower bound but 2, and then the facts:
//
//   symbol s0 = 8
//   symbol s1 = 3 least 0
//   fact s1 + 2 <= s0
//   %0 = input f32[s0 - s1, 2*s0]
namespace framejit::ir {

std::string print(const Device& device);
Device parse_device(Lexer& lexer);

std::string print(const TensorType& type);
TensorType parse_tensor_type(Lexer& lexer, const DeclaredSymbols& symbols = {});

// Operand names must be %values.
std::string print(const Call& call, std::span<const std::string> operand_names);
// `operand_position` is asked about each %value, and may be asked about one name many times.
using OperandResolver = std::function<uint32_t(std::string_view name)>;
Call parse_call(Lexer& lexer, const OperandResolver& operand_position,
                const DeclaredSymbols& symbols = {});

std::string print(const Graph& graph);
Graph parse_graph(std::string_view text);

}  // namespace framejit::ir
