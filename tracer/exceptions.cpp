// Raising exceptions, and finding their handlers.
#include "tracer/cpython/internals.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

void add_traceback(Tracer& t, Value exception, const Frame& frame, uint32_t position) {
  if (fj_is_code_hidden(frame.code.object) != 0) return;
  t.values.mutate(t.values.known("natives.add_traceback"),
                  {exception, frame.function, frame.code, t.values.integer(position)});
}

bool ends_iteration(Tracer& t, Value exception) {
  const ir::Continuation waiting = t.frames.top().continuation;
  return (waiting == ir::Continuation::kIterate || waiting == ir::Continuation::kSend) &&
         PyType_IsSubtype(t.values.guard_type(exception), as_type(PyExc_StopIteration)) != 0;
}

}  // namespace

void raise(Tracer& t, Value exception) {
  t.values.mutate(t.values.known("natives.chain_exception"),
                  {exception, t.values.or_empty(t.frames.handled())});
  throw Raised{exception};
}

void raise_new(Tracer& t, PyObject* type, const Arguments& arguments) {
  raise(t, t.values.allocate(t.values.constant(type), arguments));
}

void raise_new(Tracer& t, PyObject* type, const std::string& message) {
  raise_new(t, type, {t.values.text(message)});
}

bool unwind(Tracer& t, Raised raised) {
  const Value exception = raised.exception;
  while (!t.frames.empty()) {
    Frame& frame = t.frames.top();
    if (ends_iteration(t, exception)) {
      const bool wants_value = frame.continuation == ir::Continuation::kSend;
      const Arguments value_of{exception, t.values.constant(intern("value"))};
      end_iteration(
          t, wants_value ? t.values.read_late(t.values.known("getattr"), value_of) : Value{});
      return true;
    }
    const uint32_t position = instruction_of(frame).position;
    if (!std::exchange(raised.is_reraised, false)) add_traceback(t, exception, frame, position);
    if (const auto handler = cpython::find_handler(frame.code.object, position)) {
      frame.slots.resize(code_of(frame)->co_nlocalsplus + handler->stack_depth);
      if (handler->wants_position)
        t.frames.push(t.values.constant(PyRef::check(fj_new_position(position))));
      t.frames.push(exception);
      frame.offset = handler->target;
      return true;
    }
    finish_generator(t, t.frames.leave());
  }
  return false;
}

}  // namespace framejit::tracer
