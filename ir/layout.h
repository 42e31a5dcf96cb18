#pragma once

#include <optional>
#include <string_view>

#include "ir/premises.h"
#include "ir/tensor_type.h"

// Facts about dtypes, sizes and strides.
namespace framejit::ir {

// Whether DType names it, and so kernels can compute with it. The rest needs this to hold.
bool is_known(DType dtype);
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
int64_t byte_size(DType dtype);
bool is_floating(DType dtype);
bool is_half(DType dtype);  // float16 or bfloat16
bool is_signed(DType dtype);
double largest_finite(DType dtype);  // of a floating dtype

std::vector<int64_t> hints_of(const Shape& shape);
Size element_count(const Shape& sizes);
Shape contiguous_strides(const Shape& sizes);
Shape channels_last_strides(const Shape& sizes);  // of (batch, channels, height, width)
// Elements from the first that a tensor covers to just past its last.
Size span_of(const Shape& sizes, const Shape& strides);
// False when two elements may share an address.
bool has_distinct_elements(const Shape& sizes, const Shape& strides, Premises& premises);
// Distinct elements with no gaps, in any order.
bool is_dense(const Shape& sizes, const Shape& strides, Premises& premises);

}  // namespace framejit::ir
