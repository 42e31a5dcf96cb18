// The checks that give symbols their values, and those on the values. None throws.
#pragma once

#include <Python.h>

#include <cstdint>

#include "ir/sizes/condition.h"
#include "ir/sizes/size_program.h"

namespace framejit::guards {

// One size, or a condition on one, ready to be evaluated.
class SizeCheck {
 public:
  explicit SizeCheck(const ir::Condition& condition)
      : condition_(condition), slot_(program_.add(condition.value)) {}

  static bool holds(const SizeCheck* check, const int64_t* symbols);
  // The size as a new int. Null, with no error set, if it overflows.
  static PyObject* box(const SizeCheck* check, const int64_t* symbols);

 private:
  [[nodiscard]] std::optional<int64_t> evaluate(const int64_t* symbols) const;

  ir::Condition condition_;
  ir::SizeProgram program_;
  ir::SizeProgram::Slot slot_;
};

// Sets the symbol to the int times `sign`. False if that is less than `least`, or overflows.
bool bind_symbol(PyObject* number, int64_t sign, int64_t least, int64_t* symbol);

}  // namespace framejit::guards
