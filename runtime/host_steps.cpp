#include "runtime/host_steps.h"

#include <c10/util/SmallVector.h>

#include "guards/objects.h"
#include "guards/tensor_memory.h"
#include "runtime/settings.h"
#include "tracer/cpython/frames.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/interrupts.h"

namespace framejit::runtime {
namespace {

using Objects = c10::SmallVector<PyObject*, 16>;

Objects gather(const Application& application, Registers registers) {
  Objects objects;
  for (const Slot& slot : application.operands) objects.push_back(slot.in(registers));
  return objects;
}

PyRef make_sequence(PyObject* sequence, const Application& application, Registers registers) {
  if (sequence == nullptr) return {};
  PyObject** item = PySequence_Fast_ITEMS(sequence);
  for (const Slot& slot : application.operands) *item++ = Py_NewRef(slot.in(registers));
  return PyRef::steal(sequence);
}

void show_callers(const ResidualStep& step, Registers registers, cpython::ShadowStack& shadow) {
  for (const ShadowFrame& frame : step.callers) {
    PyObject* handled = frame.handled.in(registers);
    if (handled != nullptr && handled != Py_None) shadow.set_handled(handled);
    if (fj_is_code_hidden(frame.code) != 0) continue;
    shadow.push(frame.function.in(registers), frame.code, frame.position);
    for (int index = 0; index < std::ssize(frame.locals); ++index) {
      shadow.set_local(index, frame.locals[index].in(registers));
    }
  }
}

}  // namespace

PyRef apply(const Application& application, Registers registers) {
  const auto count = std::ssize(application.operands);
  if (application.op == ir::Op::kNewTuple)
    return make_sequence(PyTuple_New(count), application, registers);
  if (application.op == ir::Op::kNewList)
    return make_sequence(PyList_New(count), application, registers);
  Objects objects = gather(application, registers);
  if (application.op == ir::Op::kNewDict) return PyRef::borrow(fj_instance_dict(objects[0], 1));
  const size_t named = application.keywords == nullptr ? 0 : PyTuple_GET_SIZE(application.keywords);
  return PyRef::steal(PyObject_Vectorcall(objects[0], objects.data() + 1,
                                          (count - 1 - named) | PY_VECTORCALL_ARGUMENTS_OFFSET,
                                          application.keywords));
}

bool run_effect(const Application* effect, Registers registers) {
  if (effect->op == ir::Op::kRelease) {
    // Not null: an exit may still replay a store of it that was overwritten since.
    Py_SETREF(registers[effect->operands[0].index], Py_NewRef(Py_None));
    return true;
  }
  PyRef result = apply(*effect, registers);
  if (!result) return false;
  if (effect->result >= 0) registers[effect->result] = result.release();
  return true;
}

bool run_query(const Application* query, Registers registers) {
  PyRef result = call_past_signals([&] { return apply(*query, registers); });
  const bool has_raised = !result;
  registers[query->result] = (has_raised ? take_error() : std::move(result)).release();
  return has_raised == (query->op == ir::Op::kQueryError);
}

bool check_distinct(const Application* guard, Registers registers) {
  Objects objects = gather(*guard, registers);
  return guards::are_distinct(objects.data(), objects.size());
}

bool check_apart(const Application* guard, size_t count, Registers registers) {
  const Objects tensors = gather(*guard, registers);
  return guards::are_apart({tensors.data(), tensors.size()}, count);
}

bool run_residual(const ResidualStep* step, Registers registers) {
  ++counters.residual_calls;
  PyRef result;
  try {
    cpython::ShadowStack shadow;
    show_callers(*step, registers, shadow);
    result = apply(step->call, registers);
  } catch (const PythonError&) {
    return false;
  }
  const bool has_raised = !result;
  if (has_raised && step->expects_error) result = take_error();
  registers[step->call.result] = result.release();
  return has_raised == step->expects_error;
}

bool release_registers(const std::vector<int32_t>* indices, Registers registers) {
  for (const int32_t index : *indices) Py_CLEAR(registers[index]);
  return true;
}

}  // namespace framejit::runtime
