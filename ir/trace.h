#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace framejit::ir {

// The index of the instruction that defines a value. Every value is a Python object.
using ValueId = uint32_t;
inline constexpr ValueId kNoValue = std::numeric_limits<ValueId>::max();

// When an instruction runs, and what keeps it alive.
enum class Effect : uint8_t {
  kNone,      // needs no code
  kRead,      // hoisted to the start of its segment; dropped if unused
  kGuard,     // hoisted likewise; leaves through the segment's snapshot if it fails
  kTensor,    // part of the segment's tensor graph
  kAllocate,  // delayed to the segment's end, or until an exit if the object does not escape
  kMutate,    // delayed like the allocation of the object that it changes
  kWrite,     // always delayed to the segment's end
  kControl,   // starts, divides or ends a segment
};

// What an instruction's immediate means.
enum class Immediate : uint8_t {
  kNone,
  kNumber,
  kConstant,
  kKeywords,  // 0, or 1 + the constant that names the trailing arguments
  kTensorGuard,
  kThreadState,
  kOperation,
  kSnapshot,
  kSize,
  kCondition,
};

enum class Op : uint8_t {
  kNop,
  kInput,
  kConstant,
  kClassAttribute,  // a constant that the trace does not own: a guard on its class keeps it alive
  kLoadItem,        // of a list whose size is guarded
  kLoadPointer,     // at a byte offset where an object is sure to be
  kLoadField,       // at a byte offset; fails on null
  kLoadDict,        // an instance's __dict__
  kLookup,          // dict, key; fails if absent
  kQuery,           // a call that changes nothing; fails if it raises
  kQueryError,      // the exception that such a call raises; fails if it returns
  kGuardType,       // the version tag of an object's class
  kGuardClass,      // the version tag of a class
  kGuardIs,
  kGuardIsNot,
  kGuardDistinct,
  kGuardEqual,
  kGuardSize,  // of a list, tuple or dict
  kGuardNull,
  kGuardAbsent,
  kGuardNoAttribute,
  kGuardTensor,
  kGuardThreadState,
  kGuardApart,  // that many one-element tensors lie outside each other and the other operands
  kGuardCondition,
  kBindSize,  // gives an int's value to a symbol, or to a symbol's negation; fails on the wrong
              // sign
  kBoxSize,   // a size as an int; fails if it overflows
  kOperator,
  kResult,
  kNewTuple,
  kNewList,
  kNew,      // a call that only allocates
  kNewDict,  // the __dict__ of a new object, which escapes together with it
  kMutate,   // a call that only changes its first argument
  kWrite,    // a call that only changes the thread's state
  kEscape,   // makes an object real although nothing uses it
  kRelease,  // lets go of an object whose finalizer is due
  kSegment,
  kCheckpoint,   // later operators that fail resume here
  kCall,         // a residual call: callee, keywords, arguments
  kCallRaising,  // one that is expected to raise, which yields the exception
  kReturn,
  kRaise,
  kHandOver,
  kJump,  // goes on in whichever trace starts at the snapshot
};

struct OpInfo {
  Op op;
  std::string_view name;
  Effect effect;
  Immediate immediate;
  int operands;  // a negative count is a minimum
  bool has_value;
};

inline constexpr int kAnyCount = std::numeric_limits<int>::min();

inline constexpr auto kOps = [] {
  using E = Effect;
  using I = Immediate;
  return std::to_array<OpInfo>({
      {Op::kNop, "nop", E::kNone, I::kNone, 0, false},
      {Op::kInput, "input", E::kNone, I::kNumber, 0, true},
      {Op::kConstant, "constant", E::kNone, I::kConstant, 0, true},
      {Op::kClassAttribute, "class_attribute", E::kRead, I::kConstant, 0, true},
      {Op::kLoadItem, "load_item", E::kRead, I::kNumber, 1, true},
      {Op::kLoadPointer, "load_pointer", E::kRead, I::kNumber, 1, true},
      {Op::kLoadField, "load_field", E::kGuard, I::kNumber, 1, true},
      {Op::kLoadDict, "load_dict", E::kGuard, I::kNone, 1, true},
      {Op::kLookup, "lookup", E::kGuard, I::kNone, 2, true},
      {Op::kQuery, "query", E::kGuard, I::kKeywords, -1, true},
      {Op::kQueryError, "query_error", E::kGuard, I::kKeywords, -1, true},
      {Op::kGuardType, "guard_type", E::kGuard, I::kNumber, 1, false},
      {Op::kGuardClass, "guard_class", E::kGuard, I::kNumber, 1, false},
      {Op::kGuardIs, "guard_is", E::kGuard, I::kNone, 2, false},
      {Op::kGuardIsNot, "guard_is_not", E::kGuard, I::kNone, 2, false},
      {Op::kGuardDistinct, "guard_distinct", E::kGuard, I::kNone, -2, false},
      {Op::kGuardEqual, "guard_equal", E::kGuard, I::kNone, 2, false},
      {Op::kGuardSize, "guard_size", E::kGuard, I::kNumber, 1, false},
      {Op::kGuardNull, "guard_null", E::kGuard, I::kNumber, 1, false},
      {Op::kGuardAbsent, "guard_absent", E::kGuard, I::kNone, 2, false},
      {Op::kGuardNoAttribute, "guard_no_attribute", E::kGuard, I::kNone, 2, false},
      {Op::kGuardTensor, "guard_tensor", E::kGuard, I::kTensorGuard, 1, false},
      {Op::kGuardThreadState, "guard_thread_state", E::kGuard, I::kThreadState, 0, false},
      {Op::kGuardApart, "guard_apart", E::kGuard, I::kNumber, -1, false},
      {Op::kGuardCondition, "guard_condition", E::kGuard, I::kCondition, 0, false},
      {Op::kBindSize, "bind_size", E::kGuard, I::kSize, 1, false},
      {Op::kBoxSize, "box_size", E::kRead, I::kSize, 0, true},
      {Op::kOperator, "operator", E::kTensor, I::kOperation, kAnyCount, true},
      {Op::kResult, "result", E::kTensor, I::kNumber, 1, true},
      {Op::kNewTuple, "new_tuple", E::kAllocate, I::kNone, kAnyCount, true},
      {Op::kNewList, "new_list", E::kAllocate, I::kNone, kAnyCount, true},
      {Op::kNew, "new", E::kAllocate, I::kKeywords, -1, true},
      {Op::kNewDict, "new_dict", E::kAllocate, I::kNone, 1, true},
      {Op::kMutate, "mutate", E::kMutate, I::kKeywords, -2, false},
      {Op::kWrite, "write", E::kWrite, I::kKeywords, -1, true},
      {Op::kEscape, "escape", E::kWrite, I::kNone, 1, false},
      {Op::kRelease, "release", E::kWrite, I::kNone, 1, false},
      {Op::kSegment, "segment", E::kControl, I::kSnapshot, 0, false},
      {Op::kCheckpoint, "checkpoint", E::kControl, I::kSnapshot, 0, false},
      {Op::kCall, "call", E::kControl, I::kSnapshot, -2, true},
      {Op::kCallRaising, "call_raising", E::kControl, I::kSnapshot, -2, true},
      {Op::kReturn, "return", E::kControl, I::kNone, 1, false},
      {Op::kRaise, "raise", E::kControl, I::kNone, 1, false},
      {Op::kHandOver, "hand_over", E::kControl, I::kSnapshot, 0, false},
      {Op::kJump, "jump", E::kControl, I::kSnapshot, 0, false},
  });
}();

constexpr const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }

static_assert([] {
  for (const OpInfo& row : kOps) {
    if (&info(row.op) != &row) return false;
  }
  return true;
}());

constexpr bool is_hoisted(Op op) {
  return info(op).effect == Effect::kRead || info(op).effect == Effect::kGuard;
}

constexpr bool has_snapshot(Op op) { return info(op).immediate == Immediate::kSnapshot; }

constexpr bool is_deferred(Op op) {
  const Effect effect = info(op).effect;
  return effect == Effect::kAllocate || effect == Effect::kMutate || effect == Effect::kWrite;
}

struct Instruction {
  Op op = Op::kNop;
  int64_t immediate = 0;
  std::vector<ValueId> operands;
  bool operator==(const Instruction&) const = default;
};

// What a frame does with the result of the call that it waits for.
enum class Continuation : uint8_t {
  kPush,
  kDiscard,
  kRetry,    // push it, and run the instruction again
  kIterate,  // push it; StopIteration ends the loop
  kSend,     // push it; StopIteration ends the `yield from`
  kResume,   // discard it, and run the instruction, which has not begun
};

constexpr bool keeps_result(Continuation waiting) {
  return waiting != Continuation::kDiscard && waiting != Continuation::kResume;
}

constexpr bool moves_on(Continuation waiting) {
  return waiting != Continuation::kRetry && waiting != Continuation::kResume;
}

// How the innermost frame of a snapshot goes on. The others wait for their callee.
enum class Resume : uint8_t {
  kRestart,  // at its instruction
  kDeliver,  // with `value` as its call's result
  kThrow,    // with `value` as its call's exception
  kAwait,    // with whatever the residual call that owns the snapshot gives
};

template <class Slot>
struct BasicFrameState {
  Slot function;
  Slot code;
  Slot generator;  // if the frame is one's
  Slot handled;    // the exception being handled, if the trace set it
  uint32_t offset = 0;
  Continuation continuation = Continuation::kPush;
  std::vector<Slot> slots;  // locals, cells, then the stack
};

// Python's call stack at one point. Slots are value numbers in a trace, and objects after an exit.
template <class Slot>
struct BasicSnapshot {
  std::vector<BasicFrameState<Slot>> frames;  // outermost first
  Resume resume = Resume::kRestart;
  Slot value;
  bool shows_locals = false;  // to the residual call that owns the snapshot

  // The same snapshot with every slot, empty ones included, passed through `convert` in one order.
  template <class Convert>
  auto transform(Convert convert) const {
    BasicSnapshot<decltype(convert(value))> result{{}, resume, convert(value), shows_locals};
    result.frames.reserve(frames.size());
    for (const auto& frame : frames) {
      result.frames.push_back({convert(frame.function), convert(frame.code),
                               convert(frame.generator), convert(frame.handled), frame.offset,
                               frame.continuation});
      result.frames.back().slots.reserve(frame.slots.size());
      for (const Slot& slot : frame.slots) result.frames.back().slots.push_back(convert(slot));
    }
    return result;
  }

  // Visits the slots in the order of `transform`.
  template <class Visit>
  void for_each(Visit visit) const {
    visit(value);
    for (const auto& frame : frames) {
      for (const Slot* slot : {&frame.function, &frame.code, &frame.generator, &frame.handled}) {
        visit(*slot);
      }
      for (const Slot& slot : frame.slots) visit(slot);
    }
  }
};

using FrameState = BasicFrameState<ValueId>;
using Snapshot = BasicSnapshot<ValueId>;

struct TensorGuard {
  TensorType type;
  uint64_t dispatch_keys = 0;
  SymbolId first_new_symbol = 0;  // it and later ones get their values from this tensor
};

// The per-thread settings that change what a torch call does.
struct ThreadState {
  uint64_t included_keys = 0;
  uint64_t excluded_keys = 0;
  uint64_t modes = 0;
  bool operator==(const ThreadState&) const = default;
};

struct Operation {
  Call call;
  std::vector<Graph::Input> operand_types;
};

// One path through a Python call, in program order. It opens with its inputs, and ends with a
// return, a raise, a hand-over or a jump.
struct Trace {
  std::vector<Instruction> instructions;
  std::vector<std::string> constants;  // labels only: the recording holds the objects
  std::vector<TensorGuard> tensor_guards;
  std::vector<ThreadState> thread_states;
  std::vector<Operation> operations;
  std::vector<Snapshot> snapshots;
  std::vector<Size> sizes;
  std::vector<Condition> conditions;
  SymbolId symbol_count = 0;

  const Instruction& operator[](ValueId id) const { return instructions[id]; }
  [[nodiscard]] ValueId size() const { return static_cast<ValueId>(instructions.size()); }
};

}  // namespace framejit::ir
