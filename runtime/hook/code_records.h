// What the hook knows about each code object.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "tracer/cpython/hook.h"

namespace framejit::runtime::hook {

// Numbered as in framejit/_hook.py.
enum class Role : uint8_t {
  kCandidate,
  kGoBetween,  // never a root, but its callees may be
  kLeftAlone,  // with all that it calls
  kFenced,     // with all that it calls, and its callers are no roots
};

struct CodeRecord {
  Role role = Role::kCandidate;
  bool has_worked = false;  // on tensors, itself or through a callee
  int calls_without_work = 0;
};

// By the start of a function's dotted name, which begins with its module's. The longest counts.
using Roles = std::map<std::string, Role, std::less<>>;

// For code that the hook has yet to meet.
void set_roles(Roles roles);

// Stays readable after its code has died, when it may have become another's. Leaves Python's error
// alone.
CodeRecord& record_of(FjFrame* frame);

}  // namespace framejit::runtime::hook
