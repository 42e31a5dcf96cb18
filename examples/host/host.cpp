// Embeds Python, loads a model, and calls it with LibTorch tensors: `host model.py`.
#include <ATen/ops/allclose.h>
#include <ATen/ops/randn.h>
#include <c10/core/GradMode.h>
#include <framejit/framejit.h>
#include <framejit/tensors.h>

#include <iostream>
#include <memory>
#include <stdexcept>

namespace {

using Object = std::unique_ptr<PyObject, decltype(&Py_DecRef)>;

Object checked(PyObject* object) {
  if (object != nullptr) return {object, Py_DecRef};
  PyErr_Print();
  throw std::runtime_error("Python raised an error");
}

// Naming a virtual environment's interpreter gives the host that environment's packages.
void start_python(const char* executable) {
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  PyStatus status = PyConfig_SetBytesString(&config, &config.executable, executable);
  if (PyStatus_Exception(status) == 0) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status) != 0) Py_ExitStatusException(status);
}

Object import(const char* name) { return checked(PyImport_ImportModule(name)); }

Object load_model(const char* path) {
  const Object names = checked(PyObject_CallMethod(import("runpy").get(), "run_path", "s", path));
  return checked(PyObject_CallNoArgs(checked(PyMapping_GetItemString(names.get(), "load")).get()));
}

at::Tensor call(const Object& model, const at::Tensor& input) {
  const Object argument = checked(framejit::to_python(input));
  return framejit::to_tensor(checked(PyObject_CallOneArg(model.get(), argument.get())).get());
}

long count_replays() {
  const Object stats = checked(PyObject_CallMethod(import("framejit").get(), "stats", nullptr));
  return PyLong_AsLong(PyDict_GetItemString(stats.get(), "replays"));
}

// Its objects and tensors are gone by the time that Python ends.
void serve(const char* path) {
  framejit::install();
  const Object model = load_model(path);
  const c10::NoGradGuard no_grad;
  at::Tensor input;
  at::Tensor output;
  for (int request = 0; request < 100; ++request) {
    input = at::randn({8, 16});
    output = call(model, input);
  }
  framejit::uninstall();
  if (!at::allclose(output, call(model, input), 1e-4, 1e-5))
    throw std::runtime_error("the result differs from eager's");
  std::cout << count_replays() << " of 100 calls ran compiled code, and the last matches eager\n";
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: host model.py\n";
    return 2;
  }
  start_python(PYTHON_EXECUTABLE);
  int code = 0;
  try {
    serve(arguments[1]);
  } catch (const std::exception& error) {
    std::cerr << "host: " << error.what() << '\n';
    code = 1;
  }
  return Py_FinalizeEx() == 0 ? code : 1;
}
