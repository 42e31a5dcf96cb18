#include "tracer/backend_capture.h"

#include <algorithm>
#include <numeric>

#include "tracer/cpython/internals.h"
#include "tracer/python_form.h"

namespace framejit::tracer {
namespace {

PyRef object_or_none(Value value) { return PyRef::borrow(value ? value.object : Py_None); }

// The user's frames, outermost first.
PyRef describe_frames(const Tracer& t, PyRef (*describe)(const Frame&)) {
  std::vector<const Frame*> shown;
  for (const Frame& frame : t.frames.all()) {
    if (fj_is_code_hidden(frame.code.object) == 0) shown.push_back(&frame);
  }
  return list_of(shown, [&](const Frame* frame) { return describe(*frame); });
}

int byte_offset(const Frame& frame) { return static_cast<int>(2 * instruction_of(frame).position); }

// Needs no kernel: whatever the sizes, it gives nothing but the operands that it writes.
bool infer_in_place(ObservedCall& observed) {
  ir::Call& call = observed.call;
  const auto is_written_operand = [&](const ir::Result& result) {
    return result.alias && result.alias->is_same_tensor &&
           std::ranges::count(call.writes, result.alias->operand) > 0;
  };
  // An `out=` argument is resized to fit.
  const bool may_resize =
      !observed.is_custom && !call.name.substr(0, call.name.find('.')).ends_with('_');
  if (may_resize || !std::ranges::all_of(call.results, is_written_operand)) return false;
  for (ir::Result& result : call.results) {
    if (!result.type || !result.alias) return false;
    result.type->sizes = observed.operand_types[result.alias->operand].sizes;
    result.type->strides = observed.operand_types[result.alias->operand].strides;
  }
  return true;
}

ir::Shape parse_shape(PyObject* texts, const ir::DeclaredSymbols& symbols) {
  ir::Shape shape;
  for (PyObject* item : items_of(texts)) {
    const std::string text = utf8(item);
    ir::Lexer lexer(text);
    shape.push_back(ir::parse_size(lexer, symbols));
  }
  return shape;
}

}  // namespace

bool could_be_caught(Tracer& t) {
  if (!t.frames.is_protected()) return false;
  const PyRef frames = describe_frames(t, [](const Frame& frame) {
    const auto stack = std::span(frame.slots).subspan(code_of(frame)->co_nlocalsplus);
    return build_value("OiO", frame.code.object, byte_offset(frame),
                       list_of(stack, object_or_none).get());
  });
  return call_bridge("could_be_caught", build_value("(O)", frames.get())).get() == Py_True;
}

bool infer_with_fake_kernel(Tracer& t, ObservedCall& observed, const Values& numbers,
                            PyObject* result) {
  if (infer_in_place(observed)) return true;
  if (observed.has_sizes_from_data || observed.number || !numbers.empty()) return false;
  ir::Graph graph{{observed.operand_types.begin(), observed.operand_types.end()},
                  {{observed.call, std::vector<ir::GraphValue>(observed.operands.size())}}};
  std::iota(graph.nodes[0].operands.begin(), graph.nodes[0].operands.end(), 0);
  const PyRef inferred =
      call_bridge("infer_results",
                  build_value("OOO", t.values.options().backend, python_form(graph).get(), result));
  if (inferred.get() == Py_None) return false;

  const ir::DeclaredSymbols symbols = symbols_of(graph);
  for (PyObject* condition : items_of(items_of(inferred.get())[1])) {
    const std::string text = utf8(condition);
    ir::Lexer lexer(text);
    t.values.decide(ir::parse_condition(lexer, symbols));
  }
  auto target = observed.call.results.begin();
  for (PyObject* each : items_of(items_of(inferred.get())[0])) {
    ir::TensorType type = observed_type({.object = items_of(each)[0]});
    type.sizes = parse_shape(items_of(each)[1], symbols);
    type.strides = parse_shape(items_of(each)[2], symbols);
    *target++ = {std::move(type)};
  }
  observed.may_return_operand = false;
  if (PyObject* refuted = items_of(inferred.get())[2]; refuted != Py_None) {
    t.values.specialize(
        t.values.query(t.values.known("operator.contains"),
                       {t.values.constant(refuted), t.values.text(observed.call.name)}));
    observed.call.is_random = false;
  }
  return true;
}

bool part_presumes(Tracer& t) {
  const ir::Trace& trace = t.values.recording().trace;
  return std::ranges::any_of(std::span(trace.instructions).subspan(t.part.start),
                             [&](const ir::Instruction& each) {
                               if (each.op != ir::Op::kOperator) return false;
                               const ir::Call& call = trace.operations[each.immediate].call;
                               return !call.is_random && !call.name.starts_with("aten::");
                             });
}

void note_operator(Tracer& t, ir::ValueId id, const Values& operands, PyObject* result) {
  const PyRef frames = describe_frames(t, [](const Frame& frame) {
    return build_value("Oi", frame.code.object,
                       PyCode_Addr2Line(code_of(frame), byte_offset(frame)));
  });
  Recording& recording = t.values.recording();
  Values inputs = operands;
  std::erase_if(inputs, [&](Value operand) {
    return operand.id > t.part.start && recording.trace[operand.id].op == ir::Op::kResult;
  });
  const PyRef examples = list_of(
      inputs, [](Value input) { return build_value("IO", input.id, object_or_none(input).get()); });
  recording.backend_notes[id] = call_bridge(
      "note_operator",
      build_value("OOO", frames.get(), examples.get(), result != nullptr ? result : Py_None));
}

}  // namespace framejit::tracer
