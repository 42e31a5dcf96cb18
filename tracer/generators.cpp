// Generators run in the trace's own frames. The real object is kept up to date at each suspension,
// so that it can escape at any time.
#include <ranges>

#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

void save_frame(Tracer& t, Frame frame, bool has_started) {
  Arguments state{frame.generator, t.values.integer(instruction_of(frame).position),
                  t.values.boolean(has_started), frame.handled};
  for (const Value slot : frame.slots) state.values.push_back(t.values.or_empty(slot));
  t.values.mutate(t.values.known("natives.suspend_generator"), state);
  const Value generator = frame.generator;
  if (cpython::is_protected(frame.code.object, frame.offset)) finalize_when_dropped(t, generator);
  t.heap.set_suspended_frame(generator, std::move(frame));
}

bool has_started(const Frame& frame) {
  return instruction_of(frame).opcode != cpython::Opcode::kReturnGenerator;
}

// For a generator that is older than the trace, or that other code may have resumed.
Frame load_frame(Tracer& t, Value generator) {
  const Value state = t.values.query_unless(Py_None, t.values.known("natives.generator_state"),
                                            {generator}, Builder::Reuse::kNever);
  if (!state)
    throw Decline{"the generator is running or finished, or holds an exception or a finalizer"};
  t.values.guard_type(state);
  const Py_ssize_t position = constant_index(t, t.heap.item(state, 0));
  const Values contents = t.heap.items(t.heap.item(state, 1));
  t.values.guard_identity(contents[1]);
  Frame frame{.function = contents[0],
              .code = t.values.constant(contents[1].object),
              .generator = generator,
              .handled = t.values.none(),
              .offset = static_cast<uint32_t>(position)};
  for (const Value slot : contents | std::views::drop(2))
    frame.slots.push_back(t.values.is_same_object(slot, t.values.or_empty({})) ? Value{} : slot);
  return frame;
}

Frame& frame_to_resume(Tracer& t, Value generator) {
  t.heap.note_read(generator, kGeneratorFrame);
  if (t.heap.suspended_frame(generator) == nullptr)
    t.heap.set_suspended_frame(generator, load_frame(t, generator));
  return *t.heap.suspended_frame(generator);
}

void enter(Tracer& t, Value generator, Frame& frame) {
  t.values.mutate(t.values.known("natives.start_generator"), {generator});
  t.heap.note_write(generator, kGeneratorFrame, {});
  t.frames.enter(std::move(frame));
  t.heap.set_suspended_frame(generator, std::nullopt);
}

Outcome model_send(Tracer& t, Value callee, const Arguments& a) {
  const bool is_send = is_known(callee.object, "types.GeneratorType.send");
  a.expect(is_send ? 2 : 1);
  if (t.heap.is_finished(a[0])) raise_new(t, PyExc_StopIteration, Arguments{});
  Frame& frame = frame_to_resume(t, a[0]);
  const Value sent = is_send ? a[1] : t.values.none();
  if (!has_started(frame) && !t.values.is_same_object(sent, t.values.none())) {
    throw Decline{"it raises"};
  }
  frame.offset = instruction_of(frame).next;
  frame.slots.push_back(sent);
  enter(t, a[0], frame);
  return {};
}

Frame& frame_to_throw_into(Tracer& t, Value generator) {
  Frame& frame = frame_to_resume(t, generator);
  if (!has_started(frame) || instruction_of(frame).flag || frame.handled.object != Py_None)
    throw Decline{"the generator is not at a plain yield"};
  return frame;
}

Outcome model_throw(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(2);
  t.values.guard_type(a[1]);
  if (!PyExceptionInstance_Check(a[1].object)) throw Decline{"it is passed no exception"};
  enter(t, a[0], frame_to_throw_into(t, a[0]));
  throw Raised{a[1]};
}

Outcome model_close(Tracer& t, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  if (t.heap.is_finished(a[0])) return t.values.none();
  frame_to_throw_into(t, a[0]);
  return stand_in(t, "standins.close_generator", a);
}

Outcome model_self(Tracer& /*t*/, Value /*callee*/, const Arguments& a) {
  a.expect(1);
  return a[0];
}

}  // namespace

Value create_generator(Tracer& t) {
  Frame frame = t.frames.leave();
  const Value position = t.values.integer(instruction_of(frame).position);
  const Value generator = t.values.allocate(t.values.known("natives.new_generator"),
                                            {frame.function, frame.code, position});
  frame.generator = generator;
  frame.handled = t.values.none();
  save_frame(t, std::move(frame), false);
  return generator;
}

void suspend_generator(Tracer& t) { save_frame(t, t.frames.leave(), true); }

void finish_generator(Tracer& t, const Frame& frame) {
  if (!frame.generator) return;
  t.values.mutate(t.values.known("natives.finish_generator"), {frame.generator});
  std::erase(t.finalizable, frame.generator);
}

void end_iteration(Tracer& t, Value returned) {
  Frame& frame = t.frames.top();
  if (frame.continuation == ir::Continuation::kSend) {
    t.frames.push(returned);
  } else {
    t.frames.pop();
  }
  frame.offset = instruction_of(frame).target;
}

void add_generator_models(Rules& rules) {
  rules.add("types.GeneratorType.__next__, types.GeneratorType.send", model_send);
  rules.add("types.GeneratorType.throw", model_throw);
  rules.add("types.GeneratorType.close", model_close);
  rules.add("SELF_ITERATION", model_self);
}

}  // namespace framejit::tracer
