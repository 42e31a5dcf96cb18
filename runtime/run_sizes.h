#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <vector>

#include "ir/sizes/size_program.h"
#include "ir/tensor_type.h"

// Sizes as a run sees them. Each run starts by computing those that vary into an array, `sizes`.
// Constants stay out of it, so a graph that has nothing else computes nothing.
namespace framejit::runtime {

// Throws if a size does not fit in int64.
void compute_sizes(const ir::SizeProgram& program, const int64_t* symbols, int64_t* sizes);

class RunSize {
 public:
  RunSize() = default;
  RunSize(const ir::Size& size, ir::SizeProgram& program)
      : value_(size.is_constant() ? size.hint() : program.add(size)),
        is_constant_(size.is_constant()) {}

  [[nodiscard]] bool is_constant() const { return is_constant_; }
  [[nodiscard]] int64_t in(const int64_t* sizes) const {
    return is_constant_ ? value_ : sizes[value_];
  }

 private:
  int64_t value_ = 0;  // or its slot
  bool is_constant_ = true;
};

class RunShape {
 public:
  using Buffer = c10::SmallVector<int64_t, 8>;

  RunShape(const ir::Shape& shape, ir::SizeProgram& program);

  // May point into `buffer`.
  [[nodiscard]] c10::IntArrayRef in(const int64_t* sizes, Buffer& buffer) const {
    if (varying_.empty()) return constants_;
    buffer.resize_for_overwrite(varying_.size());
    for (size_t dim = 0; dim < varying_.size(); ++dim) buffer[dim] = varying_[dim].in(sizes);
    return buffer;
  }

 private:
  // One of these is empty.
  std::vector<int64_t> constants_;
  std::vector<RunSize> varying_;
};

struct RunType {
  RunType(const ir::TensorType& type, ir::SizeProgram& program)
      : dtype(type.dtype),
        device(type.device),
        sizes(type.sizes, program),
        strides(type.strides, program) {}

  ir::DType dtype;
  ir::Device device;
  RunShape sizes;
  RunShape strides;
};

// A type's sizes and strides in one run.
class Geometry {
  RunShape::Buffer size_buffer_;
  RunShape::Buffer stride_buffer_;

 public:
  Geometry(const RunType& type, const int64_t* run_sizes)
      : sizes(type.sizes.in(run_sizes, size_buffer_)),
        strides(type.strides.in(run_sizes, stride_buffer_)) {}
  Geometry(const Geometry&) = delete;
  Geometry& operator=(const Geometry&) = delete;
  ~Geometry() = default;

  c10::IntArrayRef sizes;
  c10::IntArrayRef strides;
};

}  // namespace framejit::runtime
