#include "runtime/changes.h"

#include <set>

#include "guards/tensors.h"
#include "ir/graph_text.h"
#include "tracer/builder.h"

namespace framejit::runtime {
namespace {

using ir::Op;

// It must run none of the user's code, so no `repr` of theirs.
std::string show(PyObject* value) {
  if (value == cpython::empty_slot) return "unbound";
  if (guards::is_tensor(value)) {
    const std::optional<ir::TensorGuard> tensor = guards::describe(guards::unwrap(value));
    if (tensor) return ir::print(tensor->type);
  }
  return tracer::label_of(value);
}

void add(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

void compare_settings(const ir::ThreadState& recorded, Change& change) {
  const auto before = guards::list_settings(recorded);
  const auto now = guards::list_settings(guards::thread_state());
  const auto [old_setting, new_setting] = std::ranges::mismatch(before, now);
  if (old_setting == before.end()) return;
  change = {change.where, old_setting->first, old_setting->second, new_setting->second};
}

void compare_sizes(const tracer::Recording& recording, const ir::Condition& condition,
                   PyObject* sizes, Change& change) {
  change = {change.where};
  std::set<ir::SymbolId> seen;
  for_each_symbol(condition.value, [&](const ir::Symbol& symbol) {
    const int64_t size = PyLong_AsLongLong(items_of(sizes)[symbol.id]);
    if (size == symbol.hint || !seen.insert(symbol.id).second) return;
    add(change.subject, guards::describe_origin(recording.trace, symbol, recording.names));
    add(change.old_value, std::to_string(symbol.hint));
    add(change.new_value, std::to_string(size));
  });
  change.new_value += ", so that " + print(condition) + " fails";
}

void compare_classes(const std::string& recorded, PyTypeObject* type, Change& change) {
  change.old_value = "class " + recorded;
  change.new_value = recorded == type->tp_name ? "a modified or different class of that name"
                                               : std::string("class ") + type->tp_name;
}

// Fills in what the guard's kind allows to be said.
void compare(const tracer::Recording& recording, const ir::Instruction& guard, PyObject* value,
             Change& change) {
  const ir::Trace& trace = recording.trace;
  const auto constant = [&](size_t position) -> PyObject* {
    const ir::Instruction& operand = trace[guard.operands[position]];
    return operand.op == Op::kConstant ? recording.constants[operand.immediate] : nullptr;
  };
  if (value == nullptr && !guard.operands.empty()) value = constant(0);
  if (guard.op == Op::kGuardThreadState) {
    compare_settings(trace.thread_states[guard.immediate], change);
  } else if (value == nullptr) {
    return;
  } else if (guard.op == Op::kGuardCondition) {
    compare_sizes(recording, trace.conditions[guard.immediate], value, change);
  } else if (guard.op == Op::kGuardTensor) {
    change.old_value = ir::print(trace.tensor_guards[guard.immediate].type);
    change.new_value = show(value);
    if (change.new_value == change.old_value) change.new_value += " with other dispatch keys";
  } else if (guard.op == Op::kGuardType) {
    compare_classes(recording.names.classes.at(guard.immediate), Py_TYPE(value), change);
  } else if (guard.op == Op::kGuardClass && PyType_Check(value)) {
    compare_classes(recording.names.classes.at(guard.immediate), as_type(value), change);
  } else if (guard.op == Op::kGuardSize) {
    change = {change.where, "len(" + change.subject + ")", std::to_string(guard.immediate),
              std::to_string(Py_SIZE(value))};
  } else if (guard.op == Op::kBindSize) {
    change.old_value = std::to_string(trace.sizes[guard.immediate].hint());
    change.new_value = show(value);
  } else if ((guard.op == Op::kGuardIs || guard.op == Op::kGuardEqual) && constant(1) != nullptr) {
    change.old_value = show(constant(1));
    change.new_value = show(value);
    if (change.new_value == change.old_value) change.new_value = "another object of that kind";
  }
}

}  // namespace

Change describe_change(const tracer::Recording& recording, const RunResult& result) {
  const ir::ValueId guard = result.stop->instruction;
  Change change{tracer::describe(recording.sites[guard].for_user()),
                guards::describe_subject(recording.trace, guard, recording.names)};
  if (result.stop->kind == Stop::kCall) {
    const bool raises = recording.trace[guard].op == Op::kCall;
    return {change.where, "the outcome of " + change.subject, raises ? "a result" : "an error",
            raises ? "an error" : "a result"};
  }
  compare(recording, recording.trace[guard], result.value.get(), change);
  if (!change.old_value.empty()) return change;
  return {change.where, guards::describe(recording.trace, guard, recording.names), "true", "false"};
}

std::string describe_arguments(size_t count, PyObject* keywords) {
  const auto names = keywords != nullptr ? items_of(keywords) : std::span<PyObject* const>();
  std::string text = std::to_string(count - names.size()) + " positional";
  for (PyObject* name : names) add(text, utf8(name) + "=");
  return "(" + text + ")";
}

}  // namespace framejit::runtime
