#pragma once

#include <optional>

#include "ir/expr.h"

namespace framejit::ir {

// As torch.matmul, plus a tensor that broadcasts to the product.
Expr matmul(const Expr& left, const Expr& right, const std::optional<Expr>& addend = std::nullopt);

// Whether the routine can do a product with so many multiply-adds, and beats the libraries at it.
bool suits_product_routine(const Expr& right, const Size& multiply_adds);

}  // namespace framejit::ir
