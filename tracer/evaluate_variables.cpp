// Instructions on locals, cells, globals and imports, and the making of functions.
#include "tracer/cpython/internals.h"
#include "tracer/cpython/layout.h"
#include "tracer/evaluator.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using cpython::Instruction;
using cpython::Opcode;

Value namespace_of(Tracer& t, Py_ssize_t offset) {
  const Value names = t.heap.fixed_field(t.frames.top().function, offset);
  if (t.values.guard_type(names) != &PyDict_Type) throw GiveUp{"the globals are not a plain dict"};
  return names;
}

Value load_builtin(Tracer& t, PyObject* name) {
  if (const Value value =
          t.heap.find(namespace_of(t, cpython::kFunctionBuiltins), t.values.constant(name))) {
    return value;
  }
  const Value message = t.values.text("name '" + utf8(name) + "' is not defined");
  raise_new(t, PyExc_NameError,
            Arguments({message, t.values.constant(name)}, known_object("('name',)")));
}

Value load_global(Tracer& t, PyObject* name) {
  const Frame& frame = t.frames.top();
  if (fj_is_code_hidden(frame.code.object) != 0) {  // A stand-in's globals never change.
    PyObject* global = PyDict_GetItem(PyFunction_GET_GLOBALS(frame.function.object), name);
    return t.values.constant(global != nullptr ? global
                                               : PyDict_GetItem(known_object("BUILTINS"), name));
  }
  const Value value =
      t.heap.find(namespace_of(t, cpython::kFunctionGlobals), t.values.constant(name));
  return value ? value : load_builtin(t, name);
}

Value bound_or_raise(Tracer& t, Value value, int slot) {
  if (value) return value;
  const PyCodeObject* code = code_of(t.frames.top());
  const std::string name = utf8(PyTuple_GET_ITEM(code->co_localsplusnames, slot));
  const std::string problem = "' where it is not associated with a value";
  if (slot < code->co_nlocalsplus - code->co_nfreevars) {
    raise_new(t, PyExc_UnboundLocalError, "cannot access local variable '" + name + problem);
  }
  raise_new(t, PyExc_NameError,
            "cannot access free variable '" + name + problem + " in enclosing scope");
}

// An earlier trace may have left the variable empty.
Value load_local(Tracer& t, int slot, bool may_be_empty) {
  Value& local = t.frames.top().slots[slot];
  if (local) local = t.values.adopt(local);
  const bool is_empty = may_be_empty && local &&
                        t.values.recording().trace[local.id].op == ir::Op::kInput &&
                        t.values.is_same_object(local, t.values.or_empty({}));
  return bound_or_raise(t, is_empty ? Value{} : local, slot);
}

void push_variable(Tracer& t, Value value, PyObject* name) {
  if (fj_is_code_hidden(t.frames.top().code.object) == 0) t.values.name(value, name);
  t.frames.push(value);
}

Value make_cell(Tracer& t, Value contents) {
  const Value cell = t.values.allocate(t.values.known("types.CellType"),
                                       contents ? Arguments{contents} : Arguments{});
  t.heap.remember(cell, cpython::kCellContents, contents);
  return cell;
}

void copy_free_variables(Tracer& t, int count) {
  Frame& frame = t.frames.top();
  const Value closure = t.heap.fixed_field(frame.function, cpython::kFunctionClosure);
  for (int index = 0; index < count; ++index) {
    frame.slots[code_of(frame)->co_nlocalsplus - count + index] = t.heap.item(closure, index);
  }
}

Value make_function(Tracer& t, int parts) {
  const auto pop_if = [&](int part) { return (parts & part) != 0 ? t.frames.pop() : Value{}; };
  const Value code = t.frames.pop();
  const Value closure = pop_if(cpython::kClosure);
  const Value annotations = pop_if(cpython::kAnnotations);
  const Value keyword_defaults = pop_if(cpython::kKeywordDefaults);
  const Value defaults = pop_if(cpython::kDefaults);
  const Value globals = namespace_of(t, cpython::kFunctionGlobals);
  const Value builtins = namespace_of(t, cpython::kFunctionBuiltins);
  Arguments arguments{code, globals};
  for (const Value part : {defaults, keyword_defaults, annotations, closure}) {
    arguments.values.push_back(t.values.or_empty(part));
  }
  const Value function = t.values.allocate(t.values.known("natives.new_function"), arguments);
  t.heap.remember_fixed(function, cpython::kFunctionGlobals, globals);
  t.heap.remember_fixed(function, cpython::kFunctionBuiltins, builtins);
  t.heap.remember_fixed(function, cpython::kFunctionClosure, closure);
  t.heap.remember(function, cpython::kFunctionCode, code);
  t.heap.remember(function, cpython::kFunctionDefaults, defaults);
  t.heap.remember(function, cpython::kFunctionKeywordDefaults, keyword_defaults);
  return function;
}

void delete_global(Tracer& t, Value name) {
  const Value globals = namespace_of(t, cpython::kFunctionGlobals);
  if (!t.heap.find(globals, name)) throw GiveUp{"it deletes a global that is not defined"};
  t.heap.erase(globals, name);
}

void import_name(Tracer& t, PyObject* name) {
  const Values operands = t.frames.pop(2);
  await_call(t, ir::Continuation::kPush, "standins.import_name",
             {load_builtin(t, intern("__import__")), t.values.constant(name),
              namespace_of(t, cpython::kFunctionGlobals), operands[1], operands[0]});
}

}  // namespace

bool run_variable_instruction(Tracer& t, const Instruction& instruction) {
  FrameStack& stack = t.frames;
  const int index = instruction.argument;
  const auto slot = [&]() -> Value& { return stack.top().slots[index]; };
  const auto name = [&] {
    return PyTuple_GET_ITEM(code_of(stack.top())->co_localsplusnames, index);
  };
  switch (instruction.opcode) {
    case Opcode::kLoadLocal:
      push_variable(t, load_local(t, index, instruction.flag), name());
      break;
    case Opcode::kTakeLocal:
      stack.push(std::exchange(slot(), {}));
      break;
    case Opcode::kStoreLocal:
      slot() = stack.pop();
      break;
    case Opcode::kDeleteLocal:
      load_local(t, index, true);
      slot() = {};
      break;
    case Opcode::kMakeCell:
      slot() = make_cell(t, slot());
      break;
    case Opcode::kCopyFreeVariables:
      copy_free_variables(t, index);
      break;
    case Opcode::kLoadCell:
      push_variable(t, bound_or_raise(t, t.heap.field(slot(), cpython::kCellContents), index),
                    name());
      break;
    case Opcode::kStoreCell:
      t.heap.set_field(slot(), cpython::kCellContents, stack.pop());
      break;
    case Opcode::kDeleteCell:
      bound_or_raise(t, t.heap.field(slot(), cpython::kCellContents), index);
      t.heap.set_field(slot(), cpython::kCellContents, {});
      break;
    case Opcode::kLoadGlobal:
      if (instruction.flag) stack.push({});
      push_variable(t, load_global(t, instruction.object), instruction.object);
      break;
    case Opcode::kStoreGlobal:
      t.heap.insert(namespace_of(t, cpython::kFunctionGlobals),
                    t.values.constant(instruction.object), stack.pop());
      break;
    case Opcode::kDeleteGlobal:
      delete_global(t, t.values.constant(instruction.object));
      break;
    case Opcode::kLoadBuildClass:
      stack.push(load_builtin(t, intern("__build_class__")));
      break;
    case Opcode::kMakeFunction:
      stack.push(make_function(t, instruction.argument));
      break;
    case Opcode::kImportName:
      import_name(t, instruction.object);
      return true;
    default:
      return false;
  }
  if (instruction.then != Opcode::kNop) {
    return run_variable_instruction(t, {.opcode = instruction.then,
                                        .argument = instruction.then_argument,
                                        .next = instruction.next});
  }
  stack.top().offset = instruction.next;
  return true;
}

}  // namespace framejit::tracer
