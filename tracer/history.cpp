#include "tracer/history.h"

#include <algorithm>

#include "guards/objects.h"

namespace framejit::tracer {
namespace {

Dims update(std::vector<int64_t>& latest, std::span<const int64_t> given) {
  Dims changed = 0;
  for (size_t dim = 0; dim < latest.size(); ++dim) {
    if (latest[dim] != given[dim]) changed |= Dims{1} << dim;
  }
  latest.assign(given.begin(), given.end());
  return changed;
}

}  // namespace

size_t ValueHistory::count_values(Source source, PyObject* value) {
  Values& values = values_[source];
  const auto is_this = [&](const PyRef& other) {
    return guards::is_same_value(value, other.get());
  };
  if (values.seen.size() < kManyValues && std::ranges::none_of(values.seen, is_this)) {
    values.seen.push_back(PyRef::borrow(value));
  }
  return std::max<size_t>(values.seen.size(), values.is_marked ? 2 : 1);
}

bool ValueHistory::note_shape(Source source, std::span<const int64_t> sizes,
                              std::span<const int64_t> strides) {
  Shapes& seen = shapes(source, sizes.size());
  const Dims new_sizes = update(seen.sizes, sizes);
  const Dims new_strides = update(seen.strides, strides);
  const bool is_news =
      (new_sizes & ~seen.varying_sizes) != 0 || (new_strides & ~seen.varying_strides) != 0;
  seen.varying_sizes |= new_sizes;
  seen.varying_strides |= new_strides;
  seen.changes += new_sizes != 0 ? 1 : 0;
  return is_news;
}

}  // namespace framejit::tracer
