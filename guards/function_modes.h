// Torch function modes. The one behind `torch.set_default_device` and `with torch.device(...)` only
// fills in the `device` of factories, which their operators then show. So calls under it are
// captured like any others, and its device is part of the thread's state.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace c10 {
struct SafePyObject;
}

namespace framejit::guards {

bool has_function_modes();
// Everything below needs the GIL if there are any.
bool has_only_device_mode();
// Equal for two stacks of modes only if a trace treats them alike.
uint8_t function_modes_code();
std::string describe_function_modes(uint8_t code);

// For Python that a replay runs in place of a binding, which eager would run with the mode popped.
class WithoutDeviceMode {
 public:
  WithoutDeviceMode();
  WithoutDeviceMode(const WithoutDeviceMode&) = delete;
  WithoutDeviceMode& operator=(const WithoutDeviceMode&) = delete;
  ~WithoutDeviceMode();

 private:
  std::shared_ptr<c10::SafePyObject> mode_;
};

}  // namespace framejit::guards
