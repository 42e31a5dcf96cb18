#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "ir/trace.h"

namespace framejit::guards {

using ClassNames = std::unordered_map<int64_t, std::string>;  // by version tag

// What a guard requires, in terms of the trace's inputs: "input 1.training is False".
std::string describe(const ir::Trace& trace, ir::ValueId guard, const ClassNames& class_names);

}  // namespace framejit::guards
