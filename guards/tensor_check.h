#pragma once

#include <Python.h>

#include <cstdint>
#include <vector>

#include "guards/merged_check.h"
#include "ir/sizes/size_program.h"
#include "ir/trace.h"

namespace framejit::guards {

// A tensor guard, ready to run. Its places are the registers of the tensor and of the first symbol.
class TensorCheck final : public MergedCheck {
 public:
  explicit TensorCheck(const ir::TensorGuard& guard);

  // Also gives the guard's new symbols their values.
  static bool matches(PyObject* tensor, const TensorCheck* check, int64_t* symbols);
  int32_t run(int32_t* places, PyObject** registers) const override;

 private:
  // Sizes and strides are numbered together, the sizes first.
  struct Binding {
    size_t position;
    ir::Symbol symbol;
  };
  struct Computed {
    size_t position;
    ir::SizeProgram::Slot slot;
  };
  static constexpr int64_t kNotConstant = -1;

  bool matches_symbols(const int64_t* sizes, const int64_t* strides, int64_t* symbols) const;

  uint64_t dispatch_keys_;
  ir::DType dtype_;
  int8_t device_index_;
  bool requires_grad_;
  bool has_symbols_ = false;
  size_t rank_;
  std::vector<int64_t> constants_;
  std::vector<Binding> bindings_;
  std::vector<Computed> computed_;
  ir::SizeProgram program_;
};

}  // namespace framejit::guards
