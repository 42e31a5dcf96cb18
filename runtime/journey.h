#pragma once

#include <cstdint>

#include "runtime/trace_table.h"

namespace framejit::runtime {

// Weighs what one call's way from trace to trace costs against the operators that it runs.
class Journey {
 public:
  // False if the rest of the call is better left to CPython.
  bool arrive(const StopSite& stop, Entry& entry);
  void finish(const Program& last);
  [[nodiscard]] bool has_paid() const;

 private:
  int64_t stops_ = 0;
  int64_t operators_ = 0;
  int64_t idle_iterations_ = 0;
  IdleLoop longest_;  // with the operators before it
  Entry* longest_entry_ = nullptr;
};

}  // namespace framejit::runtime
