// Several guards about one object, as one piece of code that all objects like it share.
#pragma once

#include <Python.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <vector>

#include "guards/class_guard.h"
#include "guards/objects.h"

namespace framejit::guards {

inline constexpr int32_t kAllHold = -1;

class MergedCheck {
 public:
  virtual ~MergedCheck() = default;

  // `places` says which registers this object's check uses. Gives the position, among the check's
  // guards, of one that fails, or kAllHold. Never raises.
  virtual int32_t run(int32_t* places, PyObject** registers) const = 0;
};

// What is guarded about a value where it is loaded. Its guards are the load and then, of the class,
// the size and the value, those that are set.
struct Expectation {
  static constexpr Py_ssize_t kAnySize = -1;

  const ClassGuard* mutable_class = nullptr;
  PyObject* value = nullptr;
  Py_ssize_t size = kAnySize;
  uint32_t class_version = 0;
  bool may_be_equal = false;  // rather than the very object
  bool is_owned = false;      // by its register

  auto operator<=>(const Expectation&) const = default;

  [[nodiscard]] int32_t check(PyObject* object) const {
    if (class_version != 0 && Py_TYPE(object)->tp_version_tag != class_version &&
        (mutable_class == nullptr || !ClassGuard::matches_instance(object, mutable_class)))
      return 1;
    if (size != kAnySize && reinterpret_cast<PyVarObject*>(object)->ob_size != size) return 2;
    if (value != nullptr && object != value && !(may_be_equal && is_same_value(object, value)))
      return guard_count() - 1;
    return kAllHold;
  }

  [[nodiscard]] int32_t guard_count() const {
    return 1 + (class_version != 0 ? 1 : 0) + (size != kAnySize ? 1 : 0) +
           (value != nullptr ? 1 : 0);
  }
};

// The entries of a dict under interned strings. Its places are the dict's register, one that starts
// as 0 and is the check's own to change, and a register for each entry that is present.
struct DictShape {
  struct Entry {
    PyObject* key;
    bool is_present;
    Expectation expectation;
    auto operator<=>(const Entry&) const = default;
  };

  std::vector<Entry> entries;
  bool is_of_instance = false;  // The register holds the dict's owner, and all entries are absent.
  auto operator<=>(const DictShape&) const = default;
};
std::unique_ptr<MergedCheck> make_check(const DictShape& shape);

// A call that changes nothing. Its places are the result's register, which owns it, and then one
// for each argument that is null here.
struct QueryShape {
  static constexpr size_t kMostArguments = 3;

  PyObject* callee;
  std::vector<PyObject*> arguments;
  Expectation expectation;
  auto operator<=>(const QueryShape&) const = default;
};
std::unique_ptr<MergedCheck> make_check(const QueryShape& shape);

// Checks that follow one another in a trace.
struct CheckSequence {
  struct Use {
    const MergedCheck* check;
    int32_t first_place;
    int32_t first_stop;  // the number that stands for its first guard
  };

  std::vector<Use> uses;
  std::vector<int32_t> places;

  // The number of a guard that fails, or kAllHold.
  static int32_t run(CheckSequence* sequence, PyObject** registers) {
    int32_t* places = sequence->places.data();
    for (const Use& use : sequence->uses) {
      const int32_t failed = use.check->run(places + use.first_place, registers);
      if (failed != kAllHold) return use.first_stop + failed;
    }
    return kAllHold;
  }
};

}  // namespace framejit::guards
