#include "runtime/report.h"

#include <map>

#include "guards/describe.h"
#include "ir/trace_text.h"
#include "runtime/frozen_values.h"

namespace framejit::runtime {
namespace {

class List {
 public:
  template <class... Values>
  void add(const char* format, Values... values) {
    const PyRef item = PyRef::check(Py_BuildValue(format, values...));
    if (PyList_Append(list_.get(), item.get()) < 0) throw PythonError();
  }
  [[nodiscard]] PyObject* get() const { return list_.get(); }

 private:
  PyRef list_ = PyRef::check(PyList_New(0));
};

std::string reason_for(const tracer::Recording& recording, const StopSite& stop) {
  switch (stop.kind) {
    case Stop::kEntryGuard:
    case Stop::kGuard:
      return (stop.kind == Stop::kGuard ? "guard failed: " : "entry guard failed: ") +
             guards::describe(recording.trace, stop.instruction, recording.names);
    case Stop::kCall:
      return recording.trace[stop.instruction].op == ir::Op::kCall
                 ? "a residual call raised"
                 : "a residual call did not raise";
    case Stop::kHandOver:
      return "handed over to CPython";
    case Stop::kJump:
      return "went on in another trace, as at a loop";
    default:
      return "an operator failed";
  }
}

// Those that bring symbols in, and the conditions on them.
bool is_shape_guard(const ir::Trace& trace, const ir::Instruction& guard) {
  if (guard.op != ir::Op::kGuardTensor)
    return guard.op == ir::Op::kBindSize || guard.op == ir::Op::kGuardCondition;
  const ir::TensorGuard& tensor = trace.tensor_guards[guard.immediate];
  bool has_new_symbol = false;
  for_each_size(tensor.type, [&](const ir::Size& size) {
    for_each_symbol(size, [&](const ir::Symbol& symbol) {
      has_new_symbol |= symbol.id >= tensor.first_new_symbol;
    });
  });
  return has_new_symbol;
}

List list_shape_guards(const tracer::Recording& recording) {
  List guards;
  for (ir::ValueId id = 0; id < recording.trace.size(); ++id) {
    if (is_shape_guard(recording.trace, recording.trace[id]))
      guards.add("s", guards::describe(recording.trace, id, recording.names).c_str());
  }
  return guards;
}

// Those on tensors come first, as they are the ones that users can mostly act on.
List list_guards(const tracer::Recording& recording) {
  List guards;
  const ir::Trace& trace = recording.trace;
  for (const bool wants_tensors : {true, false}) {
    for (ir::ValueId id = 0; id < trace.size(); ++id) {
      const ir::OpInfo& row = ir::info(trace[id].op);
      if (row.effect != ir::Effect::kGuard || row.has_value || is_shape_guard(trace, trace[id]))
        continue;
      if ((row.op == ir::Op::kGuardTensor) != wants_tensors) continue;
      guards.add("s", guards::describe(trace, id, recording.names).c_str());
    }
  }
  return guards;
}

PyRef report(const CompiledTrace& trace) {
  const tracer::Recording& recording = trace.recording;
  const auto where = [&](ir::ValueId id) { return tracer::describe(recording.sites[id]); };
  List exits;
  for (const StopSite& stop : trace.program.stop_sites) {
    if (const long long count = trace.stops[trace.program.index_of(stop)]) {
      exits.add("ssL", where(stop.instruction).c_str(), reason_for(recording, stop).c_str(), count);
    }
  }
  List residual_calls;
  for (const auto& [id, note] : recording.residual_notes) {
    residual_calls.add("sss", where(id).c_str(), note.callee.c_str(), note.reason.c_str());
  }
  List graphs;
  for (const GraphStep& step : trace.program.graph_steps)
    graphs.add("s",
               ((step.frozen ? step.frozen->describe() : "") + step.graph->describe()).c_str());
  for (const BackendStep& step : trace.program.backend_steps)
    graphs.add("s", describe(step).c_str());
  const std::string name = "trace " + std::to_string(trace.number);
  return PyRef::check(Py_BuildValue(
      "{ss ss sL sO sO sO sO sO ss}", "name", name.c_str(), "origin", trace.origin.c_str(),
      "replays", static_cast<long long>(trace.replays), "guards", list_guards(recording).get(),
      "shape_guards", list_shape_guards(recording).get(), "exits", exits.get(), "residual_calls",
      residual_calls.get(), "graphs", graphs.get(), "ir", ir::print(recording.trace).c_str()));
}

}  // namespace

PyRef report(const TraceCache& cache) {
  std::map<int, PyRef> by_number;
  cache.for_each_trace(
      [&](const CompiledTrace& trace) { by_number[trace.number] = report(trace); });
  List traces;
  for (const auto& [number, trace] : by_number) traces.add("O", trace.get());
  List fallbacks;
  for (const auto& [cause, count] : cache.fallbacks()) {
    fallbacks.add("ssL", cause.first.c_str(), cause.second.c_str(), static_cast<long long>(count));
  }
  return PyRef::check(
      Py_BuildValue("{sO sO}", "traces", traces.get(), "fallbacks", fallbacks.get()));
}

}  // namespace framejit::runtime
