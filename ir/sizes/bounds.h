#pragma once

#include <functional>
#include <optional>

#include "ir/sizes/size.h"

namespace framejit::ir {

// A lower bound of a factor that is known from elsewhere.
using KnownLeast = std::function<std::optional<int64_t>(const Factor&)>;

// A value that the size is never below, if one can be found. Never throws.
std::optional<int64_t> least_value(const Size& size, const KnownLeast& known = nullptr);
std::optional<int64_t> most_value(const Size& size, const KnownLeast& known = nullptr);

}  // namespace framejit::ir
