#pragma once

namespace framejit::ir {

// Thrown by a rule that does not cover its arguments. The call is then handled as if it had none.
struct Unsupported {};

inline void require(bool is_supported) {
  if (!is_supported) throw Unsupported{};  // NOLINT(*-exception-baseclass)
}

}  // namespace framejit::ir
