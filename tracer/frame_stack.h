#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/trace.h"
#include "tracer/cpython/bytecode.h"
#include "tracer/cpython/frames.h"
#include "tracer/recording.h"

namespace framejit::tracer {

// An object of the running call, with the IR value that says where it came from. May be empty.
struct Value {
  ir::ValueId id = ir::kNoValue;
  PyObject* object = nullptr;  // the builder holds the reference

  explicit operator bool() const { return object != nullptr; }
  bool operator==(const Value& other) const { return id == other.id; }
  [[nodiscard]] PyTypeObject* type() const { return Py_TYPE(object); }
};

using Values = std::vector<Value>;
using Frame = ir::BasicFrameState<Value>;
using FrameSnapshot = ir::BasicSnapshot<Value>;

// The tracer cannot go on: CPython takes over at the current instruction, which has had no effect.
struct GiveUp {
  std::string reason;
};

// The tracer cannot model this. Inside a call, that makes it a residual call.
struct Decline : GiveUp {};

// The traced program raises.
struct Raised {
  Value exception;
  bool is_reraised = false;  // and so has its current frame in its traceback already
};

// The trace ends here, and the call goes on in another.
struct Jump {};

// What the recording has seen of one frame's loops.
struct Activation {
  struct Loop {
    uint32_t header = 0;
    int64_t iterations = 0;
    size_t operators_before = 0;  // in the trace, when its first iteration ended
    uint32_t segments_before = 0;
  };

  Place callers = 0;
  std::optional<uint32_t> resumed_at;       // if the frame is older than the trace
  std::optional<uint32_t> last_branch;      // where it last went by a run-time value
  std::optional<uint32_t> last_comparison;  // or by a run-time size
  std::vector<Loop> loops;
  std::optional<size_t> user_frame;  // the innermost so far that is neither torch's nor a stand-in
};

// The frames that the tracer evaluates. They become real only for an exit.
class FrameStack {
 public:
  [[nodiscard]] bool empty() const { return frames_.empty(); }
  [[nodiscard]] std::span<const Frame> all() const { return frames_; }
  Frame& top() { return frames_.back(); }
  Activation& activation() { return activations_.back(); }
  void enter(Frame frame);
  Frame leave();

  void push(Value value) { top().slots.push_back(value); }
  Value pop();
  Values pop(size_t count);
  Value& peek(size_t depth = 1) { return top().slots[top().slots.size() - depth]; }

  // Remembers the top frame, so that its next instruction can be restarted until it has an effect.
  void begin_instruction();
  [[nodiscard]] const Frame& top_before_instruction() const { return top_before_instruction_; }
  [[nodiscard]] FrameSnapshot before_instruction() const;
  [[nodiscard]] FrameSnapshot waiting(ir::Resume resume, Value value = {}) const;

  [[nodiscard]] bool holds(Value value) const;
  // Sets that field of every activation to its frame's offset.
  void note(std::optional<uint32_t> Activation::* event);
  [[nodiscard]] Place place() const;
  // The innermost place that is not in a stand-in.
  [[nodiscard]] Site site() const;
  // The exception that an inlined frame is handling, if any.
  [[nodiscard]] Value handled() const;
  // Whether an exception raised now would pass an `except`, `finally` or `with`.
  [[nodiscard]] bool is_protected() const;
  void show(cpython::ShadowStack& shadow, bool with_locals) const;

 private:
  std::vector<Frame> frames_;
  std::vector<Activation> activations_;
  Frame top_before_instruction_;
  size_t depth_before_instruction_ = 0;
};

inline PyCodeObject* code_of(const Frame& frame) {
  return reinterpret_cast<PyCodeObject*>(frame.code.object);
}

inline cpython::Instruction instruction_of(const Frame& frame) {
  return cpython::decode(frame.code.object, frame.offset);
}

}  // namespace framejit::tracer
