// What a trace assumes about tensors and about torch's per-thread state.
#pragma once

#include <Python.h>

#include <optional>
#include <string>
#include <vector>

#include "ir/trace.h"

namespace at {
class Tensor;
}

namespace framejit::guards {

bool is_tensor(PyObject* object);
// Of class Tensor or Parameter, which torch's bindings treat alike.
bool is_exact_tensor(PyObject* object);

bool is_leaf(PyObject* tensor);

inline const at::Tensor& unwrap(PyObject* tensor) {
  return *reinterpret_cast<const at::Tensor*>(tensor + 1);  // It follows the object's header.
}
PyObject* wrap(at::Tensor&& tensor);

// Empty for a tensor that is more than strided memory: sparse, nested, conjugated, dual and so on.
std::optional<ir::TensorGuard> describe(const at::Tensor& tensor);
bool is_dual(const at::Tensor& tensor);

ir::ThreadState thread_state();
bool is_thread_state(const ir::ThreadState* expected);
// Each setting's name and value, in one order.
std::vector<std::pair<std::string, std::string>> list_settings(const ir::ThreadState& state);

// Whether an operator means just what its name says: no dispatch mode, transform or tracer is on.
bool dispatcher_is_plain();
// Nor is any torch function mode but a default device's.
bool operators_are_plain();
bool subclasses_intercept_calls();
bool has_saved_tensor_hooks();
bool is_autocasting();
bool is_grad_enabled();

// The process-wide switches that choose among implementations, and with them strides and errors.
int64_t backend_settings();
// What "cuda" without an index stands for. Asking starts CUDA.
int64_t current_cuda_device();
// Whether products of float32 on CUDA may round their factors.
bool allows_tf32();

}  // namespace framejit::guards
