// A dict's entries, found without hashing when its keys are those of a dict that was seen before.
#include <algorithm>

#include "guards/merged_check.h"
#include "tracer/cpython/dict_table.h"
#include "tracer/cpython/internals.h"

namespace framejit::guards {
namespace {

constexpr size_t kMostLayouts = 8;
// Comparing more keys than this takes longer than looking a few up.
constexpr Py_ssize_t kMostKeys = 32;

bool is_shared(const FjDictTable& table) { return table.value_stride == 1 && table.count != 0; }

// Unlike the full check, this runs no Python code, which could change the dict's table.
bool is_plainly_met(const Expectation& expected, PyObject* object) {
  return (expected.class_version == 0 ||
          Py_TYPE(object)->tp_version_tag == expected.class_version) &&
         (expected.size == Expectation::kAnySize ||
          reinterpret_cast<PyVarObject*>(object)->ob_size == expected.size) &&
         (expected.value == nullptr || object == expected.value);
}

class DictCheck final : public MergedCheck {
 public:
  explicit DictCheck(const DictShape& shape) : is_of_instance_(shape.is_of_instance) {
    int32_t guard = 0;
    int32_t place = 2;
    for (const auto& [key, is_present, expectation] : shape.entries) {
      entries_.push_back({expectation, key, 0, guard, is_present ? place++ : kAbsent});
      guard += expectation.guard_count();
    }
  }

  int32_t run(int32_t* places, PyObject** registers) const override {
    PyObject* dict = registers[places[0]];
    if (is_of_instance_) {
      dict = fj_instance_dict(dict, 0);
      if (dict == nullptr || PyDict_GET_SIZE(dict) == 0) return kAllHold;
    }
    FjDictTable table;
    if (fj_dict_table(dict, &table) == 0 || table.count > kMostKeys)
      return look_up_from(0, dict, places, registers);
    const auto last = static_cast<size_t>(places[1]);
    const Layout* layout = last < layouts_.size() && layouts_[last].matches(table)
                               ? &layouts_[last]
                               : find_layout(table, places[1]);
    if (layout == nullptr) return look_up_from(0, dict, places, registers);
    PyObject* const* values = table.values;
    for (const Entry& entry : layout->entries) {
      PyObject* value = values[entry.index];
      if (entry.place == kAbsent && value == nullptr) continue;
      if (entry.place == kAbsent || value == nullptr || !is_plainly_met(entry.expectation, value))
        return look_up_from(entry.first_guard, dict, places, registers);
      entry.keep(value, places, registers);
    }
    return kAllHold;
  }

 private:
  static constexpr int32_t kAbsent = -1;

  struct Entry {
    Expectation expectation;
    PyObject* key;
    Py_ssize_t index;  // in a layout, of its value; otherwise the lookup's hint
    int32_t first_guard;
    int32_t place;

    void keep(PyObject* value, const int32_t* places, PyObject** registers) const {
      registers[places[place]] = expectation.is_owned ? Py_NewRef(value) : value;
    }

    int32_t accept(PyObject* value, const int32_t* places, PyObject** registers) const {
      if (place == kAbsent) return value == nullptr ? kAllHold : first_guard;
      if (value == nullptr) return first_guard;
      keep(value, places, registers);
      const int32_t failed = expectation.check(value);
      return failed == kAllHold ? kAllHold : first_guard + failed;
    }
  };

  struct Layout {
    std::vector<PyRef> keys;     // null where one was deleted
    std::vector<Entry> entries;  // those that have a key here
    // The table's words, if instances share it. It then holds no values.
    std::vector<PyObject*> shared_words;

    [[nodiscard]] bool matches(const FjDictTable& table) const {
      if (table.count != std::ssize(keys) || is_shared(table) == shared_words.empty()) return false;
      if (is_shared(table)) return std::equal(shared_words.begin(), shared_words.end(), table.keys);
      uintptr_t difference = 0;
      for (Py_ssize_t index = 0; index < table.count; ++index) {
        difference |= reinterpret_cast<uintptr_t>(table.keys[2 * index]) ^
                      reinterpret_cast<uintptr_t>(keys[index].get());
      }
      return difference == 0;
    }
  };

  [[gnu::noinline]] int32_t look_up_from(int32_t first_guard, PyObject* dict, const int32_t* places,
                                         PyObject** registers) const {
    for (Entry& entry : entries_) {
      if (entry.first_guard < first_guard) continue;
      const int32_t failed =
          entry.accept(fj_lookup_string(dict, entry.key, &entry.index), places, registers);
      if (failed != kAllHold) return failed;
    }
    return kAllHold;
  }

  [[gnu::noinline]] const Layout* find_layout(const FjDictTable& table, int32_t& number) const {
    const auto found =
        std::ranges::find_if(layouts_, [&](const Layout& each) { return each.matches(table); });
    number = static_cast<int32_t>(found - layouts_.begin());
    if (found != layouts_.end()) return &*found;
    if (layouts_.size() == kMostLayouts) return nullptr;
    Layout layout;
    for (Py_ssize_t index = 0; index < table.count; ++index)
      layout.keys.push_back(PyRef::borrow(table.keys[2 * index]));
    if (is_shared(table)) layout.shared_words.assign(table.keys, table.keys + (2 * table.count));
    for (Entry entry : entries_) {
      const auto key = std::ranges::find_if(layout.keys, [&](const PyRef& each) {
        return each && PyUnicode_Compare(each.get(), entry.key) == 0;
      });
      entry.index = (key - layout.keys.begin()) * table.value_stride;
      if (key != layout.keys.end()) {
        layout.entries.push_back(entry);
      } else if (entry.place != kAbsent) {
        return nullptr;
      }
    }
    return &layouts_.emplace_back(std::move(layout));
  }

  // The GIL protects these.
  mutable std::vector<Layout> layouts_;
  mutable std::vector<Entry> entries_;
  bool is_of_instance_;
};

}  // namespace

std::unique_ptr<MergedCheck> make_check(const DictShape& shape) {
  return std::make_unique<DictCheck>(shape);
}

}  // namespace framejit::guards
