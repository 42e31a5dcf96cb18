#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "runtime/trace_cache.h"
#include "tracer/cpython/hook.h"

namespace framejit::runtime::hook {

// A function that the hook compiles, for as long as that pays.
class Root {
 public:
  explicit Root(std::string name);

  // Runs the call that a fresh frame stands for, and leaves the frame as it is. Empty if CPython
  // is to run it; null, with Python's error set, if the call raises.
  std::optional<PyRef> call(FjFrame* frame);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const TraceCache& cache() const { return cache_; }
  [[nodiscard]] int64_t operators() const { return cache_.tally().operators; }
  // Null unless it has been given up.
  [[nodiscard]] const char* verdict() const { return verdict_; }

 private:
  const char* judge();

  std::string name_;
  TraceCache cache_;
  int64_t calls_ = 0;
  Tally judged_;
  const char* verdict_ = nullptr;
};

}  // namespace framejit::runtime::hook
