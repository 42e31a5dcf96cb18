// The steps of a trace that glue leaves to C++. None throws; each is false if it failed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ir/trace.h"
#include "runtime/compiled_graph.h"
#include "tracer/cpython/py_ref.h"

namespace framejit::runtime {

using Registers = PyObject**;

// Where a running trace has a value: in a register, as a constant, or nowhere for an empty slot.
struct Slot {
  int32_t index = -1;
  PyObject* constant = nullptr;

  [[nodiscard]] PyObject* in(Registers registers) const {
    return index < 0 ? constant : registers[index];
  }
};

// A query, an allocation, a mutation or a write.
struct Application {
  ir::Op op = ir::Op::kNop;
  std::vector<Slot> operands;
  PyObject* keywords = nullptr;
  int32_t result = -1;
};

// Null, with Python's error set, if it raises.
PyRef apply(const Application& application, Registers registers);
// Leaves Python's error set if it fails.
bool run_effect(const Application* effect, Registers registers);
bool run_query(const Application* query, Registers registers);
bool check_distinct(const Application* guard, Registers registers);
bool check_apart(const Application* guard, size_t count, Registers registers);

struct ShadowFrame {
  Slot function;
  Slot handled;
  PyObject* code = nullptr;
  uint32_t position = 0;
  std::vector<Slot> locals;
};

struct ResidualStep {
  Application call;
  std::vector<ShadowFrame> callers;
  bool expects_error = false;
};

// An unexpected error is left set; an unexpected result is left in its register.
bool run_residual(const ResidualStep* step, Registers registers);

class FrozenValues;

struct GraphStep {
  struct Input {
    Slot slot;
    std::optional<ir::NumberKind> number;
  };
  std::unique_ptr<CompiledGraph> graph;
  std::shared_ptr<const FrozenValues> frozen;  // if any; it replaces the inputs that are None
  std::vector<Input> inputs;
  std::vector<int32_t> outputs;
  int32_t first_symbol = 0;  // the register
  bool releases_gil = false;
};

// Leaves Python's error set only if the graph cannot be run again, by eager, to raise it.
bool run_graph(const GraphStep* step, Registers registers);

bool release_registers(const std::vector<int32_t>* indices, Registers registers);

}  // namespace framejit::runtime
