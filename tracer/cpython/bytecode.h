// One instruction set for the evaluator, whatever the interpreter's version calls things.
#pragma once

#include <Python.h>

#include <cstdint>
#include <optional>
#include <string>

namespace framejit::cpython {

enum class Opcode : uint8_t {
  kUnsupported,
  kNop,
  kPop,  // `argument` values
  kPushNull,
  kCopy,
  kSwap,
  kEndSend,
  kLoadConstant,
  kLoadLocal,  // `flag`: it may be empty
  kTakeLocal,  // leaves the slot empty, and may push an empty one
  kStoreLocal,
  kDeleteLocal,
  kMakeCell,
  kCopyFreeVariables,
  kLoadCell,
  kStoreCell,
  kDeleteCell,
  kLoadGlobal,  // `flag`: push a null first
  kStoreGlobal,
  kDeleteGlobal,
  kLoadBuildClass,
  kLoadAttribute,       // `flag`: for a call, as two values
  kLoadSuperAttribute,  // `flag`: likewise
  kStoreAttribute,
  kDeleteAttribute,
  kLoadItem,
  kStoreItem,
  kDeleteItem,
  kLoadSlice,
  kStoreSlice,
  kUnary,   // `object` is the function in `operator`
  kBinary,  // likewise; comparisons too
  kNot,
  kToBool,
  kIs,        // `flag`: inverted
  kContains,  // likewise
  kJump,
  kJumpIf,      // the truth of the top value is `flag`
  kJumpIfNone,  // whether the top value is None is `flag`
  kBuildTuple,
  kBuildList,
  kBuildSet,
  kBuildMap,
  kBuildConstantKeyMap,
  kBuildSlice,
  kBuildString,
  kFormat,              // `argument`: 0, or 1 to 3 for !s, !r, !a; `flag`: has a format spec
  kConvert,             // `argument`: likewise
  kBuildInterpolation,  // `argument` and `flag` likewise; `object` is the class
  kBuildTemplate,       // `object` is the class
  kListAppend,
  kListExtend,
  kListToTuple,
  kSetAdd,
  kSetUpdate,
  kMapAdd,
  kDictUpdate,
  kDictMerge,
  kUnpack,
  kUnpackStarred,  // `argument`: count before the star + 256 * count after it
  kGetIterator,
  kGetYieldFromIterator,
  kForIterate,
  kSend,
  kCall,          // `object`: keyword names, or null
  kCallUnpacked,  // `flag`: has a slot for keywords, which may hold a null
  kMakeFunction,  // `argument`: FunctionParts
  kReturn,
  kReturnConstant,
  kReturnGenerator,
  kYield,  // `flag`: part of a `yield from`
  kBeforeWith,
  kLoadContextMethod,  // for a call, as two values; `flag`: `__exit__`, not `__enter__`
  kWithExceptStart,    // `argument`: how many slots `__exit__` takes
  kRaise,
  kReraise,
  kPushExceptionInfo,
  kPopException,
  kMatchException,
  kCheckStopIteration,
  kImportName,
  kImportFrom,
  kGetLength,
  kMatchFlag,  // `argument`: the type flag of sequences or mappings
  kMatchKeys,
  kMatchClass,
};

enum FunctionParts : uint8_t {
  kDefaults = 1,
  kKeywordDefaults = 2,
  kAnnotations = 4,
  kClosure = 8
};

// Positions count code units.
struct Instruction {
  Opcode opcode = Opcode::kUnsupported;
  int argument = 0;
  bool flag = false;
  PyObject* object = nullptr;  // a constant or a name, borrowed
  uint32_t position = 0;       // after any prefixes
  uint32_t next = 0;
  uint32_t target = 0;         // of a jump, or where an exhausted loop or `yield from` goes on
  Opcode then = Opcode::kNop;  // a second load or store of a local
  int then_argument = 0;
};

// The instruction that starts, prefixes included, at `offset`.
Instruction decode(PyObject* code, uint32_t offset);
// Some of the interpreter's instructions push a null, or take a truth value, after their call. That
// is a neutral instruction of its own, at an offset in the first one's inline cache.
bool is_second_half(PyObject* code, uint32_t offset);
std::string opcode_name(PyObject* code, uint32_t position);
// "file:line".
std::string source_location(PyObject* code, uint32_t offset);

struct Handler {
  uint32_t target = 0;
  uint32_t stack_depth = 0;
  bool wants_position = false;
};

std::optional<Handler> find_handler(PyObject* code, uint32_t position);
// Whether an exception at `position` would reach an `except`, `finally` or `with` of the user's.
bool is_protected(PyObject* code, uint32_t position);

}  // namespace framejit::cpython
