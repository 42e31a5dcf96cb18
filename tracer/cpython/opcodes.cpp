#include "tracer/cpython/opcodes.h"

#include <opcode.h>

#include <array>
#include <map>

#include "tracer/cpython/py_ref.h"

namespace framejit::cpython {
namespace {

constexpr int kIntrinsicStopIterationError = 3;
constexpr int kIntrinsicUnaryPositive = 5;
constexpr int kIntrinsicListToTuple = 6;

PyObject* module_attribute(const char* module, const std::string& name) {
  // Never released, like the module that holds the same references.
  static auto& cache = *new std::map<std::pair<const char*, std::string>, PyObject*>();
  PyObject*& value = cache[{module, name}];
  if (value == nullptr) {
    const PyRef owner = PyRef::check(PyImport_ImportModule(module));
    value = PyRef::check(PyObject_GetAttrString(owner.get(), name.c_str())).release();
  }
  return value;
}

PyObject* operator_function(const std::string& name) {
  return module_attribute("operator", "__" + name + "__");
}

PyObject* constant_of(const RawInstruction& raw) {
  return PyTuple_GET_ITEM(reinterpret_cast<PyCodeObject*>(raw.code)->co_consts, raw.argument);
}

// In the order of CPython's NB_ constants, and of Py_LT to Py_GE.
constexpr std::array kBinaryNames = {"add", "and", "floordiv", "lshift", "matmul",  "mul", "mod",
                                     "or",  "pow", "rshift",   "sub",    "truediv", "xor"};
constexpr std::array kComparisonNames = {"lt", "le", "eq", "ne", "gt", "ge"};

// Opcodes whose argument needs no translation.
constexpr auto kDirect = [] {
  using enum Opcode;
  std::array<Opcode, 256> table{};
  table[NOP] = table[RESUME] = kNop;
  table[PUSH_NULL] = kPushNull;
  table[COPY] = kCopy;
  table[SWAP] = kSwap;
  table[END_SEND] = kEndSend;
  table[LOAD_FAST] = kLoadLocal;
  table[LOAD_FAST_AND_CLEAR] = kTakeLocal;
  table[STORE_FAST] = kStoreLocal;
  table[DELETE_FAST] = kDeleteLocal;
  table[MAKE_CELL] = kMakeCell;
  table[COPY_FREE_VARS] = kCopyFreeVariables;
  table[LOAD_DEREF] = kLoadCell;
  table[STORE_DEREF] = kStoreCell;
  table[DELETE_DEREF] = kDeleteCell;
  table[LOAD_BUILD_CLASS] = kLoadBuildClass;
  table[STORE_SUBSCR] = kStoreItem;
  table[DELETE_SUBSCR] = kDeleteItem;
  table[BINARY_SLICE] = kLoadSlice;
  table[STORE_SLICE] = kStoreSlice;
  table[UNARY_NOT] = kNot;
  table[BUILD_TUPLE] = kBuildTuple;
  table[BUILD_LIST] = kBuildList;
  table[BUILD_SET] = kBuildSet;
  table[BUILD_MAP] = kBuildMap;
  table[BUILD_SLICE] = kBuildSlice;
  table[BUILD_STRING] = kBuildString;
  table[LIST_APPEND] = kListAppend;
  table[LIST_EXTEND] = kListExtend;
  table[SET_ADD] = kSetAdd;
  table[SET_UPDATE] = kSetUpdate;
  table[MAP_ADD] = kMapAdd;
  table[DICT_UPDATE] = kDictUpdate;
  table[DICT_MERGE] = kDictMerge;
  table[UNPACK_SEQUENCE] = kUnpack;
  table[UNPACK_EX] = kUnpackStarred;
  table[GET_ITER] = kGetIterator;
  table[GET_YIELD_FROM_ITER] = kGetYieldFromIterator;
  table[CALL] = kCall;
  table[RETURN_VALUE] = kReturn;
  table[RETURN_GENERATOR] = kReturnGenerator;
  table[RAISE_VARARGS] = kRaise;
  table[RERAISE] = kReraise;
  table[PUSH_EXC_INFO] = kPushExceptionInfo;
  table[POP_EXCEPT] = kPopException;
  table[CHECK_EXC_MATCH] = kMatchException;
  table[GET_LEN] = kGetLength;
  table[MATCH_KEYS] = kMatchKeys;
  table[MATCH_CLASS] = kMatchClass;
  return table;
}();

Instruction translate_intrinsic(int number) {
  using enum Opcode;
  if (number == kIntrinsicStopIterationError) return {kCheckStopIteration};
  if (number == kIntrinsicUnaryPositive) return {kUnary, 0, false, operator_function("pos")};
  return {number == kIntrinsicListToTuple ? kListToTuple : kUnsupported};
}

Instruction binary_operation(int number) {
  if (number > NB_INPLACE_XOR) return {Opcode::kLoadItem};
  const std::string prefix = number < NB_INPLACE_ADD ? "" : "i";
  return {Opcode::kBinary, 0, false,
          operator_function(prefix + kBinaryNames[number % NB_INPLACE_ADD])};
}

Instruction comparison(int number) {
  return {Opcode::kBinary, 0, false, operator_function(kComparisonNames[number])};
}

// The call that follows the constant `raw`, which holds the names of its keywords.
Instruction call_with_keywords(RawInstruction& raw) {
  PyObject* names = constant_of(raw);
  raw = raw.following();
  return {Opcode::kCall, raw.argument, false, names};
}

// What changed in 3.13.
#if PY_MINOR_VERSION == 12

// What an exhausted loop skips: END_FOR.
constexpr int kLoopEndLength = 1;

Instruction for_call(RawInstruction& /*raw*/, Instruction load) { return load; }

Instruction load_constant(RawInstruction& raw) {
  return {Opcode::kLoadConstant, 0, false, constant_of(raw)};
}

Instruction translate_changed_in_313(RawInstruction& raw) {
  using enum Opcode;
  const int argument = raw.argument;
  // clang-format off
  switch (raw.opcode) {
    case END_FOR: return {kPop, 2};
    case LOAD_CLOSURE: return {kLoadLocal, argument};
    case KW_NAMES: return call_with_keywords(raw);
    case COMPARE_OP: return comparison(argument >> 4);
    case FORMAT_VALUE: return {kFormat, argument & FVC_MASK, (argument & FVS_MASK) != 0};
    case MAKE_FUNCTION: return {kMakeFunction, argument};
    default: return {};
  }
  // clang-format on
}

#else

// What an exhausted loop skips: END_FOR, and the instruction that pops the iterator.
constexpr int kLoopEndLength = 2;

Instruction first_half(RawInstruction& raw, Instruction instruction) {
  raw.next = raw.position + 1;
  return instruction;
}

Instruction second_half(RawInstruction& raw) {
  raw = {raw.code, raw.position - 1};
  return {raw.opcode == COMPARE_OP ? Opcode::kToBool : Opcode::kPushNull};
}

// The null goes above the callable.
Instruction for_call(RawInstruction& raw, Instruction load) {
  return std::exchange(load.flag, false) ? first_half(raw, load) : load;
}

Instruction load_constant(RawInstruction& raw) {
  if (raw.following().opcode == CALL_KW) return call_with_keywords(raw);
  return {Opcode::kLoadConstant, 0, false, constant_of(raw)};
}

Instruction make_function(RawInstruction& raw) {
  constexpr int kAnnotateFunction = 16;
  int parts = 0;
  while (raw.following().opcode == SET_FUNCTION_ATTRIBUTE) {
    raw = raw.following();
    parts |= raw.argument == kAnnotateFunction ? kAnnotations : raw.argument;
  }
  return {Opcode::kMakeFunction, parts};
}

Instruction on_two_locals(Opcode first, Opcode second, int argument) {
  return {
      .opcode = first, .argument = argument >> 4, .then = second, .then_argument = argument & 15};
}

Instruction translate_changed_in_313(RawInstruction& raw) {
  using enum Opcode;
  const int argument = raw.argument;
  // clang-format off
  switch (raw.opcode) {
    case CACHE: return second_half(raw);
    case END_FOR: return {kPop, 1};
    case LOAD_FAST_LOAD_FAST: return on_two_locals(kLoadLocal, kLoadLocal, argument);
    case STORE_FAST_LOAD_FAST: return on_two_locals(kStoreLocal, kLoadLocal, argument);
    case STORE_FAST_STORE_FAST: return on_two_locals(kStoreLocal, kStoreLocal, argument);
    case TO_BOOL: return {kToBool};
    case COMPARE_OP:
      return (argument & 16) != 0 ? first_half(raw, comparison(argument >> 5)) : comparison(argument >> 5);
    case CONVERT_VALUE: return {kConvert, argument};
    case FORMAT_SIMPLE: return {kFormat};
    case FORMAT_WITH_SPEC: return {kFormat, 0, true};
    case MAKE_FUNCTION: return make_function(raw);
    default: return {};
  }
  // clang-format on
}

#endif

// What changed in 3.14.
#if PY_MINOR_VERSION < 14

Instruction translate_changed_in_314(const RawInstruction& raw) {
  using enum Opcode;
  // clang-format off
  switch (raw.opcode) {
    case RETURN_CONST: return {kReturnConstant, 0, false, constant_of(raw)};
    case LOAD_ASSERTION_ERROR: return {kLoadConstant, 0, false, PyExc_AssertionError};
    case BINARY_SUBSCR: return {kLoadItem};
    case BUILD_CONST_KEY_MAP: return {kBuildConstantKeyMap, raw.argument};
    case CALL_FUNCTION_EX: return {kCallUnpacked, 0, (raw.argument & 1) != 0};
    case BEFORE_WITH: return {kBeforeWith};
    case WITH_EXCEPT_START: return {kWithExceptStart, 1};
    default: return {};
  }
  // clang-format on
}

#else

Instruction translate_changed_in_314(const RawInstruction& raw) {
  using enum Opcode;
  const int argument = raw.argument;
  const auto templatelib = [](const char* name) {
    return module_attribute("string.templatelib", name);
  };
  // clang-format off
  switch (raw.opcode) {
    case NOT_TAKEN: return {kNop};
    case POP_ITER: return {kPop, 1};
    case LOAD_FAST_BORROW: return {kLoadLocal, argument};
    case LOAD_FAST_BORROW_LOAD_FAST_BORROW: return on_two_locals(kLoadLocal, kLoadLocal, argument);
    case LOAD_SMALL_INT: return {kLoadConstant, 0, false, PyLong_FromLong(argument)};  // immortal
    case LOAD_COMMON_CONSTANT:
      return {kLoadConstant, 0, false, items_of(module_attribute("opcode", "_common_constants"))[argument]};
    case CALL_FUNCTION_EX: return {kCallUnpacked, 0, true};
    case LOAD_SPECIAL: return {argument > 1 ? kUnsupported : kLoadContextMethod, 0, argument == 1};
    case WITH_EXCEPT_START: return {kWithExceptStart, 2};
    case BUILD_INTERPOLATION:
      return {kBuildInterpolation, argument >> 2, (argument & 1) != 0, templatelib("Interpolation")};
    case BUILD_TEMPLATE: return {kBuildTemplate, 0, false, templatelib("Template")};
    default: return {};
  }
  // clang-format on
}

#endif

}  // namespace

std::span<const uint8_t> units_of(PyObject* code) {
  const PyRef bytes = PyRef::check(PyCode_GetCode(reinterpret_cast<PyCodeObject*>(code)));
  return {reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes.get())),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes.get()))};
}

RawInstruction::RawInstruction(PyObject* code, uint32_t offset) : code(code), position(offset) {
  const std::span<const uint8_t> units = units_of(code);
  // A prefix passes its value on in a C local, so CPython can only resume at the first one.
  for (;; ++position) {
    opcode = units[2 * position];
    argument = (argument << 8) | units[(2 * position) + 1];
    if (opcode != EXTENDED_ARG) break;
  }
  next = position + 1;
  while (2 * next < units.size() && units[2 * next] == CACHE) ++next;
}

Instruction translate(RawInstruction& raw) {
  using enum Opcode;
  const int argument = raw.argument;
  if (kDirect[raw.opcode] != kUnsupported) return {kDirect[raw.opcode], argument};
  const bool low_bit = (argument & 1) != 0;
  const auto name = [&](int shift) {
    return PyTuple_GET_ITEM(reinterpret_cast<PyCodeObject*>(raw.code)->co_names, argument >> shift);
  };
  const auto jump = [&](Opcode kind, int distance, bool flag = false) {
    return Instruction{.opcode = kind, .flag = flag, .target = raw.next + distance};
  };
  // clang-format off
  switch (raw.opcode) {
    case POP_TOP: return {kPop, 1};
    case LOAD_FAST_CHECK: return {kLoadLocal, argument, true};
    case LOAD_CONST: return load_constant(raw);
    case LOAD_GLOBAL: return for_call(raw, {kLoadGlobal, 0, low_bit, name(1)});
    case STORE_GLOBAL: return {kStoreGlobal, 0, false, name(0)};
    case DELETE_GLOBAL: return {kDeleteGlobal, 0, false, name(0)};
    case LOAD_ATTR: return for_call(raw, {kLoadAttribute, 0, low_bit, name(1)});
    case LOAD_SUPER_ATTR: return for_call(raw, {kLoadSuperAttribute, 0, low_bit, name(2)});
    case STORE_ATTR: return {kStoreAttribute, 0, false, name(0)};
    case DELETE_ATTR: return {kDeleteAttribute, 0, false, name(0)};
    case IMPORT_NAME: return {kImportName, 0, false, name(0)};
    case IMPORT_FROM: return {kImportFrom, 0, false, name(0)};
    case UNARY_NEGATIVE: return {kUnary, 0, false, operator_function("neg")};
    case UNARY_INVERT: return {kUnary, 0, false, operator_function("invert")};
    case BINARY_OP: return binary_operation(argument);
    case IS_OP: return {kIs, 0, low_bit};
    case CONTAINS_OP: return {kContains, 0, low_bit};
    case JUMP_FORWARD: return jump(kJump, argument);
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT: return jump(kJump, -argument);
    case POP_JUMP_IF_TRUE: return jump(kJumpIf, argument, true);
    case POP_JUMP_IF_FALSE: return jump(kJumpIf, argument, false);
    case POP_JUMP_IF_NONE: return jump(kJumpIfNone, argument, true);
    case POP_JUMP_IF_NOT_NONE: return jump(kJumpIfNone, argument, false);
    case SEND: return jump(kSend, argument);
    case CALL_INTRINSIC_1: return translate_intrinsic(argument);
    case MATCH_MAPPING: return {kMatchFlag, Py_TPFLAGS_MAPPING};
    case MATCH_SEQUENCE: return {kMatchFlag, Py_TPFLAGS_SEQUENCE};
    case FOR_ITER: return jump(kForIterate, argument + kLoopEndLength);
    case YIELD_VALUE: return {kYield, 0, (raw.following().argument & 3) > 1};  // RESUME says why
    default: break;
  }
  // clang-format on
  const Instruction instruction = translate_changed_in_313(raw);
  return instruction.opcode != kUnsupported ? instruction : translate_changed_in_314(raw);
}

}  // namespace framejit::cpython
