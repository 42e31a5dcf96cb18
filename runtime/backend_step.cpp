#include "runtime/backend_step.h"

#include <bit>
#include <ranges>
#include <stdexcept>

#include "guards/function_modes.h"
#include "tracer/python_form.h"

namespace framejit::runtime {

std::optional<BackendStep> compile_with_backend(PyObject* backend,
                                                const tracer::Recording& recording,
                                                const partition::GraphPart& part,
                                                ir::ValueId marker, int32_t first_symbol) {
  std::vector<PyRef> notes;
  for (ir::ValueId id = marker; notes.size() < part.graph.nodes.size(); ++id) {
    if (recording.trace[id].op != ir::Op::kOperator) continue;
    const auto note = recording.backend_notes.find(id);
    if (note == recording.backend_notes.end()) return std::nullopt;
    notes.push_back(note->second);
  }
  const PyRef inputs = tracer::list_of(part.inputs, [&](ir::ValueId id) {
    const auto name = recording.names.values.find(id);
    return tracer::build_value("Is", id,
                               name != recording.names.values.end() ? name->second.c_str() : "");
  });
  BackendStep step;
  try {
    step.runner = tracer::call_bridge(
        "compile_graph",
        tracer::build_value("OOOO", backend, tracer::python_form(part.graph).get(),
                            tracer::list_of(notes, std::identity{}).get(), inputs.get()));
  } catch (const PythonError&) {
    throw BackendFailure{take_error()};
  }
  if (PyUnicode_Check(step.runner.get())) throw std::runtime_error(utf8(step.runner.get()));
  for (const ir::SymbolId id : tracer::symbols_of(part.graph) | std::views::keys) {
    step.symbols.push_back(first_symbol + static_cast<int32_t>(id));
  }
  return step;
}

bool run_backend(const BackendStep* step, Registers registers) {
  const PyRef arguments =
      PyRef::steal(PyTuple_New(std::ssize(step->symbols) + std::ssize(step->inputs)));
  if (!arguments) return false;
  Py_ssize_t next = 0;
  for (const int32_t symbol : step->symbols) {
    PyObject* size = PyLong_FromLongLong(std::bit_cast<int64_t>(registers[symbol]));
    if (size == nullptr) return false;
    PyTuple_SET_ITEM(arguments.get(), next++, size);
  }
  for (const Slot& input : step->inputs) {
    PyTuple_SET_ITEM(arguments.get(), next++, Py_NewRef(input.in(registers)));
  }
  const guards::WithoutDeviceMode popped;
  // A tuple with a tensor for each output, or None if eager is to run the same code again.
  const PyRef outputs = PyRef::steal(PyObject_CallObject(step->runner.get(), arguments.get()));
  if (!outputs || outputs.get() == Py_None) return false;
  for (size_t index = 0; index < step->outputs.size(); ++index) {
    registers[step->outputs[index]] = Py_NewRef(items_of(outputs.get())[index]);
  }
  return true;
}

std::string describe(const BackendStep& step) {
  return utf8(tracer::call_bridge("describe", tracer::build_value("(O)", step.runner.get())).get());
}

}  // namespace framejit::runtime
