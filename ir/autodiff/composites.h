#pragma once

#include "ir/autodiff/arguments.h"

namespace framejit::ir::autodiff {

// Writes the operators that eager runs for a composite one, and gives its only result. Writes
// nothing, and gives nothing, if the call is best left whole.
std::optional<Value> expand_composite(const Arguments& arguments);
std::vector<std::string> composite_operators();

}  // namespace framejit::ir::autodiff
