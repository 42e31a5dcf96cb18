#include "guards/tensor_memory.h"

#include <ATen/core/TensorBase.h>

#include <algorithm>
#include <vector>

#include "guards/tensors.h"

namespace framejit::guards {
namespace {

const c10::TensorImpl& impl_of(PyObject* tensor) {
  return *reinterpret_cast<const at::TensorBase&>(unwrap(tensor)).unsafeGetTensorImpl();
}

template <class Real>
double real_after(const void* data, std::span<PyObject* const> increments) {
  Real value = *static_cast<const Real*>(data);
  for (PyObject* increment : increments) {
    value += PyLong_Check(increment) ? static_cast<Real>(PyLong_AsLongLong(increment))
                                     : static_cast<Real>(PyFloat_AS_DOUBLE(increment));
  }
  return value;
}

}  // namespace

bool share_storage(PyObject* first, PyObject* second) {
  const c10::Storage& one = impl_of(first).unsafe_storage();
  const c10::Storage& other = impl_of(second).unsafe_storage();
  const auto owner = [](const c10::Storage& storage) {
    return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get_context();
  };
  return owner(one) == owner(other) && one.is_alias_of(other);  // The first test is far quicker.
}

bool are_apart(std::span<PyObject* const> tensors, size_t count) {
  std::vector<std::pair<uintptr_t, uintptr_t>> elements;  // each one's end, and then its start
  elements.reserve(count);
  for (PyObject* tensor : tensors.first(count)) {
    const auto start = reinterpret_cast<uintptr_t>(impl_of(tensor).data());
    elements.emplace_back(start + impl_of(tensor).itemsize(), start);
  }
  std::ranges::sort(elements);
  const auto overlap = [](const auto& low, const auto& high) { return high.second < low.first; };
  return std::ranges::adjacent_find(elements, overlap) == elements.end() &&
         std::ranges::none_of(tensors.subspan(count), [&](PyObject* tensor) {
           const c10::Storage& storage = impl_of(tensor).unsafe_storage();
           const auto start = reinterpret_cast<uintptr_t>(
               storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get());
           const auto next = std::ranges::upper_bound(elements, std::pair{start, UINTPTR_MAX});
           return next != elements.end() && next->second < start + storage.nbytes();
         });
}

PyObject* item_after(PyObject* tensor, std::span<PyObject* const> increments) {
  const c10::TensorImpl& impl = impl_of(tensor);
  if (impl.dtype() == c10::kFloat)
    return PyFloat_FromDouble(real_after<float>(impl.data(), increments));
  if (impl.dtype() == c10::kDouble)
    return PyFloat_FromDouble(real_after<double>(impl.data(), increments));
  uint64_t value = *static_cast<const uint64_t*>(impl.data());
  for (PyObject* increment : increments) value += PyLong_AsUnsignedLongLongMask(increment);
  return PyLong_FromLongLong(static_cast<int64_t>(value));
}

}  // namespace framejit::guards
