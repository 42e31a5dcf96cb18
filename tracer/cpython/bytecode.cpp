#include "tracer/cpython/bytecode.h"

#include <opcode.h>

#include <array>
#include <map>

#include "tracer/cpython/py_ref.h"

namespace framejit::cpython {
namespace {

constexpr int kIntrinsicStopIterationError = 3;
constexpr int kIntrinsicUnaryPositive = 5;
constexpr int kIntrinsicListToTuple = 6;

PyCodeObject* as_code(PyObject* code) { return reinterpret_cast<PyCodeObject*>(code); }

// Unspecialised bytecode, with zeros for inline caches. The code object keeps it.
std::span<const uint8_t> units_of(PyObject* code) {
  const PyRef bytes = PyRef::check(PyCode_GetCode(as_code(code)));
  return {reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes.get())),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes.get()))};
}

PyObject* operator_function(const std::string& name) {
  // Never released, like the module that holds the same references.
  static auto& cache = *new std::map<std::string, PyObject*>();
  PyObject*& function = cache[name];
  if (function == nullptr) {
    const PyRef module = PyRef::check(PyImport_ImportModule("operator"));
    const std::string special = "__" + name + "__";
    function = PyRef::check(PyObject_GetAttrString(module.get(), special.c_str())).release();
  }
  return function;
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
  table[LOAD_FAST] = table[LOAD_CLOSURE] = kLoadLocal;
  table[LOAD_FAST_AND_CLEAR] = kTakeLocal;
  table[STORE_FAST] = kStoreLocal;
  table[DELETE_FAST] = kDeleteLocal;
  table[MAKE_CELL] = kMakeCell;
  table[COPY_FREE_VARS] = kCopyFreeVariables;
  table[LOAD_DEREF] = kLoadCell;
  table[STORE_DEREF] = kStoreCell;
  table[DELETE_DEREF] = kDeleteCell;
  table[LOAD_BUILD_CLASS] = kLoadBuildClass;
  table[BINARY_SUBSCR] = kLoadItem;
  table[STORE_SUBSCR] = kStoreItem;
  table[DELETE_SUBSCR] = kDeleteItem;
  table[BINARY_SLICE] = kLoadSlice;
  table[STORE_SLICE] = kStoreSlice;
  table[UNARY_NOT] = kNot;
  table[BUILD_TUPLE] = kBuildTuple;
  table[BUILD_LIST] = kBuildList;
  table[BUILD_SET] = kBuildSet;
  table[BUILD_MAP] = kBuildMap;
  table[BUILD_CONST_KEY_MAP] = kBuildConstantKeyMap;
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
  table[MAKE_FUNCTION] = kMakeFunction;
  table[RETURN_VALUE] = kReturn;
  table[RETURN_GENERATOR] = kReturnGenerator;
  table[YIELD_VALUE] = kYield;
  table[BEFORE_WITH] = kBeforeWith;
  table[WITH_EXCEPT_START] = kWithExceptStart;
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

Instruction translate(PyCodeObject* code, int opcode, int argument, uint32_t next) {
  using enum Opcode;
  const bool low_bit = (argument & 1) != 0;
  const auto name = [&](int shift) { return PyTuple_GET_ITEM(code->co_names, argument >> shift); };
  const auto constant = [&] { return PyTuple_GET_ITEM(code->co_consts, argument); };
  const auto jump = [&](Opcode kind, int distance, bool flag = false) {
    return Instruction{.opcode = kind, .flag = flag, .target = next + distance};
  };
  // clang-format off
  switch (opcode) {
    case POP_TOP: return {kPop, 1};
    case LOAD_FAST_CHECK: return {kLoadLocal, argument, true};
    case END_FOR: return {kPop, 2};
    case LOAD_CONST: return {kLoadConstant, 0, false, constant()};
    case RETURN_CONST: return {kReturnConstant, 0, false, constant()};
    case LOAD_ASSERTION_ERROR: return {kLoadConstant, 0, false, PyExc_AssertionError};
    case LOAD_GLOBAL: return {kLoadGlobal, 0, low_bit, name(1)};
    case STORE_GLOBAL: return {kStoreGlobal, 0, false, name(0)};
    case DELETE_GLOBAL: return {kDeleteGlobal, 0, false, name(0)};
    case LOAD_ATTR: return {kLoadAttribute, 0, low_bit, name(1)};
    case LOAD_SUPER_ATTR: return {kLoadSuperAttribute, argument & 2, low_bit, name(2)};
    case STORE_ATTR: return {kStoreAttribute, 0, false, name(0)};
    case DELETE_ATTR: return {kDeleteAttribute, 0, false, name(0)};
    case IMPORT_NAME: return {kImportName, 0, false, name(0)};
    case IMPORT_FROM: return {kImportFrom, 0, false, name(0)};
    case UNARY_NEGATIVE: return {kUnary, 0, false, operator_function("neg")};
    case UNARY_INVERT: return {kUnary, 0, false, operator_function("invert")};
    case BINARY_OP:
      return {kBinary, 0, false, operator_function(std::string(argument < NB_INPLACE_ADD ? "" : "i") +
                                                   kBinaryNames[argument % NB_INPLACE_ADD])};
    case COMPARE_OP: return {kBinary, 0, false, operator_function(kComparisonNames[argument >> 4])};
    case IS_OP: return {kIs, 0, low_bit};
    case CONTAINS_OP: return {kContains, 0, low_bit};
    case JUMP_FORWARD: return jump(kJump, argument);
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT: return jump(kJump, -argument);
    case POP_JUMP_IF_TRUE: return jump(kJumpIf, argument, true);
    case POP_JUMP_IF_FALSE: return jump(kJumpIf, argument, false);
    case POP_JUMP_IF_NONE: return jump(kJumpIfNone, argument, true);
    case POP_JUMP_IF_NOT_NONE: return jump(kJumpIfNone, argument, false);
    case FOR_ITER: return jump(kForIterate, argument + 1);  // An exhausted loop skips its END_FOR.
    case SEND: return jump(kSend, argument);
    case FORMAT_VALUE: return {kFormat, argument & FVC_MASK, (argument & FVS_MASK) != 0};
    case CALL_FUNCTION_EX: return {kCallUnpacked, 0, low_bit};
    case CALL_INTRINSIC_1: return translate_intrinsic(argument);
    case MATCH_MAPPING: return {kMatchFlag, Py_TPFLAGS_MAPPING};
    case MATCH_SEQUENCE: return {kMatchFlag, Py_TPFLAGS_SEQUENCE};
    default: return {kDirect[opcode], argument};
  }
  // clang-format on
}

uint32_t read_varint(const uint8_t*& cursor) {
  uint32_t value = *cursor & 63U;
  while ((*cursor++ & 64U) != 0) value = (value << 6U) | (*cursor & 63U);
  return value;
}

}  // namespace

Instruction decode(PyObject* code, uint32_t offset) {
  const std::span<const uint8_t> units = units_of(code);
  PyObject* keywords = nullptr;
  int argument = 0;
  size_t position = offset;
  // A prefix passes its value on in a C local, so CPython can only resume at the first one.
  for (;; ++position) {
    argument = (argument << 8) | units[(2 * position) + 1];
    if (units[2 * position] == KW_NAMES) {
      keywords = PyTuple_GET_ITEM(as_code(code)->co_consts, std::exchange(argument, 0));
    } else if (units[2 * position] != EXTENDED_ARG) {
      break;
    }
  }
  size_t next = position + 1;
  while (2 * next < units.size() && units[2 * next] == CACHE) ++next;
  Instruction instruction = translate(as_code(code), units[2 * position], argument, next);
  if (keywords != nullptr) instruction.object = keywords;
  if (instruction.opcode == Opcode::kYield) instruction.flag = units[(2 * next) + 1] > 1;
  instruction.position = position;
  instruction.next = next;
  return instruction;
}

std::string opcode_name(PyObject* code, uint32_t position) {
  const PyRef module = PyRef::check(PyImport_ImportModule("opcode"));
  const PyRef names = PyRef::check(PyObject_GetAttrString(module.get(), "opname"));
  return utf8(PyList_GET_ITEM(names.get(), units_of(code)[size_t{2} * position]));
}

std::string source_location(PyObject* code, uint32_t offset) {
  const int line = PyCode_Addr2Line(as_code(code), static_cast<int>(2 * offset));
  return utf8(as_code(code)->co_filename) + ":" +
         std::to_string(line > 0 ? line : as_code(code)->co_firstlineno);
}

std::optional<Handler> find_handler(PyObject* code, uint32_t position) {
  PyObject* table = as_code(code)->co_exceptiontable;
  const auto* cursor = reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(table));
  for (const uint8_t* end = cursor + PyBytes_GET_SIZE(table); cursor < end;) {
    const uint32_t start = read_varint(cursor);
    const uint32_t length = read_varint(cursor);
    const uint32_t target = read_varint(cursor);
    const uint32_t depth_and_flag = read_varint(cursor);
    if (start <= position && position < start + length) {
      return Handler{target, depth_and_flag >> 1U, (depth_and_flag & 1U) != 0};
    }
  }
  return std::nullopt;
}

bool is_protected(PyObject* code, uint32_t position) {
  for (auto handler = find_handler(code, position); handler;
       handler = find_handler(code, handler->target)) {
    if (units_of(code)[size_t{2} * handler->target] == PUSH_EXC_INFO) return true;
  }
  return false;
}

}  // namespace framejit::cpython
