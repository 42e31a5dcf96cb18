// The meaning of PTX's arithmetic, after NVIDIA's "Parallel Thread Execution ISA".
#include "tests/cuda/ptx_operations.h"

#include <immintrin.h>

#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <ranges>
#include <type_traits>

namespace framejit::simulator {
namespace {

template <typename T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(std::is_same_v<T, bool> ? bits & 1 : bits);
  }
}

template <typename T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    // A GPU keeps neither the sign nor the payload of a NaN that it computes.
    return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

// Applies a function of up to four `T`s, which has no state, to each lane.
template <typename T, typename Function>
Compute lanewise(Function /*function*/) {
  return [](Lanes& result, const Lanes& a, const Lanes& b, const Lanes& c, const Lanes& d) {
#pragma GCC ivdep
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const auto at = [lane](const Lanes& lanes) { return from_bits<T>(lanes[lane]); };
      if constexpr (std::is_invocable_v<Function, T>) {
        result[lane] = to_bits(Function{}(at(a)));
      } else if constexpr (std::is_invocable_v<Function, T, T>) {
        result[lane] = to_bits(Function{}(at(a), at(b)));
      } else if constexpr (std::is_invocable_v<Function, T, T, T>) {
        result[lane] = to_bits(Function{}(at(a), at(b), at(c)));
      } else {
        result[lane] = to_bits(Function{}(at(a), at(b), at(c), at(d)));
      }
    }
  };
}

// Calls `visit` with a zero of the type that PTX names so.
template <typename Visit>
Compute with_type(const std::string& type, Visit visit) {
  if (type == "f32") return visit(float{});
  if (type == "f64") return visit(double{});
  if (type == "s8") return visit(int8_t{});
  if (type == "s16") return visit(int16_t{});
  if (type == "s32") return visit(int32_t{});
  if (type == "s64") return visit(int64_t{});
  if (type == "u8") return visit(uint8_t{});
  if (type == "u16" || type == "b16") return visit(uint16_t{});
  if (type == "u32" || type == "b32") return visit(uint32_t{});
  return type == "u64" || type == "b64" ? visit(uint64_t{}) : nullptr;
}

float flush_subnormal(float x) {
  return std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
}

uint16_t to_float16(float x) {
  return std::isnan(x) ? 0x7fff : _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT);
}

uint16_t to_bfloat16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// Negative zero counts as less than zero. A NaN loses unless `kKeepsNan`.
template <typename T, bool kIsMax, bool kKeepsNan>
Compute float_extreme() {
  return lanewise<T>([](T a, T b) {
    if (std::isnan(a) || std::isnan(b)) return kKeepsNan ? a + b : (std::isnan(a) ? b : a);
    const bool is_less = a < b || (a == b && std::signbit(a));
    return is_less == kIsMax ? b : a;
  });
}

template <typename T>
Compute float_arithmetic(const Opcode& op) {
  const std::string& name = op.name;
  if (name == "ex2" && op.has("ftz")) {
    return lanewise<float>([](float a) { return flush_subnormal(std::exp2(a)); });
  }
  if (op.has("ftz") || op.has("sat")) return nullptr;
  if (name == "abs") return lanewise<T>([](T a) { return std::abs(a); });
  if (name == "neg") return lanewise<T>([](T a) { return -a; });
  if (name == "copysign") return lanewise<T>([](T a, T b) { return std::copysign(b, a); });
  if (name == "max") {
    return op.has("NaN") ? float_extreme<T, true, true>() : float_extreme<T, true, false>();
  }
  if (name == "min") {
    return op.has("NaN") ? float_extreme<T, false, true>() : float_extreme<T, false, false>();
  }
  if (name == "div" && (op.has("rn") || op.has("full"))) return lanewise<T>(std::divides<>());
  if (!op.has("rn")) return nullptr;
  if (name == "add") return lanewise<T>(std::plus<>());
  if (name == "sub") return lanewise<T>(std::minus<>());
  if (name == "mul") return lanewise<T>(std::multiplies<>());
  if (name == "fma") return lanewise<T>([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "rcp") return lanewise<T>([](T a) { return 1 / a; });
  return name == "sqrt" ? lanewise<T>([](T a) { return std::sqrt(a); }) : nullptr;
}

// These keep the low bits, whatever the width and the sign.
Compute wrapping_arithmetic(const Opcode& op) {
  using Word = uint64_t;
  static const std::map<std::string, Compute> computations = {
      {"mov", lanewise<Word>([](Word a) { return a; })},
      {"cvta", lanewise<Word>([](Word a) { return a; })},
      {"selp", lanewise<Word>([](Word a, Word b, Word c) { return (c & 1) != 0 ? a : b; })},
      {"and", lanewise<Word>(std::bit_and<>())},
      {"or", lanewise<Word>(std::bit_or<>())},
      {"xor", lanewise<Word>(std::bit_xor<>())},
      {"not", lanewise<Word>(std::bit_not<>())},
  };
  static const std::map<std::string, Compute> on_integers = {
      {"add", lanewise<Word>(std::plus<>())},
      {"sub", lanewise<Word>(std::minus<>())},
      {"neg", lanewise<Word>(std::negate<>())},
      {"mul.lo", lanewise<Word>(std::multiplies<>())},
      {"mad.lo", lanewise<Word>([](Word a, Word b, Word c) { return (a * b) + c; })},
  };
  if (computations.contains(op.name)) return computations.at(op.name);
  const std::string& type = op.types.front();
  const auto found =
      on_integers.find(op.modifiers.empty() ? op.name : op.name + "." + op.modifiers[0]);
  const bool is_integer = (type[0] == 's' || type[0] == 'u') && !type.ends_with("x2");
  return is_integer && found != on_integers.end() ? found->second : nullptr;
}

template <typename T>
Compute integer_arithmetic(const Opcode& op) {
  using Word = uint64_t;
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
  static constexpr uint32_t kBits = 8 * sizeof(T);
  const std::string& name = op.name;
  if (name == "min") return lanewise<T>([](T a, T b) { return std::min(a, b); });
  if (name == "max") return lanewise<T>([](T a, T b) { return std::max(a, b); });
  if (name == "abs") return lanewise<T>([](T a) { return a > 0 ? to_bits(a) : -to_bits(a); });
  if (name == "div") return lanewise<T>([](T a, T b) { return b == 0 ? T(-1) : T(Wide(a) / b); });
  if (name == "rem") return lanewise<T>([](T a, T b) { return b == 0 ? T(-1) : T(Wide(a) % b); });
  if (name == "mul" && op.has("hi")) {
    return lanewise<T>([](T a, T b) { return T((Wide(a) * b) >> kBits); });
  }
  if ((name == "mul" || name == "mad") && op.has("wide")) {  // a missing operand is zero
    return lanewise<Word>(
        [](Word a, Word b, Word c) { return (to_bits(T(a)) * to_bits(T(b))) + c; });
  }
  // Counts, positions and lengths have 32 bits, whatever the type.
  if (name == "shl") {
    return lanewise<Word>([](Word a, Word n) {
      return static_cast<uint32_t>(n) < kBits ? a << static_cast<uint32_t>(n) : 0;
    });
  }
  if (name == "shr") {
    return lanewise<Word>([](Word a, Word n) {
      const T shifted = T(a) >> std::min(static_cast<uint32_t>(n), kBits - 1);
      return std::is_signed_v<T> || static_cast<uint32_t>(n) < kBits ? shifted : T(0);
    });
  }
  if (name != "bfe") return nullptr;
  return lanewise<Word>([](Word a, Word position, Word length) {
    const Wide field = Wide(T(a)) >> std::min<uint32_t>(position & 0xff, kBits);
    const uint32_t unused = 128 - std::min<uint32_t>(length & 0xff, kBits);
    return unused == 128 ? T(0) : T(Wide(__uint128_t(field) << unused) >> unused);
  });
}

Compute bit_rearrangement(const Opcode& op) {
  using Word = uint32_t;
  if (op.types.front() == "f16" && op.modifiers.empty()) {
    if (op.name == "abs") return lanewise<Word>([](Word a) { return a & 0x7fff; });
    if (op.name == "neg") return lanewise<Word>([](Word a) { return a ^ 0x8000; });
  }
  if (op.name == "prmt" && op.modifiers.empty()) {
    return lanewise<Word>([](Word a, Word b, Word selectors) {
      Word result = 0;
      for (int place = 0; place < 4; ++place, selectors >>= 4) {
        Word byte = ((uint64_t{b} << 32 | a) >> (8 * (selectors & 7))) & 0xff;
        if ((selectors & 8) != 0) byte = byte >= 0x80 ? 0xff : 0;
        result |= byte << (8 * place);
      }
      return result;
    });
  }
  if (op.name != "shf" || !op.has("wrap")) return nullptr;
  if (op.has("r")) {
    return lanewise<Word>(
        [](Word a, Word b, Word n) { return (uint64_t{b} << 32 | a) >> (n & 31); });
  }
  return lanewise<Word>(
      [](Word a, Word b, Word n) { return ((uint64_t{b} << 32 | a) << (n & 31)) >> 32; });
}

template <typename T>
Compute comparison(const Opcode& op) {
  static const std::map<std::string, Compute> relations = {
      {"eq", lanewise<T>([](T a, T b) { return a == b; })},
      {"ne", lanewise<T>([](T a, T b) { return a < b || a > b; })},
      {"lt", lanewise<T>([](T a, T b) { return a < b; })},
      {"le", lanewise<T>([](T a, T b) { return a <= b; })},
      {"gt", lanewise<T>([](T a, T b) { return a > b; })},
      {"ge", lanewise<T>([](T a, T b) { return a >= b; })},
      {"equ", lanewise<T>([](T a, T b) { return !(a < b || a > b); })},
      {"neu", lanewise<T>([](T a, T b) { return a != b; })},
      {"ltu", lanewise<T>([](T a, T b) { return !(a >= b); })},
      {"leu", lanewise<T>([](T a, T b) { return !(a > b); })},
      {"gtu", lanewise<T>([](T a, T b) { return !(a <= b); })},
      {"geu", lanewise<T>([](T a, T b) { return !(a < b); })},
      {"num", lanewise<T>([](T a, T b) { return !std::isunordered(a, b); })},
      {"nan", lanewise<T>([](T a, T b) { return std::isunordered(a, b); })},
  };
  const auto found = relations.find(op.modifiers.front());
  return op.modifiers.size() == 1 && found != relations.end() ? found->second : nullptr;
}

template <typename From, typename To>
Compute conversion(const Opcode& op) {
  if (op.has("sat") || op.has("ftz")) return nullptr;
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (!op.has("rzi")) return nullptr;
    return lanewise<From>([](From a) {
      using Limits = std::numeric_limits<To>;
      if (std::isnan(a))
        return sizeof(From) == 4 && sizeof(To) < 8 ? To(0) : To(1ULL << (8 * sizeof(To) - 1));
      if (a >= From(Limits::max())) return Limits::max();
      return a <= From(Limits::min()) ? Limits::min() : To(a);
    });
  } else if constexpr (std::is_floating_point_v<From> && std::is_same_v<From, To>) {
    if (op.has("rni")) return lanewise<From>([](From a) { return std::nearbyint(a); });
    if (op.has("rzi")) return lanewise<From>([](From a) { return std::trunc(a); });
    if (op.has("rmi")) return lanewise<From>([](From a) { return std::floor(a); });
    return op.has("rpi") ? lanewise<From>([](From a) { return std::ceil(a); }) : nullptr;
  } else {
    if (!op.modifiers.empty() && !op.has("rn")) return nullptr;
    return lanewise<From>([](From a) { return static_cast<To>(a); });
  }
}

Compute find_conversion(const Opcode& op) {
  const std::string& to = op.types[0];
  const std::string& from = op.types[1];
  if (from == "f16" && to == "f32") {
    return lanewise<uint16_t>([](uint16_t a) { return _cvtsh_ss(a); });
  }
  if (from == "f16" && to == "f64") {
    return lanewise<uint16_t>([](uint16_t a) { return double{_cvtsh_ss(a)}; });
  }
  if (from == "bf16" && to == "f32") {
    return lanewise<uint16_t>([](uint16_t a) { return uint32_t{a} << 16; });
  }
  if (from == "f32" && op.modifiers == std::vector<std::string>{"rn"}) {
    if (to == "f16") return lanewise<float>([](float a) { return to_float16(a); });
    if (to == "bf16x2") {
      return lanewise<float>(
          [](float a, float b) { return uint32_t{to_bfloat16(a)} << 16 | to_bfloat16(b); });
    }
  }
  return with_type(from, [&]<typename From>(From) {
    return with_type(to, [&]<typename To>(To) { return conversion<From, To>(op); });
  });
}

}  // namespace

int bytes_of(const std::string& type) {
  if (type == "pred") return 1;
  const size_t digits = type.find_first_of("123456789");
  return std::stoi(type.substr(digits)) / 8 * (type.ends_with("x2") ? 2 : 1);
}

Opcode::Opcode(std::string_view text) {
  constexpr std::string_view kTypes =
      " pred b8 b16 b32 b64 s8 s16 s32 s64 u8 u16 u32 u64 s16x2 u16x2 f16 f16x2 bf16 bf16x2 f32"
      " f32x2 f64 ";
  for (const auto piece : std::views::split(text, '.')) {
    std::string part(piece.begin(), piece.end());
    if (name.empty()) {
      name = std::move(part);
    } else {
      const bool is_type = kTypes.find(" " + part + " ") != std::string_view::npos;
      (is_type ? types : modifiers).push_back(std::move(part));
    }
  }
}

Compute find_computation(const Opcode& opcode) {
  if (opcode.types.empty()) return nullptr;
  if (opcode.name == "cvt") return find_conversion(opcode);
  if (const Compute found = wrapping_arithmetic(opcode)) return found;
  if (const Compute found = bit_rearrangement(opcode)) return found;
  return with_type(opcode.types.front(), [&]<typename T>(T) {
    if (opcode.name == "setp") return comparison<T>(opcode);
    if constexpr (std::is_floating_point_v<T>) {
      return float_arithmetic<T>(opcode);
    } else {
      return integer_arithmetic<T>(opcode);
    }
  });
}

Compute find_atomic(const Opcode& opcode) {
  if (opcode.has("add") && opcode.types.front() == "f32") {
    return lanewise<float>(
        [](float a, float b) { return flush_subnormal(flush_subnormal(a) + flush_subnormal(b)); });
  }
  return with_type(opcode.types.front(), [&]<typename T>(T) -> Compute {
    if (opcode.has("cas")) return lanewise<T>([](T old, T a, T b) { return old == a ? b : old; });
    if (!opcode.has("add")) return nullptr;
    return std::is_integral_v<T> ? lanewise<uint64_t>(std::plus<>()) : lanewise<T>(std::plus<>());
  });
}

}  // namespace framejit::simulator
