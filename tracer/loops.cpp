// Decides whether a loop is unrolled once more, or left to a trace of its body.
#include <algorithm>

#include "tracer/tracer.h"

namespace framejit::tracer {
namespace {

using cpython::Opcode;

constexpr double kLongestTrace = 1'000'000;
constexpr double kMostSteps = 2'000'000;
constexpr double kMostSegments = 4'096;

constexpr int64_t kMostIterations = 256;
constexpr int64_t kMostBranchingIterations = 16;
constexpr size_t kMostOperators = 4'096;
// A container's items are often a model's parameters, whose updates should all be in one graph.
constexpr int64_t kContainerFactor = 8;

Activation::Loop& loop_at(Tracer& t, uint32_t header) {
  std::vector<Activation::Loop>& loops = t.frames.activation().loops;
  std::erase_if(loops, [&](const Activation::Loop& inner) { return inner.header > header; });
  if (loops.empty() || loops.back().header != header) {
    loops.push_back({header, 0, t.values.recording().trace.operations.size(), t.values.segment()});
  }
  return loops.back();
}

bool counts_only(Tracer& t, Value iterator) {
  const Iteration* state = t.heap.iteration(iterator);
  return state == nullptr || state->kind == Iteration::Kind::kConstant;
}

bool has_more_items_left(Tracer& t, Value iterator, int64_t count) {
  const Iteration* state = t.heap.iteration(iterator);
  return state != nullptr && state->kind != Iteration::Kind::kComputed &&
         PyObject_LengthHint(iterator.object, 0) > count;
}

bool needs_own_trace(Tracer& t, uint32_t back_edge) {
  const uint32_t header = t.frames.top().offset;
  Activation& activation = t.frames.activation();
  // An exit from some iteration started this trace, and the same trace should serve them all.
  if (activation.resumed_at >= header) return true;

  const auto happened = [&](std::optional<uint32_t>& at) {
    const std::optional<uint32_t> offset = std::exchange(at, std::nullopt);
    return offset >= header && offset <= back_edge;
  };
  const bool has_branched = happened(activation.last_branch);
  const bool has_compared = happened(activation.last_comparison);
  const bool is_for_loop = instruction_of(t.frames.top()).opcode == Opcode::kForIterate;
  if (is_for_loop ? t.values.is_varying(t.frames.peek()) : has_branched || has_compared)
    return true;

  Activation::Loop& loop = loop_at(t, header);
  ++loop.iterations;
  if (fullness(t) > 0.5 || (has_branched && loop.iterations >= kMostBranchingIterations))
    return true;
  const size_t operators = t.values.recording().trace.operations.size() - loop.operators_before;
  // Without operators or calls, iterations mostly fold away.
  if (operators == 0 && t.values.segment() == loop.segments_before) return false;
  const int64_t factor = is_for_loop && !counts_only(t, t.frames.peek()) ? kContainerFactor : 1;
  return loop.iterations >= factor * kMostIterations || operators > factor * kMostOperators ||
         (is_for_loop && has_more_items_left(t, t.frames.peek(), factor * kMostIterations));
}

// A number that the loop assigns is not worth taking for a constant first.
void mark_carried_numbers(Tracer& t, uint32_t back_edge) {
  const Frame& frame = t.frames.top();
  const auto mark = [&](Value local) {
    if (local && can_vary(local.object)) t.values.mark_varying(local);
  };
  for (uint32_t offset = frame.offset; offset < back_edge;) {
    const cpython::Instruction instruction = cpython::decode(frame.code.object, offset);
    offset = instruction.next;
    if (instruction.opcode == Opcode::kStoreLocal) mark(frame.slots[instruction.argument]);
    if (instruction.then == Opcode::kStoreLocal) mark(frame.slots[instruction.then_argument]);
  }
}

}  // namespace

void end_loop_iteration(Tracer& t, uint32_t back_edge) {
  if (Py_MakePendingCalls() < 0) throw PythonError();  // Signal handlers run too.
  if (!needs_own_trace(t, back_edge)) return;
  mark_carried_numbers(t, back_edge);
  throw Jump{};
}

double fullness(Tracer& t) {
  const uint32_t segments = t.values.options().split_everywhere ? 0 : t.values.segment();
  return std::max({static_cast<double>(t.steps) / kMostSteps,
                   t.values.recording().trace.size() / kLongestTrace, segments / kMostSegments});
}

}  // namespace framejit::tracer
