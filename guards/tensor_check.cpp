#include "guards/tensor_check.h"

#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <set>

#include "guards/tensors.h"

namespace framejit::guards {
namespace {

// Asking for a tangent takes a lock, so that is left for the few tensors that could have one.
bool matches_autograd(const at::Tensor& tensor, bool requires_grad) {
  const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(
      tensor.unsafeGetTensorImpl()->autograd_meta());
  if (meta == nullptr) return !requires_grad;
  return meta->requires_grad() == requires_grad &&
         ((!meta->is_view_ && !meta->fw_grad_) || !is_dual(tensor));
}

}  // namespace

TensorCheck::TensorCheck(const ir::TensorGuard& guard)
    : dispatch_keys_(guard.dispatch_keys),
      dtype_(guard.type.dtype),
      device_index_(guard.type.device.index),
      requires_grad_(guard.type.requires_grad),
      rank_(guard.type.sizes.size()) {
  std::set<ir::SymbolId> bound;
  for_each_size(guard.type, [&](const ir::Size& size) {
    const size_t position = constants_.size();
    constants_.push_back(size.is_constant() ? size.hint() : kNotConstant);
    if (size.is_constant()) return;
    has_symbols_ = true;
    std::optional<ir::Symbol> alone;
    for_each_symbol(size, [&](const ir::Symbol& symbol) {
      if (size == ir::Size(symbol)) alone = symbol;
    });
    if (alone && alone->id >= guard.first_new_symbol && bound.insert(alone->id).second) {
      bindings_.push_back({position, *alone});
    } else {
      computed_.push_back({position, program_.add(size)});
    }
  });
}

bool TensorCheck::matches(PyObject* tensor, const TensorCheck* check, int64_t* symbols) {
  const c10::TensorImpl* impl = unwrap(tensor).unsafeGetTensorImpl();
  if (impl->key_set().raw_repr() != check->dispatch_keys_ ||
      impl->dtype() != static_cast<c10::ScalarType>(check->dtype_) ||
      impl->device().index() != check->device_index_ || impl->has_symbolic_sizes_strides() ||
      impl->sizes().size() != check->rank_) {
    return false;
  }
  const int64_t* sizes = impl->sizes().data();
  const int64_t* strides = impl->strides().data();
  for (size_t dim = 0; dim < check->rank_; ++dim) {
    const int64_t size = check->constants_[dim];
    const int64_t stride = check->constants_[check->rank_ + dim];
    if ((sizes[dim] != size && size != kNotConstant) ||
        (strides[dim] != stride && stride != kNotConstant))
      return false;
  }
  return matches_autograd(unwrap(tensor), check->requires_grad_) &&
         (!check->has_symbols_ || check->matches_symbols(sizes, strides, symbols));
}

int32_t TensorCheck::run(int32_t* places, PyObject** registers) const {
  auto* symbols = reinterpret_cast<int64_t*>(registers + places[1]);
  return matches(registers[places[0]], this, symbols) ? kAllHold : 0;
}

bool TensorCheck::matches_symbols(const int64_t* sizes, const int64_t* strides,
                                  int64_t* symbols) const {
  const auto actual = [&](size_t position) {
    return position < rank_ ? sizes[position] : strides[position - rank_];
  };
  for (const auto& [position, symbol] : bindings_) {
    symbols[symbol.id] = actual(position);
    if (symbols[symbol.id] < symbol.least) return false;
  }
  c10::SmallVector<int64_t, 64> slots;
  slots.resize_for_overwrite(program_.slot_count());
  return program_.run(symbols, slots.data()) &&
         std::ranges::all_of(computed_, [&](const Computed& each) {
           return actual(each.position) == slots[each.slot];
         });
}

}  // namespace framejit::guards
