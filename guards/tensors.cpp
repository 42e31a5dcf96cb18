#include "guards/tensors.h"

#include <ATen/Context.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/core/Tensor.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>

#include "guards/function_modes.h"

// Declared here because their headers bring in pybind11 and most of ATen.
extern "C++" {
TORCH_API extern PyObject* THPVariableClass;
TORCH_API extern PyObject* ParameterClass;
TORCH_API PyObject* THPVariable_Wrap(at::TensorBase&& var);
}
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
}

namespace framejit::guards {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using TorchFunction = at::impl::PythonTorchFunctionTLS;

// The recorder's own key comes and goes around calls.
constexpr DispatchKeySet kRecorderKey(DispatchKey::TESTING_ONLY_GenericMode);

bool has_only_plain_keys(const at::Tensor& tensor) {
  const auto backend = tensor.key_set().highestBackendKey();
  const DispatchKeySet plain = DispatchKeySet(DispatchKey::Dense) | DispatchKeySet(backend) |
                               c10::getAutogradRelatedKeySetFromBackend(backend) |
                               c10::getAutocastRelatedKeySetFromBackend(backend);
  return (tensor.key_set().raw_repr() & ~plain.raw_repr()) == 0;
}

bool autocasts(DispatchKeySet excluded) { return !excluded.has_all(c10::autocast_dispatch_keyset); }

}  // namespace

bool is_tensor(PyObject* object) {
  return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass)) != 0;
}

bool is_exact_tensor(PyObject* object) {
  const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  return type == THPVariableClass || type == ParameterClass;
}

bool is_leaf(PyObject* tensor) { return unwrap(tensor).is_leaf(); }

PyObject* wrap(at::Tensor&& tensor) { return THPVariable_Wrap(std::move(tensor)); }

std::optional<ir::TensorGuard> describe(const at::Tensor& tensor) {
  if (!tensor.defined() || !has_only_plain_keys(tensor) || is_dual(tensor)) return std::nullopt;
  if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || !tensor.has_storage()) {
    return std::nullopt;
  }
  const c10::Device device = tensor.device();
  return ir::TensorGuard{{static_cast<ir::DType>(tensor.scalar_type()),
                          {static_cast<ir::DeviceKind>(device.type()), device.index()},
                          {tensor.sizes().begin(), tensor.sizes().end()},
                          {tensor.strides().begin(), tensor.strides().end()},
                          tensor.requires_grad()},
                         tensor.key_set().raw_repr()};
}

bool is_dual(const at::Tensor& tensor) {
  const c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  return impl->autograd_meta() != nullptr && impl->_fw_grad(0, tensor).defined();
}

ir::ThreadState thread_state() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  uint64_t modes = 0;
  const auto add = [&](auto setting) { modes = (modes << 8U) | static_cast<uint8_t>(setting); };
  add(autograd.get_grad_mode());
  add(autograd.get_inference_mode());
  add(has_saved_tensor_hooks());
  add(TorchFunction::get_disabled_state());
  add(function_modes_code());
  add(c10::get_default_dtype_as_scalartype());
  if (autocasts(keys.excluded_)) {
    add(at::autocast::get_autocast_dtype(at::kCPU));
    add(at::autocast::get_autocast_dtype(at::kCUDA));
  }
  return {(keys.included_ - kRecorderKey).raw_repr(), (keys.excluded_ - kRecorderKey).raw_repr(),
          modes};
}

bool is_thread_state(const ir::ThreadState* expected) { return thread_state() == *expected; }

std::vector<std::pair<std::string, std::string>> list_settings(const ir::ThreadState& state) {
  uint64_t modes = state.modes;  // They come out in the reverse of the order that they went in.
  const auto next = [&] { return static_cast<uint8_t>(std::exchange(modes, modes >> 8U)); };
  const auto flag = [&] { return next() != 0 ? "on" : "off"; };
  const auto dtype = [&] { return std::string(toString(static_cast<at::ScalarType>(next()))); };
  std::string autocast = "off";
  if (autocasts({DispatchKeySet::RAW, state.excluded_keys})) {
    const std::string on_cuda = dtype();
    autocast = "on (" + dtype() + " on the CPU, " + on_cuda + " on CUDA)";
  }
  return {{"autocast", autocast},
          {"the default dtype", dtype()},
          {"the torch function mode", describe_function_modes(next())},
          {"the bypass of __torch_function__", flag()},
          {"a saved-tensor hook", flag()},
          {"inference mode", flag()},
          {"grad mode", flag()}};
}

bool dispatcher_is_plain() {
  const DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return (included - c10::default_included_set - kRecorderKey).empty();
}

bool operators_are_plain() {
  return dispatcher_is_plain() &&
         (!at::impl::torch_function_mode_enabled() || has_only_device_mode());
}

bool subclasses_intercept_calls() {
  return TorchFunction::get_disabled_state() == at::impl::ENABLED;
}

bool has_saved_tensor_hooks() {
  return !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
}

int64_t backend_settings() {
  at::Context& context = at::globalContext();
  int64_t settings = 0;
  for (const bool is_on :
       {context.userEnabledCuDNN(), context.userEnabledMkldnn(), context.userEnabledNNPACK(),
        context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(),
        context.userEnabledMathSDP(), context.userEnabledCuDNNSDP(),
        context.userEnabledOverrideableSDP(), context.deterministicAlgorithms(),
        context.deterministicAlgorithmsWarnOnly()}) {
    settings = (2 * settings) + static_cast<int64_t>(is_on);
  }
  for (const at::SDPBackend backend : context.sDPPriorityOrder()) {
    settings = (at::num_sdp_backends * settings) + static_cast<int64_t>(backend);
  }
  return settings;
}

int64_t current_cuda_device() {
  return c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice().index();
}

bool allows_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

bool is_grad_enabled() { return c10::AutogradState::get_tls_state().get_grad_mode(); }

bool is_autocasting() { return autocasts(c10::impl::tls_local_dispatch_key_set().excluded_); }

}  // namespace framejit::guards
