// Instructions that build and unpack containers.
#include <ranges>

#include "tracer/evaluator.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using cpython::Instruction;
using cpython::Opcode;
using enum ir::Continuation;

void expect_iterable(Tracer& t, Value value, const std::string& before, const std::string& after) {
  if (find_special(t, value, "__iter__") || find_special(t, value, "__getitem__")) return;
  raise_new(t, PyExc_TypeError, before + value.type()->tp_name + after);
}

// Keys that need Python code to hash send the whole display through residual calls.
template <class Fill>
void build_table(Tracer& t, const char* slow_way, const Values& parts, Fill fill) {
  await(t, kPush, [&] {
    try {
      return fill();
    } catch (const Decline&) {
      return call(t, slow_way, Arguments(parts));
    }
  });
}

void build_map(Tracer& t, const Values& pairs) {
  build_table(t, "standins.build_map", pairs, [&] {
    const Value dict = t.heap.new_dict();
    for (size_t key = 0; key < pairs.size(); key += 2)
      t.heap.insert(dict, pairs[key], pairs[key + 1]);
    return dict;
  });
}

void build_constant_key_map(Tracer& t, int count) {
  const Value keys = t.frames.pop();
  t.values.guard_type(keys);
  Values pairs;
  for (const Value value : t.frames.pop(count)) {
    pairs.insert(pairs.end(), {t.heap.item(keys, std::ssize(pairs) / 2), value});
  }
  build_map(t, pairs);
}

void build_set(Tracer& t, const Values& items) {
  build_table(t, "standins.build_set", items, [&] {
    const Value set = t.heap.new_set();
    for (const Value item : items) t.heap.insert(set, item, item);
    return set;
  });
}

Value build_interpolation(Tracer& t, const Instruction& instruction) {
  const Value spec = instruction.flag ? t.frames.pop() : t.values.constant(intern(""));
  const Value conversion = t.heap.item(t.values.known("None, 's', 'r', 'a'"), instruction.argument);
  const Values v = t.frames.pop(2);
  return t.values.allocate(t.values.constant(instruction.object), {v[0], v[1], conversion, spec});
}

Value build_template(Tracer& t, const Instruction& instruction) {
  const Values v = t.frames.pop(2);
  for (const Value tuple : v) t.values.guard_type(tuple);
  Arguments parts{t.heap.item(v[0], 0)};
  for (const Value interpolation : t.heap.items(v[1])) {
    parts.values.push_back(interpolation);
    parts.values.push_back(t.heap.item(v[0], std::ssize(parts.values) / 2));
  }
  return t.values.allocate(t.values.constant(instruction.object), parts);
}

// Each of these is false if a call is first replacing the top value by a plain container.

bool merge_dict(Tracer& t, const Instruction& instruction) {
  const Value source = t.frames.pop();
  const Value target = t.frames.peek(instruction.argument);
  if (t.values.guard_type(source) != &PyDict_Type) {
    if (!find_special(t, source, "keys")) throw GiveUp{"the value after ** is not a mapping"};
    await_call(t, kRetry, "dict", {source});
    return false;
  }
  std::vector<std::pair<Value, Value>> entries;
  for (const Value key : t.heap.keys(source)) {
    if (t.heap.find(target, key) && instruction.opcode == Opcode::kDictMerge) {
      throw GiveUp{"a keyword is given twice"};
    }
    entries.emplace_back(key, t.heap.find(source, key));
  }
  for (const auto& [key, value] : entries) t.heap.insert(target, key, value);
  return true;
}

bool unpack(Tracer& t, int before, std::optional<int> after) {
  const Value source = t.frames.pop();
  expect_iterable(t, source, "cannot unpack non-iterable ", " object");
  const bool is_plain_sequence =
      is_listed(find_special(t, source, "__iter__"), "list.__iter__, tuple.__iter__");
  const Py_ssize_t size = is_plain_sequence ? t.heap.size(source) : -1;
  if (after ? size < before + *after : size != before) {
    await_call(
        t, kRetry, "standins.unpack",
        {source, t.values.integer(before), after ? t.values.integer(*after) : t.values.none()});
    return false;
  }
  Values items = t.heap.items(source);
  if (after) {
    const auto first = items.begin() + before;
    const Value starred = t.heap.new_list({first, items.end() - *after});
    items.insert(items.erase(first, items.end() - *after), starred);
  }
  for (const Value item : items | std::views::reverse) t.frames.push(item);
  return true;
}

// Adds the top `count` values to the container that a comprehension or display is filling.
void add_to_container(Tracer& t, const Instruction& instruction, const char* method, size_t count) {
  const Arguments added(t.frames.pop(count));
  await_call(t, kDiscard, method, added.after({t.frames.peek(instruction.argument)}));
}

}  // namespace

bool run_container_instruction(Tracer& t, const Instruction& instruction) {
  FrameStack& stack = t.frames;
  const int count = instruction.argument;
  bool is_done = false;  // as opposed to left to a call
  switch (instruction.opcode) {
    case Opcode::kBuildTuple:
      await(t, kPush, [&] { return t.heap.new_tuple(stack.pop(count)); });
      break;
    case Opcode::kBuildList:
      await(t, kPush, [&] { return t.heap.new_list(stack.pop(count)); });
      break;
    case Opcode::kListToTuple:
      await(t, kPush, [&] { return t.heap.new_tuple(t.heap.items(stack.pop())); });
      break;
    case Opcode::kBuildSlice:
      await_call(t, kPush, "slice", Arguments(stack.pop(count)));
      break;
    case Opcode::kBuildSet:
      build_set(t, stack.pop(count));
      break;
    case Opcode::kBuildMap:
      build_map(t, stack.pop(size_t{2} * count));
      break;
    case Opcode::kBuildConstantKeyMap:
      build_constant_key_map(t, count);
      break;
    case Opcode::kBuildInterpolation:
      await(t, kPush, [&] { return build_interpolation(t, instruction); });
      break;
    case Opcode::kBuildTemplate:
      await(t, kPush, [&] { return build_template(t, instruction); });
      break;
    case Opcode::kListAppend:
      add_to_container(t, instruction, "list.append", 1);
      break;
    case Opcode::kListExtend:
      expect_iterable(t, stack.peek(), "Value after * must be an iterable, not ", "");
      add_to_container(t, instruction, "list.extend", 1);
      break;
    case Opcode::kSetAdd:
      add_to_container(t, instruction, "set.add", 1);
      break;
    case Opcode::kSetUpdate:
      add_to_container(t, instruction, "set.update", 1);
      break;
    case Opcode::kMapAdd:
      add_to_container(t, instruction, "dict.__setitem__", 2);
      break;
    case Opcode::kDictUpdate:
    case Opcode::kDictMerge:
      is_done = merge_dict(t, instruction);
      break;
    case Opcode::kUnpack:
      is_done = unpack(t, count, std::nullopt);
      break;
    case Opcode::kUnpackStarred:
      is_done = unpack(t, count % 256, count / 256);
      break;
    default:
      return false;
  }
  if (is_done) stack.top().offset = instruction.next;
  return true;
}

}  // namespace framejit::tracer
