// Runs a tensor graph on Python objects.
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <algorithm>

#include "guards/tensors.h"
#include "runtime/frozen_values.h"
#include "runtime/host_steps.h"

namespace torch {
// Declared here because its header brings in pybind11 and much of TorchScript.
TORCH_API void translate_exception_to_python(const std::exception_ptr&);
}  // namespace torch

namespace framejit::runtime {
namespace {

class GilRelease {
 public:
  explicit GilRelease(bool is_wanted) : thread_(is_wanted ? PyEval_SaveThread() : nullptr) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() {
    if (thread_ != nullptr) PyEval_RestoreThread(thread_);
  }

 private:
  PyThreadState* thread_;
};

// An operator that was silent while it was recorded may still warn.
class WarningCollector final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    std::string& message = messages_.emplace_back(warning.msg());
    const c10::SourceLocation& source = warning.source_location();
    if (source.file == nullptr || warning.verbatim()) return;
    message += std::string(" (Triggered internally at ") + source.file + ":" +
               std::to_string(source.line) + ".)";  // as torch's bindings word it
  }

  // False if Python makes an error of one.
  [[nodiscard]] bool report() const {
    return std::ranges::all_of(messages_, [](const std::string& message) {
      return PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 1) == 0;
    });
  }

 private:
  std::vector<std::string> messages_;
};

bool unpack(const GraphStep::Input& input, Registers registers, GraphInput& unpacked) {
  PyObject* object = input.slot.in(registers);
  int overflow = 0;
  if (!input.number) {
    unpacked.tensor = &guards::unwrap(object);
  } else if (*input.number == ir::NumberKind::kFloat) {
    unpacked.real = PyFloat_AS_DOUBLE(object);
  } else {
    unpacked.integer = PyLong_AsLongLongAndOverflow(object, &overflow);
  }
  return overflow == 0;
}

PyObject* to_python(c10::IValue&& value) {
  if (value.isTensor()) return guards::wrap(std::move(value).toTensor());
  if (value.isBool()) return PyBool_FromLong(static_cast<long>(value.toBool()));
  if (value.isNone()) Py_RETURN_NONE;
  return value.isInt() ? PyLong_FromLongLong(value.toInt()) : PyFloat_FromDouble(value.toDouble());
}

}  // namespace

bool run_graph(const GraphStep* step, Registers registers) {
  GraphRun run;
  try {
    c10::SmallVector<GraphInput, 32> inputs;
    inputs.resize_for_overwrite(step->inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!unpack(step->inputs[index], registers, inputs[index])) return false;
    }
    const PyRef frozen = step->frozen ? step->frozen->bind(registers, inputs.data()) : PyRef{};
    if (step->frozen && !frozen) return false;
    c10::SmallVector<c10::IValue, 8> outputs(step->outputs.size());
    run = {inputs.data(), outputs.data(),
           reinterpret_cast<const int64_t*>(registers + step->first_symbol)};
    WarningCollector warnings;
    {
      const c10::WarningUtils::WarningHandlerGuard collect(&warnings);
      const GilRelease release(step->releases_gil);
      step->graph->run(run);
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
      registers[step->outputs[index]] = to_python(std::move(outputs[index]));
      if (registers[step->outputs[index]] == nullptr) return false;
    }
    return warnings.report();
  } catch (const ShownError& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return false;
  } catch (const std::exception&) {
    if (run.is_committed) torch::translate_exception_to_python(std::current_exception());
    return false;
  }
}

}  // namespace framejit::runtime
