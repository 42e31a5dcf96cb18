#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace framejit::ir {

// Operations on single elements. Operands have one dtype, which is the result's unless the table
// says otherwise. Half types are only copied, selected and cast: arithmetic on them is in float32.
enum class Primitive : uint8_t {
  kConstant,
  kIndex,  // an address, as an int64
  kLoad,
  kCopy,
  kCast,
  kSelect,
  kNeg,
  kAbs,
  kNot,
  kAdd,
  kSub,
  kMul,
  kMulAdd,
  kDiv,  // integers truncate; a zero divisor gives any value and never traps
  kRem,  // has the dividend's sign
  kMax,  // NaN wins, and the first operand wins a tie
  kMin,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,  // a count outside the width shifts everything out
  kShiftRight,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kCopySign,
  kFloor,
  kCeil,
  kTrunc,
  kRound,  // ties to even
  kSqrt,
  kExp,
  kLog,
  kTanh,
  kErf,
  kExp2,
  kExpm1,
  kLog2,
  kLog10,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAtan2,
  kPow,
};

struct PrimitiveInfo {
  Primitive primitive;
  std::string_view name;  // for a math function, libm's
  int arity;
  int cost;  // roughly, in simple vector instructions
  bool gives_bool = false;
};

inline constexpr auto kPrimitives = std::to_array<PrimitiveInfo>({
    {Primitive::kConstant, "constant", 0, 0},
    {Primitive::kIndex, "index", 0, 1},
    {Primitive::kLoad, "load", 0, 2},
    {Primitive::kCopy, "copy", 1, 0},
    {Primitive::kCast, "cast", 1, 1},
    {Primitive::kSelect, "select", 3, 1},
    {Primitive::kNeg, "neg", 1, 1},
    {Primitive::kAbs, "abs", 1, 1},
    {Primitive::kNot, "not", 1, 1},
    {Primitive::kAdd, "add", 2, 1},
    {Primitive::kSub, "sub", 2, 1},
    {Primitive::kMul, "mul", 2, 1},
    {Primitive::kMulAdd, "muladd", 3, 1},
    {Primitive::kDiv, "div", 2, 6},
    {Primitive::kRem, "fmod", 2, 40},
    {Primitive::kMax, "max", 2, 1},
    {Primitive::kMin, "min", 2, 1},
    {Primitive::kAnd, "and", 2, 1},
    {Primitive::kOr, "or", 2, 1},
    {Primitive::kXor, "xor", 2, 1},
    {Primitive::kShiftLeft, "shl", 2, 2},
    {Primitive::kShiftRight, "shr", 2, 2},
    {Primitive::kEqual, "eq", 2, 1, true},
    {Primitive::kNotEqual, "ne", 2, 1, true},
    {Primitive::kLess, "lt", 2, 1, true},
    {Primitive::kLessEqual, "le", 2, 1, true},
    {Primitive::kCopySign, "copysign", 2, 1},
    {Primitive::kFloor, "floor", 1, 1},
    {Primitive::kCeil, "ceil", 1, 1},
    {Primitive::kTrunc, "trunc", 1, 1},
    {Primitive::kRound, "round", 1, 1},
    {Primitive::kSqrt, "sqrt", 1, 8},
    {Primitive::kExp, "exp", 1, 20},
    {Primitive::kLog, "log", 1, 25},
    {Primitive::kTanh, "tanh", 1, 35},
    {Primitive::kErf, "erf", 1, 25},
    {Primitive::kExp2, "exp2", 1, 40},
    {Primitive::kExpm1, "expm1", 1, 60},
    {Primitive::kLog2, "log2", 1, 60},
    {Primitive::kLog10, "log10", 1, 60},
    {Primitive::kLog1p, "log1p", 1, 35},
    {Primitive::kSin, "sin", 1, 40},
    {Primitive::kCos, "cos", 1, 40},
    {Primitive::kTan, "tan", 1, 60},
    {Primitive::kAsin, "asin", 1, 60},
    {Primitive::kAcos, "acos", 1, 60},
    {Primitive::kAtan, "atan", 1, 60},
    {Primitive::kSinh, "sinh", 1, 60},
    {Primitive::kCosh, "cosh", 1, 60},
    {Primitive::kAtan2, "atan2", 2, 80},
    {Primitive::kPow, "pow", 2, 100},
});

constexpr const PrimitiveInfo& info(Primitive primitive) {
  return kPrimitives[static_cast<size_t>(primitive)];
}

static_assert(
    [] {
      for (const PrimitiveInfo& row : kPrimitives) {
        if (&info(row.primitive) != &row) return false;
      }
      return true;
    }(),
    "the table follows the enum's order");

}  // namespace framejit::ir
