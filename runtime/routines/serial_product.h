#pragma once

#include "runtime/routines/serial.h"
#include "runtime/routines/vectors.h"

namespace framejit::runtime::routines::FRAMEJIT_VECTOR_SET {

// Computes those rows and columns of the result.
void multiply(const Product& product, Range rows, Range columns, float* scratch);
// The same, but each column reads the left factor one element further on.
void multiply_by_column(const Product& product, Range rows, Range columns, float* scratch);

}  // namespace framejit::runtime::routines::FRAMEJIT_VECTOR_SET
