#include "runtime/program.h"

#include <c10/util/SmallVector.h>

#include <algorithm>

namespace framejit::runtime {
namespace {

class RegisterFile {
 public:
  explicit RegisterFile(const Program& program) : owned_count_(program.owned_count) {
    words_.resize_for_overwrite(program.running_count);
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

cpython::LiveSnapshot error_without_frames() { return {{}, ir::Resume::kThrow, take_error()}; }

// Makes the objects that were still virtual, does the pending stores, and reads the frames.
cpython::LiveSnapshot materialize(const Program& program, const StopSite& stop, Registers running) {
  if (stop.kind == Stop::kEffect) return error_without_frames();
  PyRef error = take_error();
  const Program::Exit& exit = program.exits[stop.exit];
  std::vector<PyObject*> registers(running, running + program.running_count);
  registers.resize(program.exiting_count);
  std::vector<PyRef> made;
  for (const Application& step : exit.recipe) {
    made.push_back(apply(step, registers.data()));
    if (!made.back()) return error_without_frames();
    if (step.result >= 0) registers[step.result] = made.back().get();
  }
  cpython::LiveSnapshot snapshot = exit.snapshot.transform(
      [&](const Slot& slot) { return PyRef::borrow(slot.in(registers.data())); });
  if (error) {
    snapshot.resume = ir::Resume::kThrow;
    snapshot.value = std::move(error);
  } else if (stop.kind == Stop::kCall) {
    snapshot.resume = ir::Resume::kDeliver;
    snapshot.value = PyRef::borrow(running[program.registers[stop.instruction]]);
  }
  return snapshot;
}

}  // namespace

RunResult run(const Program& program, PyObject* first, std::span<PyObject* const> others) {
  RegisterFile file(program);
  Registers registers = file.data();
  Registers input = registers + program.owned_count;
  if (first != nullptr) *input++ = first;
  for (PyObject* other : others) *input++ = other;

  const int32_t failed = program.glue->run(registers);
  if (failed == codegen::Glue::kFinished) {
    return {nullptr, {{}, program.ending, PyRef::borrow(program.result.in(registers))}};
  }
  const StopSite& stop = program.stop_sites[failed];
  if (stop.kind == Stop::kEntryGuard) return {&stop};
  return {&stop, materialize(program, stop, registers)};
}

}  // namespace framejit::runtime
