#include "runtime/program.h"

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <bit>

namespace framejit::runtime {
namespace {

class RegisterFile {
 public:
  explicit RegisterFile(const Program& program) : owned_count_(program.owned_count) {
    words_.resize_for_overwrite(program.exiting_count);
    std::fill_n(words_.begin(), owned_count_, nullptr);
  }
  RegisterFile(const RegisterFile&) = delete;
  RegisterFile& operator=(const RegisterFile&) = delete;
  ~RegisterFile() {
    for (int32_t index = 0; index < owned_count_; ++index) Py_XDECREF(words_[index]);
  }

  Registers data() { return words_.data(); }

 private:
  int32_t owned_count_;
  c10::SmallVector<PyObject*, 128> words_;
};

RunResult error_without_frames() { return {nullptr, ir::Resume::kThrow, take_error()}; }

// Null, with no error set, if there is nothing to show or no memory to show it in.
PyRef refused_by(const StopSite& stop, Registers registers) {
  if (stop.checked < 0) return {};
  if (stop.checked_symbols == 0) return PyRef::borrow(registers[stop.checked]);
  PyRef sizes = PyRef::steal(PyTuple_New(stop.checked_symbols));
  for (int32_t id = 0; sizes && id < stop.checked_symbols; ++id) {
    PyObject* size = PyLong_FromLongLong(std::bit_cast<int64_t>(registers[stop.checked + id]));
    PyTuple_SET_ITEM(sizes.get(), id, size);
    if (size == nullptr) sizes = {};
  }
  if (!sizes) PyErr_Clear();
  return sizes;
}

// Makes the objects that were still virtual, does the pending stores, and reads the frames.
RunResult materialize(const Program& program, const StopSite& stop, Registers registers) {
  if (stop.kind == Stop::kEffect) return error_without_frames();
  PyRef error = take_error();
  const Program::Exit& exit = program.exits[stop.exit];
  RunResult result{&stop, exit.snapshot.resume, refused_by(stop, registers)};
  c10::SmallVector<PyRef, 8> made;
  for (const Application& step : exit.recipe) {
    made.push_back(apply(step, registers));
    if (!made.back()) return error_without_frames();
    if (step.result >= program.running_count) {
      registers[step.result] = made.back().get();
    } else if (step.result >= 0) {
      Py_XSETREF(registers[step.result], Py_NewRef(made.back().get()));
    }
  }
  result.slots = LiveSlots(exit.slots, registers);
  if (error) {
    if (stop.kind != Stop::kCall) {  // A residual call is shown its callers.
      cpython::chain_in_frames(error.get(), exit.snapshot.transform([&](const Slot& slot) {
        return PyRef::borrow(cpython::or_null(slot.in(registers)));
      }));
    }
    result.resume = ir::Resume::kThrow;
    result.slots.set_value(std::move(error));
  } else if (stop.kind == Stop::kCall) {
    result.resume = ir::Resume::kDeliver;
    result.slots.set_value(PyRef::borrow(registers[program.registers[stop.instruction]]));
  }
  return result;
}

RunResult outcome(const Program& program, int32_t failed, Registers registers) {
  if (failed == codegen::Glue::kFinished) {
    return {nullptr, program.ending, PyRef::borrow(program.result.in(registers))};
  }
  const StopSite& stop = program.stop_sites[failed];
  if (stop.kind != Stop::kEntryGuard) return materialize(program, stop, registers);
  return {.stop = &stop, .value = refused_by(stop, registers)};
}

PyObject* owned_or_empty(PyObject* object) {
  return Py_NewRef(object != nullptr ? object : cpython::empty_slot);
}

}  // namespace

LiveSlots::LiveSlots(const cpython::LiveSnapshot& snapshot) {
  snapshot.for_each([&](const PyRef& slot) { objects_.push_back(owned_or_empty(slot.get())); });
}

LiveSlots::LiveSlots(std::span<const Slot> slots, Registers registers) : objects_(slots.size()) {
  std::ranges::transform(slots, objects_.begin(),
                         [&](const Slot& slot) { return owned_or_empty(slot.in(registers)); });
}

LiveSlots::~LiveSlots() {
  for (PyObject* object : objects_) Py_DECREF(object);
}

cpython::LiveSnapshot rest_of(const Program& program, RunResult result) {
  if (result.stop == nullptr) return {{}, result.resume, std::move(result.value)};
  const LiveSlots slots = std::move(result.slots);
  const PyRef refused = std::move(result.value);
  auto next = slots.all().begin();
  cpython::LiveSnapshot rest = program.exits[result.stop->exit].snapshot.transform(
      [&](const Slot& /*unused*/) { return PyRef::borrow(cpython::or_null(*next++)); });
  rest.resume = result.resume;
  return rest;
}

RunResult run(const Program& program, PyObject* callee, std::span<PyObject* const> arguments) {
  RegisterFile file(program);
  Registers input = file.data() + program.owned_count;
  *input++ = callee;
  for (PyObject* argument : arguments) *input++ = argument;
  return outcome(program, program.glue->run(file.data()), file.data());
}

RunResult run(const Program& program, LiveSlots& inputs) {
  RegisterFile file(program);
  Registers first = file.data() + program.owned_count;
  std::ranges::copy(inputs.all(), first);
  const int32_t failed = program.glue->run(file.data());
  std::copy_n(first, inputs.all().size(), inputs.all().begin());
  return outcome(program, failed, file.data());
}

}  // namespace framejit::runtime
