#include "runtime/cuda/driver.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "codegen/cuda/ptx.h"

namespace framejit::runtime::cuda {

std::unique_ptr<Driver> Driver::open(const char* library) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) return nullptr;
  const auto find_all = [handle](auto&... entries) {
    return (
        (entries.call = reinterpret_cast<decltype(entries.call)>(dlsym(handle, entries.name))) &&
        ...);
  };
  auto driver = std::make_unique<Driver>();
  Driver& d = *driver;
  int version = 0;
  const bool is_usable =
      find_all(d.initialize, d.get_version, d.get_error_name, d.get_error_text, d.get_device,
               d.get_attribute, d.retain_primary_context, d.get_context, d.set_context,
               d.push_context, d.pop_context, d.load_module, d.get_function, d.launch_kernel,
               d.get_capture_status, d.exchange_capture_mode, d.create_graph, d.add_node,
               d.instantiate, d.update_node, d.launch_graph, d.destroy_exec, d.destroy_graph) &&
      d.initialize.call(0) == 0 && d.get_version.call(&version) == 0 &&
      version >= codegen::kOldestDriver;
  return is_usable ? std::move(driver) : nullptr;
}

void Driver::fail(const char* call, Result result, const char* detail) const {
  const char* name = nullptr;
  const char* text = nullptr;
  const bool is_known =
      get_error_name.call(result, &name) == 0 && get_error_text.call(result, &text) == 0;
  throw std::runtime_error(
      "CUDA error: " + (is_known ? std::string(text) + " (" + name + ")" : std::to_string(result)) +
      ", from " + call + " in framejit" + (*detail != '\0' ? "\n" : "") + detail);
}

}  // namespace framejit::runtime::cuda
