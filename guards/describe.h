#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "ir/trace.h"

namespace framejit::guards {

struct Names {
  std::unordered_map<int64_t, std::string> classes;     // by version tag
  std::unordered_map<ir::ValueId, std::string> values;  // the variables that first held them
  std::map<std::pair<ir::ValueId, int64_t>, std::string> fields;  // by owner and offset
};

// What a guard requires, in terms of the program's variables: "self.training is False".
std::string describe(const ir::Trace& trace, ir::ValueId guard, const Names& names);
// The value that it is about: "self.training".
std::string describe_subject(const ir::Trace& trace, ir::ValueId guard, const Names& names);
std::string describe_value(const ir::Trace& trace, ir::ValueId value, const Names& names);
// Where a symbol gets its value: "x.shape[0]".
std::string describe_origin(const ir::Trace& trace, const ir::Symbol& symbol, const Names& names);

}  // namespace framejit::guards
