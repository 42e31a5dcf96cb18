// What earlier recordings saw, from which later ones learn what to leave open.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "tracer/cpython/py_ref.h"

namespace framejit::tracer {

// Names a value by the path that leads to it from a trace's inputs, alike in every recording.
using Source = uint64_t;
// Names an instruction together with the calls that lead to it.
using Place = uint64_t;
// A bit for each dimension of a tensor.
using Dims = uint64_t;

inline uint64_t mix(uint64_t name, uint64_t more) {
  name = (name ^ more) * 0x9e3779b97f4a7c15U;
  return name ^ (name >> 32U);
}

// The numbers, strings and shapes that recordings at one entry took for constants.
class ValueHistory {
 public:
  static constexpr size_t kManyValues = 12;

  struct Shapes {
    Dims varying_sizes = 0;
    Dims varying_strides = 0;
    size_t changes = 0;
    std::vector<int64_t> sizes;  // the latest
    std::vector<int64_t> strides;
  };

  // Notes the value, and says how many this source has had, up to kManyValues.
  size_t count_values(Source source, PyObject* value);
  void mark_varied(Source source) { values_[source].is_marked = true; }

  [[nodiscard]] bool is_marked(Source source) const {
    const auto found = values_.find(source);
    return found != values_.end() && found->second.is_marked;
  }

  Shapes& shapes(Source source, size_t rank) { return shapes_[mix(source, rank)]; }
  // Notes a tensor's geometry. True if something differs that never did before.
  bool note_shape(Source source, std::span<const int64_t> sizes, std::span<const int64_t> strides);

 private:
  struct Values {
    std::vector<PyRef> seen;
    bool is_marked = false;
  };
  std::unordered_map<Source, Values> values_;
  std::unordered_map<Source, Shapes> shapes_;
};

// The places in one compiled callable whose guards go now one way and now another. Two of them
// never share a segment: each combination of their outcomes would need a trace.
class PlaceHistory {
 public:
  void note_branch(Place place, bool outcome) { outcomes_[place] |= outcome ? kTrue : kFalse; }
  void mark_unsteady(Place place) { outcomes_[place] = kTrue | kFalse; }
  [[nodiscard]] bool is_unsteady(Place place) const {
    const auto found = outcomes_.find(place);
    return found != outcomes_.end() && found->second == (kTrue | kFalse);
  }

 private:
  static constexpr uint8_t kTrue = 1;
  static constexpr uint8_t kFalse = 2;
  std::unordered_map<Place, uint8_t> outcomes_;
};

}  // namespace framejit::tracer
