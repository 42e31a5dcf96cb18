#include "runtime/hook/code_records.h"

#include <deque>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tracer/cpython/py_ref.h"

namespace framejit::runtime::hook {
namespace {

struct Records {
  Roles roles;
  std::deque<CodeRecord> all;
  std::vector<CodeRecord*> unused;
};

Records* records = nullptr;  // Code objects may outlive static ones.
Py_ssize_t extra_index = -1;

void release(void* record) {
  if (record != nullptr) records->unused.push_back(static_cast<CodeRecord*>(record));
}

Role listed_role(FjFrame* frame) {
  PyObject* module = PyDict_GetItemString(fj_globals_of_frame(frame), "__name__");
  if (module == nullptr || !PyUnicode_Check(module)) return Role::kCandidate;
  const std::string name = utf8(module) + "." + utf8(fj_code_of_frame(frame)->co_qualname);
  for (size_t end = name.size(); end != 0 && end != std::string::npos;
       end = name.rfind('.', end - 1)) {
    const auto found = records->roles.find(std::string_view(name).substr(0, end));
    if (found != records->roles.end()) return found->second;
  }
  return Role::kCandidate;
}

Role role_of(FjFrame* frame) {
  constexpr int kResumable = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;
  const int flags = fj_code_of_frame(frame)->co_flags;
  const bool is_plain_function = (flags & CO_OPTIMIZED) != 0 && (flags & kResumable) == 0;
  const Role role = listed_role(frame);
  if (role == Role::kCandidate && !is_plain_function) return Role::kGoBetween;
  // To import a module is not to use it.
  return role == Role::kFenced && (flags & CO_OPTIMIZED) == 0 ? Role::kLeftAlone : role;
}

CodeRecord& new_record(FjFrame* frame) {
  const CodeRecord fresh{role_of(frame)};
  if (records->unused.empty()) records->unused.push_back(&records->all.emplace_back());
  CodeRecord& record = *records->unused.back() = fresh;
  if (PyUnstable_Code_SetExtra(as_object(fj_code_of_frame(frame)), extra_index, &record) < 0)
    throw PythonError();
  records->unused.pop_back();
  return record;
}

}  // namespace

void set_roles(Roles roles) {
  if (extra_index < 0) extra_index = PyUnstable_Eval_RequestCodeExtraIndex(release);
  if (extra_index < 0) throw std::runtime_error("other tools have taken all room in code objects");
  if (records == nullptr) records = new Records;
  records->roles = std::move(roles);
}

CodeRecord& record_of(FjFrame* frame) {
  void* record = nullptr;
  PyUnstable_Code_GetExtra(as_object(fj_code_of_frame(frame)), extra_index, &record);
  if (record != nullptr) return *static_cast<CodeRecord*>(record);
  static CodeRecord for_lack_of_memory{Role::kGoBetween};
  PyRef thrown = take_error();
  try {
    record = &new_record(frame);
  } catch (const std::exception&) {
    record = &for_lack_of_memory;
  }
  PyErr_SetRaisedException(thrown.release());
  return *static_cast<CodeRecord*>(record);
}

}  // namespace framejit::runtime::hook
