// framejit-python: Python's own command line, with the hook set.
#include <framejit/framejit.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace {

namespace fs = std::filesystem;

// Python finds the virtual environment that it is installed in by itself. From anywhere else, this
// program stands for the interpreter of the one that is active.
PyStatus adopt_active_environment(PyConfig& config) {
  const char* active = std::getenv("VIRTUAL_ENV");
  std::error_code ignored;
  const fs::path own = fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  if (active == nullptr || *active == '\0' || fs::exists(own / "pyvenv.cfg", ignored))
    return PyStatus_Ok();
  const fs::path python = fs::absolute(active, ignored) / "bin" / "python";
  return PyConfig_SetBytesString(&config, &config.executable, python.c_str());
}

PyStatus initialize(int count, char** arguments) {
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  PyStatus status = PyConfig_SetBytesArgv(&config, count, arguments);
  if (PyStatus_Exception(status) == 0) status = adopt_active_environment(config);
  if (PyStatus_Exception(status) == 0) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  return status;
}

}  // namespace

int main(int count, char** arguments) {
  const PyStatus status = initialize(count, arguments);
  if (PyStatus_Exception(status) != 0) Py_ExitStatusException(status);
  try {
    framejit::install();
  } catch (const framejit::Error& error) {
    std::fprintf(stderr, "%s: %s\n", arguments[0], error.what());
    Py_FinalizeEx();
    return 1;
  }
  return Py_RunMain();
}
