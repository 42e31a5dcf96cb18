#include "partition/segments.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/escape.h"
#include "ir/graph_sizes.h"

namespace framejit::partition {
namespace {

using ir::Op;
using ir::ValueId;

std::vector<ValueId> snapshot_values(const ir::Trace& trace, ValueId marker) {
  std::vector<ValueId> values;
  trace.snapshots[trace[marker].immediate].for_each([&](ValueId id) {
    if (id != ir::kNoValue) values.push_back(id);
  });
  return values;
}

// Only those that are wholly about the graph's own symbols.
void add_facts(ir::Graph& graph, const std::vector<ir::Condition>& facts) {
  if (facts.empty()) return;
  std::set<ir::SymbolId> used;
  for_each_size(std::as_const(graph), [&](const ir::Size& size) {
    for_each_symbol(size, [&](const ir::Symbol& symbol) { used.insert(symbol.id); });
  });
  for (const ir::Condition& fact : facts) {
    if (names_only(fact.value, used)) graph.facts.push_back(fact);
  }
}

class Scheduler {
 public:
  Scheduler(const ir::Trace& trace, Effects effects)
      : trace_(trace), effects_(effects), escapes_(trace) {}

  TraceSchedule run() && {
    schedule_.segments.emplace_back();
    for (ValueId id = 0; id < trace_.size(); ++id) place(id);
    close_segment();
    build_graphs();
    if (effects_ == Effects::kAtCheckpoints) separate_parts();
    return std::move(schedule_);
  }

 private:
  Segment& segment() { return schedule_.segments.back(); }

  void place(ValueId id) {
    const Op op = trace_[id].op;
    if (op == Op::kSegment) {
      if (segment_marker_) {
        close_segment();
        schedule_.segments.emplace_back();
      }
      segment_marker_ = id;
      open_part(id);
    } else if (op == Op::kCheckpoint) {
      open_part(id);
    } else if (ir::is_hoisted(op)) {
      segment().guards.push_back(id);
    } else if (ir::is_deferred(op)) {
      if (!escapes_.is_sunk(id) && op != Op::kEscape) segment().effects.push_back(id);
    } else if (ir::info(op).effect == ir::Effect::kTensor) {
      place_in_part(id);
    } else if (ir::info(op).effect == ir::Effect::kControl) {
      segment().terminator = id;
      if (ir::has_snapshot(op)) segment().terminator_exit = add_exit(id, {});
    }
  }

  void open_part(ValueId marker) {
    part_marker_ = marker;
    is_part_empty_ = true;
  }

  void place_in_part(ValueId id) {
    if (std::exchange(is_part_empty_, false)) {
      const ExitId exit = effects_ == Effects::kAtEnd ? add_exit(part_marker_, segment().effects)
                                                      : add_exit(part_marker_, {});
      segment().parts.push_back({.exit = exit});
      members_.emplace_back();
    }
    members_.back().push_back(id);
  }

  void close_segment() {
    if (segment().guards.empty() || !segment_marker_) return;
    segment().guard_exit = add_exit(*segment_marker_, segment().effects);
  }

  ExitId add_exit(ValueId marker, const std::vector<ValueId>& pending_effects) {
    const auto [known, is_new] = exit_at_.try_emplace(marker, schedule_.exits.size());
    if (!is_new) return known->second;
    std::vector<ValueId> recipe = escapes_.recipe(snapshot_values(trace_, marker), marker);
    recipe.insert(recipe.end(), pending_effects.begin(),
                  std::ranges::lower_bound(pending_effects, marker));
    std::ranges::sort(recipe);
    schedule_.exits.push_back({marker, std::move(recipe)});
    return known->second;
  }

  void separate_parts() {
    for (Segment& whole : std::exchange(schedule_.segments, {})) {
      schedule_.segments.push_back({std::move(whole.guards), whole.guard_exit});
      auto pending = whole.effects.begin();
      for (GraphPart& part : whole.parts) {
        const auto later =
            std::ranges::lower_bound(whole.effects, schedule_.exits[part.exit].marker);
        segment().effects.assign(std::exchange(pending, later), later);
        schedule_.segments.emplace_back().parts.push_back(std::move(part));
      }
      segment().effects.assign(pending, whole.effects.end());
      segment().terminator = whole.terminator;
      segment().terminator_exit = whole.terminator_exit;
    }
  }

  void build_graphs() {
    std::vector<size_t> part_of(trace_.size(), members_.size());
    for (size_t part = 0; part < members_.size(); ++part) {
      for (const ValueId id : members_[part]) part_of[id] = part;
    }
    std::vector<bool> used_outside(trace_.size());
    for (ValueId id = 0; id < trace_.size(); ++id) {
      if (escapes_.is_sunk(id)) continue;
      for (const ValueId operand : trace_[id].operands) {
        if (part_of[operand] != part_of[id]) used_outside[operand] = true;
      }
    }
    for (const Exit& exit : schedule_.exits) {
      for (const ValueId id : values_read(trace_, exit)) used_outside[id] = true;
    }
    auto members = members_.begin();
    std::vector<ir::Condition> facts;
    for (Segment& each : schedule_.segments) {
      for (const ValueId id : each.guards) {
        if (trace_[id].op == Op::kGuardCondition)
          facts.push_back(trace_.conditions[trace_[id].immediate]);
      }
      for (GraphPart& part : each.parts) {
        build_graph(part, *members++, used_outside);
        add_facts(part.graph, facts);
      }
    }
  }

  void build_graph(GraphPart& part, const std::vector<ValueId>& members,
                   const std::vector<bool>& used_outside) const {
    std::unordered_map<ValueId, ir::GraphValue> numbers;
    for (const ValueId id : members) {
      if (trace_[id].op != Op::kOperator) continue;
      const ir::Operation& operation = trace_.operations[trace_[id].immediate];
      for (size_t position = 0; position < operation.operand_types.size(); ++position) {
        const ValueId operand = trace_[id].operands[position];
        if (std::ranges::binary_search(members, operand)) continue;
        if (!numbers.try_emplace(operand, part.inputs.size()).second) continue;
        part.inputs.push_back(operand);
        part.graph.inputs.push_back(operation.operand_types[position]);
      }
    }
    auto next = static_cast<ir::GraphValue>(part.inputs.size());
    for (const ValueId id : members) {
      const ir::Instruction& instruction = trace_[id];
      if (instruction.op == Op::kOperator) {
        ir::Graph::Node node{.call = trace_.operations[instruction.immediate].call, .source = id};
        for (const ValueId operand : instruction.operands) {
          node.operands.push_back(numbers.at(operand));
        }
        numbers[id] = next;  // of its first result
        next += node.call.results.size();
        part.graph.nodes.push_back(std::move(node));
        continue;
      }
      numbers[id] = numbers.at(instruction.operands[0]) + instruction.immediate;
      if (used_outside[id]) {
        part.outputs.push_back(id);
        part.graph.outputs.push_back(numbers[id]);
      }
    }
  }

  const ir::Trace& trace_;
  Effects effects_;
  ir::EscapeAnalysis escapes_;
  TraceSchedule schedule_;
  std::unordered_map<ValueId, ExitId> exit_at_;
  std::vector<std::vector<ValueId>> members_;  // of every part, in order
  std::optional<ValueId> segment_marker_;
  ValueId part_marker_ = 0;
  bool is_part_empty_ = true;
};

}  // namespace

TraceSchedule schedule(const ir::Trace& trace, Effects effects) {
  return Scheduler(trace, effects).run();
}

std::vector<ValueId> values_read(const ir::Trace& trace, const Exit& exit) {
  std::vector<ValueId> values = snapshot_values(trace, exit.marker);
  for (const ValueId id : exit.recipe) {
    values.insert(values.end(), trace[id].operands.begin(), trace[id].operands.end());
  }
  std::erase_if(values, [&](ValueId id) { return std::ranges::binary_search(exit.recipe, id); });
  return values;
}

}  // namespace framejit::partition
