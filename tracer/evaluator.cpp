// The evaluator's loop body: control flow, calls and attributes.
#include "tracer/evaluator.h"

#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using cpython::Instruction;
using cpython::Opcode;
using enum ir::Continuation;

// The truth of the top value, popped; or nothing if a call is replacing it by a bool first.
std::optional<bool> pop_truth(Tracer& t) {
  const Value value = t.frames.pop();
  if (PyBool_Check(value.object)) return t.values.branch(value);
  await_call(t, kRetry, "bool", {value});
  return std::nullopt;
}

bool is_null(Value slot) { return cpython::or_null(slot.object) == nullptr; }

// The two slots under a call's arguments hold a callable and its first argument, or a callable and
// a null in either order.
Value pop_callee(Tracer& t, Arguments& arguments) {
  const Values pair = t.frames.pop(2);
  if (is_null(pair[0])) return pair[1];
  if (!is_null(pair[1])) arguments = arguments.after({pair[1]});
  return pair[0];
}

void run_call(Tracer& t, const Instruction& instruction) {
  Arguments arguments(t.frames.pop(instruction.argument), instruction.object);
  const Value callee = pop_callee(t, arguments);
  await(t, kPush, [&] { return call(t, callee, arguments); });
}

void run_unpacked_call(Tracer& t, const Instruction& instruction) {
  Value keywords = instruction.flag ? t.frames.pop() : Value{};
  if (is_null(keywords)) keywords = t.heap.new_dict();
  const Value positional = t.frames.pop();
  const Values pair = t.frames.pop(2);
  const Value callee = pair[is_null(pair[0]) ? 1 : 0];
  if (find_special(t, positional, "__iter__") == nullptr &&
      find_special(t, positional, "__getitem__") == nullptr) {
    throw GiveUp{"the value after * is not iterable"};
  }
  if (!is_list_or_tuple(positional)) {
    return await_call(t, kPush, "standins.call_unpacked", {callee, positional, keywords});
  }
  if (t.heap.has_many_sizes(positional)) {
    return await_call(t, kPush, "standins.call_with_any_count", {callee, positional, keywords});
  }
  Arguments arguments(t.heap.items(positional));
  std::vector<PyObject*> names;
  for (const Value name : t.heap.keys(keywords)) {
    if (!PyUnicode_CheckExact(name.object)) throw GiveUp{"a keyword is not a str"};
    names.push_back(name.object);
    arguments.values.push_back(t.heap.find(keywords, name));
  }
  if (!names.empty()) arguments.keywords = t.values.constant(tuple_of(names)).object;
  await(t, kPush, [&] { return call(t, callee, arguments); });
}

void load_super_attribute(Tracer& t, const Instruction& instruction) {
  const Values operands = t.frames.pop(3);
  const Value name = t.values.constant(instruction.object);
  if (!is_known(operands[0].object, "super")) throw GiveUp{"`super` is not the builtin"};
  t.values.guard_identity(operands[0]);
  if (instruction.flag) t.frames.push({});
  await(t, kPush, [&] {
    try {
      return get_super_attribute(t, operands[1], operands[2], name);
    } catch (const Decline&) {
      return call(t, "standins.super_attribute", {operands[1], operands[2], name});
    }
  });
}

void send(Tracer& t) {
  const Value sent = t.frames.pop();
  const Value receiver = t.frames.peek();
  if (t.values.is_same_object(sent, t.values.none()))
    return await_call(t, kSend, "next", {receiver});
  await_call(t, kSend, "standins.call_method", {receiver, t.values.constant(intern("send")), sent});
}

Value converter(Tracer& t, int conversion) {
  return t.heap.item(t.values.known("None, str, repr, ascii"), conversion);
}

Value leave_frame(Tracer& t, Value result) {
  const std::span<const Frame> frames = t.frames.all();
  const ir::Continuation waiting =
      frames.size() > 1 ? frames[frames.size() - 2].continuation : kPush;
  const bool stops = frames.back().generator && waiting != kIterate && waiting != kSend;
  // The guard may restart this instruction, so it comes before any effect.
  const bool has_value = stops && !t.values.is_same_object(result, t.values.none());
  const Frame frame = t.frames.leave();
  if (t.frames.empty()) return result;
  finish_generator(t, frame);
  if (stops) raise_new(t, PyExc_StopIteration, has_value ? Arguments{result} : Arguments{});
  if (frame.generator) {
    end_iteration(t, result);
  } else {
    deliver(t, result);
  }
  return {};
}

// Instructions that are one call of a builtin.
bool run_protocol_instruction(Tracer& t, const Instruction& instruction) {
  FrameStack& stack = t.frames;
  const auto name = [&] { return t.values.constant(instruction.object); };
  switch (instruction.opcode) {
    case Opcode::kLoadAttribute: {
      const Value object = stack.pop();
      if (instruction.flag) stack.push({});  // The bound method stays virtual.
      await_call(t, kPush, "getattr", {object, name()});
      break;
    }
    case Opcode::kStoreAttribute: {
      const Values v = stack.pop(2);
      await_call(t, kDiscard, "setattr", {v[1], name(), v[0]});
      break;
    }
    case Opcode::kDeleteAttribute:
      await_call(t, kDiscard, "delattr", {stack.pop(), name()});
      break;
    case Opcode::kLoadItem:
      await_call(t, kPush, "operator.getitem", Arguments(stack.pop(2)));
      break;
    case Opcode::kStoreItem: {
      const Values v = stack.pop(3);
      await_call(t, kDiscard, "operator.setitem", {v[1], v[2], v[0]});
      break;
    }
    case Opcode::kDeleteItem:
      await_call(t, kDiscard, "operator.delitem", Arguments(stack.pop(2)));
      break;
    case Opcode::kLoadSlice: {
      const Values v = stack.pop(3);
      await_call(t, kPush, "operator.getitem", {v[0], call(t, "slice", {v[1], v[2]})});
      break;
    }
    case Opcode::kStoreSlice: {
      const Values v = stack.pop(4);
      await_call(t, kDiscard, "operator.setitem", {v[1], call(t, "slice", {v[2], v[3]}), v[0]});
      break;
    }
    case Opcode::kUnary:
    case Opcode::kBinary: {
      const Arguments operands(stack.pop(instruction.opcode == Opcode::kUnary ? 1 : 2));
      await(t, kPush, [&] { return call(t, name(), operands); });
      break;
    }
    case Opcode::kContains: {
      const Values v = stack.pop(2);
      await_call(t, kPush, instruction.flag ? "standins.lacks" : "operator.contains", {v[1], v[0]});
      break;
    }
    case Opcode::kGetYieldFromIterator:
      if (PyCoro_CheckExact(stack.peek().object)) throw GiveUp{"it yields from a coroutine"};
      [[fallthrough]];
    case Opcode::kGetIterator:
      await_call(t, kPush, "iter", {stack.pop()});
      break;
    case Opcode::kForIterate:
      await_call(t, kIterate, "next", {stack.peek()});
      break;
    case Opcode::kFormat: {
      const Value spec = instruction.flag ? stack.pop() : t.values.constant(intern(""));
      const Arguments arguments{stack.pop(), spec};
      if (instruction.argument == 0) {
        await_call(t, kPush, "format", arguments);
      } else {
        await_call(t, kPush, "standins.format_converted",
                   arguments.after({converter(t, instruction.argument)}));
      }
      break;
    }
    case Opcode::kConvert:
      await(t, kPush, [&] { return call(t, converter(t, instruction.argument), {stack.pop()}); });
      break;
    case Opcode::kToBool:
      await_call(t, kPush, "bool", {stack.pop()});
      break;
    case Opcode::kBuildString:
      await_call(t, kPush, "natives.concatenate", Arguments(stack.pop(instruction.argument)));
      break;
    case Opcode::kImportFrom:
      await_call(t, kPush, "standins.import_from", {stack.peek(), name()});
      break;
    case Opcode::kGetLength:
      await_call(t, kPush, "len", {stack.peek()});
      break;
    case Opcode::kMatchKeys:
      await_call(t, kPush, "standins.match_keys", {stack.peek(2), stack.peek()});
      break;
    case Opcode::kMatchClass: {
      const Values v = stack.pop(3);
      await_call(t, kPush, "standins.match_class",
                 {v[0], v[1], t.values.integer(instruction.argument), v[2]});
      break;
    }
    case Opcode::kLoadSuperAttribute:
      load_super_attribute(t, instruction);
      break;
    case Opcode::kCall:
      run_call(t, instruction);
      break;
    case Opcode::kCallUnpacked:
      run_unpacked_call(t, instruction);
      break;
    case Opcode::kSend:
      send(t);
      break;
    default:
      return false;
  }
  return true;
}

// Instructions that move values on the stack, test them or jump.
bool run_stack_instruction(Tracer& t, const Instruction& instruction) {
  FrameStack& stack = t.frames;
  uint32_t next = instruction.next;
  switch (instruction.opcode) {
    case Opcode::kNop:
      break;
    case Opcode::kPop:
      stack.pop(instruction.argument);
      break;
    case Opcode::kPushNull:
      stack.push({});
      break;
    case Opcode::kCopy:
      stack.push(stack.peek(instruction.argument));
      break;
    case Opcode::kSwap:
      std::swap(stack.peek(), stack.peek(instruction.argument));
      break;
    case Opcode::kEndSend:
      stack.push(stack.pop(2)[1]);
      break;
    case Opcode::kLoadConstant:
      stack.push(t.values.constant(instruction.object));
      break;
    case Opcode::kIs: {
      const Values v = stack.pop(2);
      stack.push(t.values.boolean(t.values.is_same_object(v[0], v[1]) != instruction.flag));
      break;
    }
    case Opcode::kMatchFlag:
      stack.push(t.values.boolean(
          PyType_HasFeature(t.values.guard_type(stack.peek()), instruction.argument)));
      break;
    case Opcode::kJump:
      stack.top().offset = instruction.target;
      if (instruction.target <= instruction.position) end_loop_iteration(t, instruction.position);
      return true;
    case Opcode::kJumpIfNone:
      if (t.values.is_same_object(stack.pop(), t.values.none()) == instruction.flag)
        next = instruction.target;
      break;
    case Opcode::kJumpIf:
    case Opcode::kNot: {
      const std::optional<bool> truth = pop_truth(t);
      if (!truth) return true;
      if (instruction.opcode == Opcode::kNot) {
        stack.push(t.values.boolean(!*truth));
      } else if (*truth == instruction.flag) {
        next = instruction.target;
      }
      break;
    }
    default:
      return false;
  }
  stack.top().offset = next;
  return true;
}

}  // namespace

void deliver(Tracer& t, Value result) {
  Frame& frame = t.frames.top();
  if (ir::keeps_result(frame.continuation)) t.frames.push(result);
  if (ir::moves_on(frame.continuation)) frame.offset = instruction_of(frame).next;
}

Value step(Tracer& t) {
  const Instruction instruction = instruction_of(t.frames.top());
  switch (instruction.opcode) {
    case Opcode::kReturn:
      return leave_frame(t, t.frames.pop());
    case Opcode::kReturnConstant:
      return leave_frame(t, t.values.constant(instruction.object));
    case Opcode::kReturnGenerator:
      deliver(t, create_generator(t));
      return {};
    case Opcode::kYield: {
      const Value yielded = t.frames.pop();
      suspend_generator(t);
      deliver(t, yielded);
      return {};
    }
    default:
      break;
  }
  for (const auto run : {run_stack_instruction, run_variable_instruction, run_protocol_instruction,
                         run_container_instruction, run_exception_instruction}) {
    if (run(t, instruction)) return {};
  }
  throw GiveUp{"instruction " +
               cpython::opcode_name(t.frames.top().code.object, instruction.position) +
               " is not traced"};
}

}  // namespace framejit::tracer
