// The functions that have done tensor work under the hook, and which of them are hot.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/hook/root.h"

namespace framejit::runtime::hook {

// Only addresses: nothing here keeps an object alive.
struct Key {
  // What the traces die with. Every model runs the same `__call__`, so it is the first argument if
  // that is a module or an optimizer, and else the routine.
  PyObject* subject = nullptr;
  // The function, or its code if each run of an enclosing function makes it anew.
  PyObject* routine = nullptr;
};

// One call that has ended.
struct Sighting {
  const void* thread = nullptr;
  uint64_t caller = 0;  // numbers the call of the nearest candidate further out
  int64_t work = 0;
  bool has_run_loop = false;
  bool has_met_fence = false;
};

class Candidate {
 public:
  // Whether the call was part of a loop that would take long to record.
  bool note(const Sighting& sighting);
  [[nodiscard]] bool is_hot() const;
  [[nodiscard]] bool is_fenced() const { return is_fenced_; }

  std::shared_ptr<Root> root;

 private:
  Sighting last_;
  int64_t calls_ = 0;
  int64_t repeats_ = 0;  // of calls from the last caller
  bool runs_loop_ = false;
  bool is_fenced_ = false;
};

void set_subject_classes(PyObject* tuple);
// For a frame that has not started.
Key key_of(FjFrame* frame);

// The result is good until Python code runs. Only the first needs the subject to be alive.
Candidate& find_or_add_candidate(const Key& key);
Candidate* find_candidate(const Key& key);

void for_each_root(const std::function<void(const Key&, const std::shared_ptr<Root>&)>& visit);
void forget_candidates();

}  // namespace framejit::runtime::hook
