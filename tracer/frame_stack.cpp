#include "tracer/frame_stack.h"

#include <algorithm>
#include <ranges>

#include "tracer/cpython/internals.h"
#include "tracer/known.h"

namespace framejit::tracer {
namespace {

bool is_users(const Frame& frame) {
  PyObject* torch_folder = known_object("TORCH_FOLDER");
  return fj_is_code_hidden(frame.code.object) == 0 &&
         PyUnicode_Tailmatch(code_of(frame)->co_filename, torch_folder, 0, PY_SSIZE_T_MAX, -1) == 0;
}

}  // namespace

std::string describe(const Site& site) {
  return site.code == nullptr ? "the compiled call"
                              : cpython::source_location(site.code, site.offset);
}

void FrameStack::enter(Frame frame) {
  std::optional<size_t> user_frame = empty() ? std::nullopt : activation().user_frame;
  if (is_users(frame)) user_frame = frames_.size();
  activations_.push_back({.callers = place(), .user_frame = user_frame});
  frames_.push_back(std::move(frame));
}

Frame FrameStack::leave() {
  activations_.pop_back();
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  return frame;
}

Value FrameStack::pop() {
  const Value value = peek();
  top().slots.pop_back();
  return value;
}

Values FrameStack::pop(size_t count) {
  Values& slots = top().slots;
  Values popped(slots.end() - static_cast<ptrdiff_t>(count), slots.end());
  slots.resize(slots.size() - count);
  return popped;
}

void FrameStack::begin_instruction() {
  top().continuation = ir::Continuation::kPush;
  top_before_instruction_ = top();
  depth_before_instruction_ = frames_.size();
}

FrameSnapshot FrameStack::before_instruction() const {
  const auto callers = all().first(depth_before_instruction_ - 1);
  FrameSnapshot snapshot{{callers.begin(), callers.end()}};
  snapshot.frames.push_back(top_before_instruction_);
  return snapshot;
}

FrameSnapshot FrameStack::waiting(ir::Resume resume, Value value) const {
  return {frames_, resume, value};
}

bool FrameStack::holds(Value value) const {
  return std::ranges::any_of(frames_, [&](const Frame& frame) {
    return frame.function == value || frame.generator == value || frame.handled == value ||
           std::ranges::count(frame.slots, value) > 0;
  });
}

void FrameStack::note(std::optional<uint32_t> Activation::* event) {
  for (size_t depth = 0; depth < frames_.size(); ++depth)
    activations_[depth].*event = frames_[depth].offset;
}

Place FrameStack::place() const {
  if (frames_.empty()) return 0;
  const Frame& frame = frames_.back();
  return mix(mix(activations_.back().callers, reinterpret_cast<uintptr_t>(frame.code.object)),
             frame.offset);
}

Site FrameStack::site() const {
  for (const Frame& frame : frames_ | std::views::reverse) {
    if (fj_is_code_hidden(frame.code.object) != 0) continue;
    const std::optional<size_t> depth = activations_.back().user_frame;
    const Frame& users = depth ? frames_[*depth] : frame;
    return {frame.code.object, frame.offset, place(), users.code.object, users.offset};
  }
  return {.place = place()};
}

Value FrameStack::handled() const {
  for (const Frame& frame : frames_ | std::views::reverse) {
    if (frame.handled && frame.handled.object != Py_None) return frame.handled;
  }
  return {};
}

bool FrameStack::is_protected() const {
  return std::ranges::any_of(frames_, [](const Frame& frame) {
    return cpython::is_protected(frame.code.object, instruction_of(frame).position);
  });
}

void FrameStack::show(cpython::ShadowStack& shadow, bool with_locals) const {
  for (const Frame& frame : frames_) {
    if (fj_is_code_hidden(frame.code.object) != 0) continue;
    shadow.push(frame.function.object, frame.code.object, instruction_of(frame).position);
    for (int index = 0; with_locals && index < code_of(frame)->co_nlocalsplus; ++index) {
      shadow.set_local(index, frame.slots[index].object);
    }
  }
  if (const Value exception = handled()) shadow.set_handled(exception.object);
}

}  // namespace framejit::tracer
