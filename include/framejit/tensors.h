// Passes tensors between LibTorch and Python, without a copy. Link to framejit::torch.
//
// Both functions need the GIL, and torch to have been imported, as `install` does.
#pragma once

#include <ATen/core/Tensor.h>
#include <framejit/framejit.h>

// Declared here because their header brings in pybind11 and most of ATen.
// NOLINTBEGIN(readability-redundant-declaration)
TORCH_API extern PyObject* THPVariableClass;
TORCH_API PyObject* THPVariable_Wrap(const at::TensorBase& var);
// NOLINTEND(readability-redundant-declaration)

namespace framejit {

// A new reference. Null, with Python's error set, for lack of memory.
inline PyObject* to_python(const at::Tensor& tensor) {
  if (THPVariableClass == nullptr) throw Error("framejit::to_python needs torch to be imported");
  return THPVariable_Wrap(tensor);
}

// Throws Error if the object is no tensor.
inline at::Tensor to_tensor(PyObject* object) {
  auto* tensor_class = reinterpret_cast<PyTypeObject*>(THPVariableClass);
  if (object == nullptr || tensor_class == nullptr || !PyObject_TypeCheck(object, tensor_class)) {
    throw Error(std::string("framejit::to_tensor needs a tensor, not ") +
                (object == nullptr ? "a null pointer" : Py_TYPE(object)->tp_name));
  }
  return *reinterpret_cast<const at::Tensor*>(object + 1);  // It follows the object's header.
}

}  // namespace framejit
