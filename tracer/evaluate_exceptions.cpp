// The instructions behind `raise`, `try` and `with`.
#include "tracer/evaluator.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using cpython::Instruction;
using cpython::Opcode;

bool is_exception(Tracer& t, Value value) {
  t.values.guard_type(value);
  return PyExceptionInstance_Check(value.object);
}

void run_raise(Tracer& t, int count) {
  if (count == 0) {
    if (!t.frames.handled()) throw GiveUp{"it re-raises its caller's exception"};
    throw Raised{t.frames.handled(), true};
  }
  const Value cause = count == 2 ? t.frames.pop() : Value{};
  const Value exception = t.frames.pop();
  const bool has_ready_cause = !cause || is_exception(t, cause) || cause.object == Py_None;
  if (is_exception(t, exception) && has_ready_cause) {
    if (cause) t.values.mutate(t.values.known("natives.set_cause"), {exception, cause});
    raise(t, exception);
  }
  if (cause)
    return await_call(t, ir::Continuation::kPush, "standins.raise_from", {exception, cause});
  await_call(t, ir::Continuation::kRetry, "standins.as_exception", {exception});
}

bool matches(Tracer& t, Value exception, Value classes) {
  PyTypeObject* type = t.values.guard_type(exception);
  t.values.guard_type(classes);
  bool any = false;
  for (const Value each : PyTuple_Check(classes.object) ? t.heap.items(classes) : Values{classes}) {
    if (!PyExceptionClass_Check(each.object))
      throw GiveUp{"`except` is not given an exception class"};
    any = PyType_IsSubtype(type, t.values.guard_class(each)) != 0 || any;
  }
  return any;
}

// Whether binding it runs no code.
bool is_ordinary_method(PyObject* method) {
  return PyType_HasFeature(Py_TYPE(method), Py_TPFLAGS_METHOD_DESCRIPTOR) != 0 ||
         PyInstanceMethod_Check(method);
}

Value bind_exit(Tracer& t, Value manager) {
  PyObject* exit = find_special(t, manager, "__exit__");
  if (exit == nullptr || find_special(t, manager, "__enter__") == nullptr) {
    throw GiveUp{"`with` is not given a context manager"};
  }
  if (!is_ordinary_method(exit)) throw GiveUp{"__exit__ is not an ordinary method"};
  return bind_descriptor(t, t.values.class_attribute(exit), manager, {});
}

// It is called at once, so a stand-in can do a binding that runs code.
Value bind_enter(Tracer& t, Value manager) {
  PyObject* enter = find_special(t, manager, "__enter__");
  if (enter == nullptr) throw GiveUp{"`with` is not given a context manager"};
  return bind_descriptor(t,
                         is_ordinary_method(enter) ? t.values.class_attribute(enter)
                                                   : t.values.known("standins.enter_context"),
                         manager, {});
}

void enter_context(Tracer& t) {
  const Value manager = t.frames.pop();
  t.frames.push(bind_exit(t, manager));
  await(t, ir::Continuation::kPush, [&] { return call_special(t, manager, "__enter__"); });
}

void exit_context_with_exception(Tracer& t, int exit_slots) {
  const Value exception = t.frames.peek();
  const Value exit = t.frames.peek(3 + exit_slots);
  const Value type = t.heap.type_of(exception);
  const Value traceback = t.values.read_late(t.values.known("natives.traceback_of"), {exception});
  await(t, ir::Continuation::kPush, [&] { return call(t, exit, {type, exception, traceback}); });
}

}  // namespace

bool run_exception_instruction(Tracer& t, const Instruction& instruction) {
  FrameStack& stack = t.frames;
  switch (instruction.opcode) {
    case Opcode::kRaise:
      run_raise(t, instruction.argument);
      return true;
    case Opcode::kReraise:
      throw Raised{stack.pop(), true};
    case Opcode::kBeforeWith:
      enter_context(t);
      return true;
    case Opcode::kWithExceptStart:
      exit_context_with_exception(t, instruction.argument);
      return true;
    case Opcode::kLoadContextMethod:
      stack.push((instruction.flag ? bind_exit : bind_enter)(t, stack.pop()));
      stack.push({});
      break;
    case Opcode::kPushExceptionInfo: {
      Value previous = stack.top().handled;
      if (!previous) previous = t.values.query(t.values.known("natives.handled_exception"), {});
      stack.top().handled = std::exchange(stack.peek(), previous);
      stack.push(stack.top().handled);
      break;
    }
    case Opcode::kPopException:
      stack.top().handled = stack.pop();
      break;
    case Opcode::kMatchException: {
      const Value classes = stack.pop();
      stack.push(t.values.boolean(matches(t, stack.peek(), classes)));
      break;
    }
    case Opcode::kCheckStopIteration:
      if (matches(t, stack.peek(), t.values.constant(PyExc_StopIteration))) {
        const Value stop = stack.pop();
        stack.push(t.values.allocate(t.values.constant(PyExc_RuntimeError),
                                     {t.values.text("generator raised StopIteration")}));
        t.values.mutate(t.values.known("natives.chain_exception"), {stack.peek(), stop});
        t.values.mutate(t.values.known("natives.set_cause"), {stack.peek(), stop});
      }
      break;
    default:
      return false;
  }
  stack.top().offset = instruction.next;
  return true;
}

}  // namespace framejit::tracer
