#include "runtime/report.h"

#include <map>

#include "guards/describe.h"
#include "ir/graph_text.h"
#include "ir/trace_text.h"
#include "runtime/frozen_values.h"
#include "tracer/python_form.h"

namespace framejit::runtime {
namespace {

class List {
 public:
  template <class... Values>
  void add(const char* format, Values... values) {
    const PyRef item = tracer::build_value(format, values...);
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

std::string users_line(const tracer::Recording& recording, ir::ValueId id) {
  return tracer::describe(recording.sites[id].for_user());
}

// What happens at the user's lines, other than operators.
class LineNotes : public List {
 public:
  explicit LineNotes(const tracer::Recording& recording) : recording_(recording) {}

  void note(ir::ValueId id, const char* kind, const std::string& text, long long count = 1) {
    add("sssL", users_line(recording_, id).c_str(), kind, text.c_str(), count);
  }

 private:
  const tracer::Recording& recording_;
};

void add_guard(const tracer::Recording& recording, ir::ValueId id, List& guards, LineNotes& notes) {
  const std::string text = guards::describe(recording.trace, id, recording.names);
  guards.add("s", text.c_str());
  notes.note(id, "guard", text);
}

List list_shape_guards(const tracer::Recording& recording, LineNotes& notes) {
  List guards;
  for (ir::ValueId id = 0; id < recording.trace.size(); ++id) {
    if (is_shape_guard(recording.trace, recording.trace[id]))
      add_guard(recording, id, guards, notes);
  }
  return guards;
}

// Those on tensors come first, as they are the ones that users can mostly act on.
List list_guards(const tracer::Recording& recording, LineNotes& notes) {
  List guards;
  const ir::Trace& trace = recording.trace;
  for (const bool wants_tensors : {true, false}) {
    for (ir::ValueId id = 0; id < trace.size(); ++id) {
      const ir::OpInfo& row = ir::info(trace[id].op);
      if (row.effect != ir::Effect::kGuard || row.has_value || is_shape_guard(trace, trace[id]))
        continue;
      if ((row.op == ir::Op::kGuardTensor) == wants_tensors)
        add_guard(recording, id, guards, notes);
    }
  }
  return guards;
}

List list_operators(const tracer::Recording& recording) {
  const ir::Trace& trace = recording.trace;
  List operators;
  for (ir::ValueId id = 0; id < trace.size(); ++id) {
    if (trace[id].op != ir::Op::kOperator) continue;
    const ir::Call& call = trace.operations[trace[id].immediate].call;
    List producers;
    List inputs;
    for (const ir::ValueId operand : trace[id].operands) {
      if (trace[operand].op == ir::Op::kResult) {
        producers.add("I", trace[operand].operands[0]);
      } else {
        inputs.add("s", guards::describe_value(trace, operand, recording.names).c_str());
      }
    }
    const bool is_typed = !call.results.empty() && call.results.front().type;
    const std::string type = is_typed ? ir::print(*call.results.front().type) : "";
    operators.add("{sI ss ss ss sO sO}", "id", id, "where", users_line(recording, id).c_str(),
                  "name", call.name.c_str(), "type", type.c_str(), "producers", producers.get(),
                  "inputs", inputs.get());
  }
  return operators;
}

List list_steps(const Program& program, CodeForm form) {
  StepListing listing{.form = form};
  for (const GraphStep& step : program.graph_steps) step.graph->list_steps(listing);
  List steps;
  for (const auto& [outline, is_backward, code] : listing.steps) {
    List sources;
    for (const ir::NodeSource source : outline.sources) sources.add("I", source);
    const bool is_kernel = outline.kernel_count != 0;
    const std::string name = is_kernel ? outline.kernel_name() : outline.operators.front();
    steps.add("{ss sO sO sO ss}", "name", name.c_str(), "is_kernel", is_kernel ? Py_True : Py_False,
              "is_backward", is_backward ? Py_True : Py_False, "operators", sources.get(), "code",
              code.c_str());
  }
  return steps;
}

PyRef report(int trace_number, const Change& change) {
  const std::string name = "trace " + std::to_string(trace_number);
  return PyRef::check(Py_BuildValue("sssss", name.c_str(), change.where.c_str(),
                                    change.subject.c_str(), change.old_value.c_str(),
                                    change.new_value.c_str()));
}

}  // namespace

PyRef report(const CompiledTrace& trace, CodeForm form) {
  const tracer::Recording& recording = trace.recording;
  const auto where = [&](ir::ValueId id) { return tracer::describe(recording.sites[id]); };
  LineNotes notes(recording);
  const List shape_guards = list_shape_guards(recording, notes);
  const List guards = list_guards(recording, notes);
  List exits;
  for (const StopSite& stop : trace.program.stop_sites) {
    if (const long long count = trace.stops[trace.program.index_of(stop)]) {
      const std::string reason = reason_for(recording, stop);
      exits.add("ssL", where(stop.instruction).c_str(), reason.c_str(), count);
      if (stop.kind != Stop::kEntryGuard && stop.kind != Stop::kHandOver)
        notes.note(stop.instruction, "exit", reason, count);
    }
  }
  List residual_calls;
  for (const auto& [id, note] : recording.residual_notes) {
    residual_calls.add("sss", where(id).c_str(), note.callee.c_str(), note.reason.c_str());
    notes.note(id, "residual call", note.callee + ": " + note.reason);
  }
  List graphs;
  for (const GraphStep& step : trace.program.graph_steps)
    graphs.add("s",
               ((step.frozen ? step.frozen->describe() : "") + step.graph->describe()).c_str());
  for (const BackendStep& step : trace.program.backend_steps)
    graphs.add("s", describe(step).c_str());
  const std::string name = "trace " + std::to_string(trace.number);
  const PyRef cause =
      trace.cause.where.empty() ? PyRef::borrow(Py_None) : report(trace.number, trace.cause);
  return PyRef::check(Py_BuildValue(
      "{ss ss sL sO sO sO sO sO ss sO sO sO sO}", "name", name.c_str(), "origin",
      trace.origin.c_str(), "replays", static_cast<long long>(trace.replays), "guards",
      guards.get(), "shape_guards", shape_guards.get(), "exits", exits.get(), "residual_calls",
      residual_calls.get(), "graphs", graphs.get(), "ir", ir::print(recording.trace).c_str(),
      "cause", cause.get(), "notes", notes.get(), "operators", list_operators(recording).get(),
      "steps", list_steps(trace.program, form).get()));
}

PyRef report(const TraceCache& cache, CodeForm form) {
  std::map<int, PyRef> by_number;
  cache.for_each_trace(
      [&](const CompiledTrace& trace) { by_number[trace.number] = report(trace, form); });
  List traces;
  for (const auto& [number, trace] : by_number) traces.add("O", trace.get());
  List fallbacks;
  for (const auto& [cause, count] : cache.fallbacks()) {
    fallbacks.add("ssL", cause.first.c_str(), cause.second.c_str(), static_cast<long long>(count));
  }
  List recompiles;
  for (const auto& [number, change] : cache.recompiles())
    recompiles.add("O", report(number, change).get());
  return PyRef::check(Py_BuildValue("{sO sO sO}", "traces", traces.get(), "fallbacks",
                                    fallbacks.get(), "recompiles", recompiles.get()));
}

}  // namespace framejit::runtime
