#include <framejit/framejit.h>
#include <framejit/tensors.h>
#include <gtest/gtest.h>

#include <thread>

#include "tracer/cpython/py_ref.h"

namespace framejit {
namespace {

constexpr int kCalls = 20;

PyRef run(const char* source, int kind = Py_eval_input) {
  PyObject* names = PyModule_GetDict(PyImport_AddModule("__main__"));
  PyRef result = PyRef::steal(PyRun_String(source, kind, names, names));
  if (!result) PyErr_Print();
  return PyRef::check(result.release());
}

long count(const std::string& name) {
  return PyLong_AsLong(run(("framejit.stats()['" + name + "']").c_str()).get());
}

at::Tensor call(const char* function, const at::Tensor& input) {
  const PyRef argument = PyRef::check(to_python(input));
  return to_tensor(PyRef::check(PyObject_CallOneArg(run(function).get(), argument.get())).get());
}

at::Tensor random_input() { return to_tensor(run("torch.randn(4, 8)").get()); }

std::string error_of(void (*action)()) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(BeforePython, InstallSaysWhatIsMissing) {
  EXPECT_EQ(error_of(install), "framejit::install failed: Python is not initialised");
}

class Embedded : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    PyConfig_SetBytesString(&config, &config.executable, PYTHON_EXECUTABLE);
    ASSERT_EQ(PyStatus_Exception(Py_InitializeFromConfig(&config)), 0);
    PyConfig_Clear(&config);
    run(R"(
import framejit, sys, torch
from torch import nn
framejit._C.set_test_mode(strict=True)
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 2))
def gate(x):
    return (x * x.sigmoid() + 1).sum(-1)
)",
        Py_file_input);
  }

  // With the hook still set, and its traces alive.
  static void TearDownTestSuite() {
    install();
    for (int index = 0; index < kCalls; ++index) call("gate", random_input());
    EXPECT_EQ(Py_FinalizeEx(), 0);
  }

  void SetUp() override {
    uninstall();
    run("framejit.reset()");
  }
};

TEST_F(Embedded, CompiledResultsAreEagers) {
  for (const char* function : {"gate", "model"}) {
    std::vector<std::pair<at::Tensor, at::Tensor>> eager;
    const long replays = count("replays");
    const long kernels = count("kernels");
    for (int index = 0; index < kCalls; ++index) {
      const at::Tensor input = random_input();
      eager.emplace_back(input, call(function, input));
    }
    EXPECT_EQ(count("replays"), replays);

    install();
    for (const auto& [input, output] : eager)
      EXPECT_TRUE(call(function, input).allclose(output, 1e-5, 1e-6)) << function;
    uninstall();
    EXPECT_GT(count("replays"), replays + (kCalls / 2)) << function;
    EXPECT_GT(count("kernels"), kernels) << function;
  }
  EXPECT_EQ(count("fallbacks"), 0);
}

TEST_F(Embedded, GradientsReachTheHostsTensors) {
  const auto gradient_for = [](const at::Tensor& values) {
    const at::Tensor input = values.clone().requires_grad_();
    const at::Tensor loss = call("gate", input).sum();
    PyThreadState* thread = PyEval_SaveThread();  // Autograd refuses to run with the GIL.
    loss.backward();
    PyEval_RestoreThread(thread);
    return input.grad();
  };
  const at::Tensor values = random_input();
  const at::Tensor eager = gradient_for(values);
  install();
  for (int index = 0; index < kCalls; ++index)
    EXPECT_TRUE(gradient_for(values).allclose(eager, 1e-5, 1e-6));
  EXPECT_GT(count("replays"), 0);
}

TEST_F(Embedded, AThreadWithoutTheGilSetsTheHookThatPythonRemoves) {
  PyThreadState* thread = PyEval_SaveThread();
  std::thread(install).join();
  PyEval_RestoreThread(thread);
  for (int index = 0; index < kCalls; ++index) call("gate", random_input());
  const long replays = count("replays");
  EXPECT_GT(replays, 0);
  run("framejit.uninstall()");
  call("gate", random_input());
  EXPECT_EQ(count("replays"), replays);
}

TEST_F(Embedded, ErrorsNameTheirCause) {
  run("sys.modules.update(framejit=None)");
  EXPECT_TRUE(error_of(install).starts_with("framejit::install failed: ModuleNotFoundError: "));
  EXPECT_EQ(PyErr_Occurred(), nullptr);
  run("sys.modules.update(framejit=framejit)");
  EXPECT_EQ(error_of([] { to_tensor(run("None").get()); }),
            "framejit::to_tensor needs a tensor, not NoneType");
}

}  // namespace
}  // namespace framejit
