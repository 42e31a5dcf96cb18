#pragma once

#include <initializer_list>

#include "tracer/frame_stack.h"

namespace framejit::tracer {

// A call's arguments. The last ones are named by `keywords`, a tuple, if it is not null.
struct Arguments {
  Values values;
  PyObject* keywords = nullptr;

  Arguments() = default;
  Arguments(std::initializer_list<Value> positional) : values(positional) {}
  explicit Arguments(Values all, PyObject* names = nullptr)
      : values(std::move(all)), keywords(names) {}

  Value operator[](size_t index) const { return values[index]; }
  [[nodiscard]] size_t size() const { return values.size(); }
  [[nodiscard]] size_t positional() const {
    return size() - (keywords == nullptr ? 0 : PyTuple_GET_SIZE(keywords));
  }
  [[nodiscard]] Arguments after(const Values& leading) const;
  [[nodiscard]] Arguments without_first() const;
  // Declines unless there are that many arguments, all positional.
  void expect(size_t least, size_t most) const;
  void expect(size_t count) const { expect(count, count); }
  // Really calls. Null, with Python's error set, if that raises.
  [[nodiscard]] PyRef pass_to(PyObject* callee) const;
  // The same for a call without effects. Any error is its own, and not a signal handler's.
  [[nodiscard]] PyRef ask(PyObject* callee) const;
  // Declines if that raises, so that a residual call raises it again.
  PyRef pass_or_decline(PyObject* callee) const;
};

}  // namespace framejit::tracer
