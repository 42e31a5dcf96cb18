#pragma once

#include <string>
#include <string_view>

#include "ir/trace.h"

// The text form of traces. Values are renumbered in order, and `nop`s are left out.
//
//   %0 = input 0
//   %1 = constant "code of f"
//   segment restart _ {%0 %1 _ _ @4 push | %0 _}
//   guard_tensor f32[8] keys 32769 %0
//   %2 = operator (%0: f32[8]) aten::relu(%0) -> (f32[8])
//   %3 = result 0 %2
//   return %3
//
// A frame is its function, code, generator and handled exception, its offset and continuation, and
// its slots. `_` is an empty slot.
namespace framejit::ir {

std::string print(const Trace& trace);
// Throws ParseError.
Trace parse_trace(std::string_view text);

}  // namespace framejit::ir
