#include "guards/function_modes.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/Device.h>

#include <algorithm>
#include <vector>

#include "tracer/cpython/internals.h"
#include "tracer/cpython/py_ref.h"

namespace framejit::guards {
namespace {

using Modes = at::impl::PythonTorchFunctionTLS;

constexpr uint8_t kNoModes = 0;
constexpr uint8_t kOtherModes = 1;
constexpr uint8_t kFirstDevice = 2;

// Null until torch has imported it, which it does before it makes one.
PyObject* device_mode_class() {
  static PyObject* found = nullptr;
  if (found != nullptr) return found;
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch.utils._device");
  if (module == nullptr || !PyModule_Check(module)) return nullptr;
  found = Py_XNewRef(PyDict_GetItemString(PyModule_GetDict(module), "DeviceContext"));
  return found;
}

// Their codes start at kFirstDevice.
std::vector<c10::Device>& seen_devices() {
  static std::vector<c10::Device> seen;
  return seen;
}

uint8_t code_of(c10::Device device) {
  std::vector<c10::Device>& seen = seen_devices();
  const auto index = std::ranges::find(seen, device) - seen.begin();
  if (index > UINT8_MAX - kFirstDevice) return kOtherModes;
  if (index == std::ssize(seen)) seen.push_back(device);
  return kFirstDevice + index;
}

}  // namespace

bool has_function_modes() { return Modes::stack_len() > 0; }

bool has_only_device_mode() { return function_modes_code() >= kFirstDevice; }

uint8_t function_modes_code() {
  const int64_t count = Modes::stack_len();
  if (count != 1) return count == 0 ? kNoModes : kOtherModes;
  const c10::SafePyObject& held = *Modes::get_stack_at(0);
  PyObject* mode = held.ptr(&held.pyinterpreter());
  if (as_object(Py_TYPE(mode)) != device_mode_class()) return kOtherModes;
  static PyObject* const name = PyUnicode_InternFromString("device");
  PyObject* attributes = fj_instance_dict(mode, 1);
  PyObject* device = attributes == nullptr ? nullptr : PyDict_GetItem(attributes, name);
  if (device == nullptr || !THPDevice_Check(device)) return kOtherModes;
  return code_of(reinterpret_cast<THPDevice*>(device)->device);
}

std::string describe_function_modes(uint8_t code) {
  if (code < kFirstDevice) return code == kNoModes ? "off" : "on";
  return "default device " + seen_devices()[code - kFirstDevice].str();
}

WithoutDeviceMode::WithoutDeviceMode() {
  if (has_only_device_mode()) mode_ = Modes::pop_stack();
}

WithoutDeviceMode::~WithoutDeviceMode() {
  if (mode_) Modes::push_onto_stack(std::move(mode_));
}

}  // namespace framejit::guards
