// Turns a recording into a Program.
#include <algorithm>
#include <cstddef>

#include "guards/objects.h"
#include "guards/tensors.h"
#include "runtime/autograd_graph.h"
#include "runtime/frozen_values.h"
#include "runtime/guard_merging.h"
#include "runtime/piecewise_graph.h"
#include "runtime/program.h"
#include "runtime/register_plan.h"
#include "runtime/settings.h"
#include "tracer/cpython/bytecode.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/layout.h"

namespace framejit::runtime {
namespace {

using codegen::GlueOperand;
using codegen::GlueStep;
using ir::Op;
using ir::ValueId;
using Action = GlueStep::Action;
using Test = GlueStep::Test;

static_assert(offsetof(PyDictObject, ma_used) == offsetof(PyVarObject, ob_size),
              "one guard serves for the sizes of dicts, lists and tuples");

bool survives_countdown() {
  if (test_mode.guards_until_exit == 0) return true;
  return --test_mode.guards_until_exit != 0;
}

template <class Function>
GlueStep check(Function* function, std::vector<GlueOperand> operands) {
  return {Action::kCallCheck,
          std::move(operands),
          {},
          reinterpret_cast<const void*>(function),
          Test::kNotEqual};
}

template <class Function>
GlueStep load_with(Function* function, std::vector<GlueOperand> operands) {
  return {Action::kCall,
          std::move(operands),
          {},
          reinterpret_cast<const void*>(function),
          Test::kNotEqual};
}

template <class Step>
GlueStep call_step(bool (*function)(const Step*, Registers), const Step& step) {
  return check(function, {GlueOperand::pointer(&step), GlueOperand::register_file()});
}

std::shared_ptr<const SourceLines> lines_of_operators(const tracer::Recording& recording) {
  auto lines = std::make_shared<SourceLines>();
  for (ValueId id = 0; id < recording.trace.size(); ++id) {
    if (recording.trace[id].op == Op::kOperator)
      lines->emplace(id, tracer::describe(recording.sites[id].for_user()));
  }
  return lines;
}

class Lowering {
 public:
  Lowering(const tracer::Recording& recording, const LoweringOptions& options, Program& program)
      : recording_(recording),
        trace_(recording.trace),
        options_(options),
        program_(program),
        schedule_(partition::schedule(trace_, options.backend ? partition::Effects::kAtCheckpoints
                                                              : partition::Effects::kAtEnd)),
        plan_(plan_registers(trace_, schedule_)),
        merger_(recording, plan_, program.merged_checks) {}

  void run() {
    if (options_.freeze) weights_ = find_weights(trace_, recording_.constants);
    for (size_t index = 0; index < schedule_.segments.size(); ++index) lower_segment(index);
    for (const partition::Exit& exit : schedule_.exits) {
      Program::Exit& lowered = program_.exits.emplace_back();
      for (const ValueId id : exit.recipe) lowered.recipe.push_back(application(id));
      lowered.snapshot = snapshot_at(exit.marker);
      trace_.snapshots[trace_[exit.marker].immediate].for_each([&](ValueId id) {
        lowered.slots.push_back(slot(id));
        const auto variation = recording_.variations.find(id);
        lowered.variations.push_back(
            variation != recording_.variations.end() ? variation->second : tracer::Variation{});
      });
    }
    program_.owned_count = plan_.owned_count;
    program_.running_count = plan_.running_count;
    program_.exiting_count = plan_.exiting_count;
    program_.registers = plan_.registers;
    program_.glue = std::make_unique<codegen::Glue>(steps_);
  }

 private:
  [[nodiscard]] bool is_owned(ValueId id) const {
    return plan_.registers[id] >= 0 && plan_.registers[id] < plan_.owned_count;
  }

  [[nodiscard]] Slot slot(ValueId id) const { return slot_of(recording_, plan_, id); }

  [[nodiscard]] GlueOperand operand(ValueId id) const {
    const Slot place = slot(id);
    return place.index < 0 ? GlueOperand::pointer(place.constant)
                           : GlueOperand::in_register(place.index);
  }

  [[nodiscard]] ir::BasicSnapshot<Slot> snapshot_at(ValueId marker) const {
    return trace_.snapshots[trace_[marker].immediate].transform(
        [&](ValueId id) { return slot(id); });
  }

  [[nodiscard]] Application application(ValueId id) const {
    const ir::Instruction& instruction = trace_[id];
    Application result{instruction.op, {}, nullptr, plan_.registers[id]};
    for (const ValueId each : instruction.operands) result.operands.push_back(slot(each));
    if (ir::info(instruction.op).immediate == ir::Immediate::kKeywords &&
        instruction.immediate != 0) {
      result.keywords = recording_.constants[instruction.immediate - 1];
    }
    return result;
  }

  const Application& stored_application(ValueId id) {
    return program_.applications.emplace_back(application(id));
  }

  void add(GlueStep step, const StopSite& site) {
    steps_.emplace_back(std::move(step)).stop = next_stop();
    add_stop(site);
  }

  [[nodiscard]] int32_t next_stop() const {
    return static_cast<int32_t>(program_.stop_sites.size());
  }

  void add_stop(StopSite site) {
    if (site.kind == Stop::kEntryGuard || site.kind == Stop::kGuard)
      note_subject(trace_[site.instruction], site);
    program_.stop_sites.emplace_back(site).operators_before = program_.operator_count;
  }

  void add_merged(const GuardMerger::Merged& merged, StopSite site) {
    static_assert(guards::kAllHold == codegen::Glue::kFinished);
    if (steps_.empty() || steps_.back().action != Action::kCallMany) {
      steps_.push_back({Action::kCallMany,
                        {GlueOperand::pointer(&program_.check_sequences.emplace_back()),
                         GlueOperand::register_file()},
                        {},
                        reinterpret_cast<const void*>(guards::CheckSequence::run)});
    }
    auto& [uses, places] = program_.check_sequences.back();
    uses.push_back({merged.check, static_cast<int32_t>(places.size()), next_stop()});
    places.insert(places.end(), merged.places.begin(), merged.places.end());
    for (const ValueId id : merged.guards) {
      site.instruction = id;
      add_stop(site);
    }
  }

  void lower_segment(size_t index) {
    const partition::Segment& segment = schedule_.segments[index];
    merger_.start_segment(segment.guards);
    for (const ValueId id : segment.guards) {
      lower_guard(id, {index < recording_.entry_segments ? Stop::kEntryGuard : Stop::kGuard, id,
                       segment.guard_exit});
    }
    const bool must_keep_gil =
        std::ranges::any_of(segment.effects, [&](ValueId id) { return is_shared_update(id); });
    for (const partition::GraphPart& part : segment.parts) lower_part(part, must_keep_gil);
    program_.graph_count += segment.parts.empty() ? 0 : 1;
    for (const ValueId id : segment.effects) {
      add(call_step(run_effect, stored_application(id)), {Stop::kEffect, id});
    }
    if (segment.terminator) lower_terminator(*segment.terminator, segment.terminator_exit);
    if (!plan_.dead_after_segment[index].empty()) {
      add(call_step(release_registers,
                    program_.release_lists.emplace_back(plan_.dead_after_segment[index])),
          {});
    }
  }

  void lower_guard(ValueId id, const StopSite& site) {
    const Op op = trace_[id].op;
    if (op == Op::kClassAttribute && !is_owned(id)) return;
    if (test_mode.counts_guards && ir::info(op).effect == ir::Effect::kGuard) {
      add(check(survives_countdown, {}), site);
    }
    if (merger_.is_covered(id)) return;
    if (const auto merged = merger_.merge(id)) return add_merged(*merged, site);
    GlueStep step = guard_step(id);
    if (step.action != Action::kCallCheck) {
      step.result = plan_.registers[id];
      step.takes_reference = is_owned(id) && op != Op::kBoxSize;
    }
    add(std::move(step), site);
  }

  void note_subject(const ir::Instruction& guard, StopSite& site) const {
    if (guard.op == Op::kGuardCondition) {
      site.checked = plan_.first_symbol;
      for_each_symbol(trace_.conditions[guard.immediate].value, [&](const ir::Symbol& symbol) {
        site.checked_symbols = std::max(site.checked_symbols, static_cast<int32_t>(symbol.id) + 1);
      });
    } else if (!ir::info(guard.op).has_value && !guard.operands.empty()) {
      site.checked = slot(guard.operands[0]).index;
    }
  }

  GlueStep guard_step(ValueId id) {
    const ir::Instruction& instruction = trace_[id];
    const int64_t number = instruction.immediate;
    const auto nth = [&](size_t position) { return operand(instruction.operands[position]); };
    const auto read = [&](std::vector<int64_t> path, Test test = Test::kNone,
                          GlueOperand expected = {}) {
      return GlueStep{Action::kRead, {nth(0)}, std::move(path), nullptr, test, expected};
    };
    const auto class_is = [&](auto* matches, std::vector<int64_t> path) {
      const auto guard = recording_.class_guards.find(number);
      if (guard != recording_.class_guards.end()) {
        return check(matches, {nth(0), GlueOperand::pointer(&guard->second)});
      }
      path.push_back(offsetof(PyTypeObject, tp_version_tag));
      return GlueStep{Action::kRead32, {nth(0)},     std::move(path),
                      nullptr,         Test::kEqual, GlueOperand::number(number)};
    };
    switch (instruction.op) {
      case Op::kClassAttribute:
        return {Action::kRead, {operand(id)}};
      case Op::kLoadItem:
        return read({offsetof(PyListObject, ob_item), number * int64_t{sizeof(PyObject*)}});
      case Op::kLoadPointer:
        return read({number});
      case Op::kLoadField:
        return read({number}, Test::kNotEqual);
      case Op::kGuardNull:
        return read({number}, Test::kEqual);
      case Op::kGuardIs:
        return read({}, Test::kEqual, nth(1));
      case Op::kGuardIsNot:
        return read({}, Test::kNotEqual, nth(1));
      case Op::kGuardSize:
        return read({offsetof(PyVarObject, ob_size)}, Test::kEqual, GlueOperand::number(number));
      case Op::kGuardType:
        return class_is(guards::ClassGuard::matches_instance, {cpython::kType});
      case Op::kGuardClass:
        return class_is(guards::ClassGuard::matches_class, {});
      case Op::kLoadDict:
        return load_with(fj_instance_dict, {nth(0), GlueOperand::number(1)});
      case Op::kLookup:
      case Op::kGuardAbsent: {
        GlueStep step = lookup(nth(0), instruction.operands[1]);
        if (instruction.op == Op::kGuardAbsent) step.test = Test::kEqual;
        return step;
      }
      case Op::kGuardNoAttribute:
        return check(guards::lacks_attribute, {nth(0), nth(1), new_hint()});
      case Op::kGuardEqual:
        return check(guards::is_same_value, {nth(0), nth(1)});
      case Op::kGuardTensor:
        return check(guards::TensorCheck::matches,
                     {nth(0),
                      GlueOperand::pointer(
                          &program_.tensor_checks.emplace_back(trace_.tensor_guards[number])),
                      symbols()});
      case Op::kGuardCondition:
        return check(guards::SizeCheck::holds, {size_check(trace_.conditions[number]), symbols()});
      case Op::kBoxSize:
        return load_with(guards::SizeCheck::box, {size_check({trace_.sizes[number]}), symbols()});
      case Op::kBindSize: {
        const ir::Term& term = trace_.sizes[number].terms().front();
        const auto& symbol = std::get<ir::Symbol>(term.factors.front());
        return check(guards::bind_symbol, {nth(0), GlueOperand::number(term.coefficient),
                                           GlueOperand::number(symbol.least), symbols(symbol.id)});
      }
      case Op::kGuardThreadState:
        return check(guards::is_thread_state,
                     {GlueOperand::pointer(&trace_.thread_states[number])});
      case Op::kGuardApart:
        return check(check_apart, {GlueOperand::pointer(&stored_application(id)),
                                   GlueOperand::number(number), GlueOperand::register_file()});
      case Op::kGuardDistinct:
        return call_step(check_distinct, stored_application(id));
      default:
        return call_step(run_query, stored_application(id));
    }
  }

  [[nodiscard]] GlueOperand symbols(ir::SymbolId first = 0) const {
    return GlueOperand::register_file(intptr_t{plan_.first_symbol} + first);
  }

  GlueOperand size_check(const ir::Condition& condition) {
    return GlueOperand::pointer(&program_.size_checks.emplace_back(condition));
  }

  GlueOperand new_hint() { return GlueOperand::pointer(&program_.lookup_hints.emplace_back(0)); }

  GlueStep lookup(GlueOperand dict, ValueId key) {
    PyObject* constant = slot(key).constant;
    if (constant == nullptr) return load_with(guards::lookup_varying, {dict, operand(key)});
    const Py_hash_t hash = PyObject_Hash(constant);  // A string keeps it, as the lookup expects.
    if (hash == -1) throw PythonError();
    if (PyUnicode_CheckExact(constant))
      return load_with(fj_lookup_string, {dict, operand(key), new_hint()});
    return load_with(guards::lookup_hashed, {dict, operand(key), GlueOperand::number(hash)});
  }

  // In eager no other thread runs between the read and the store of `self.calls += 1`, while here
  // the graph lies between them. A store of the graph's result comes after an operator there too.
  [[nodiscard]] bool is_shared_update(ValueId id) const {
    const std::vector<ValueId>& operands = trace_[id].operands;
    if (trace_[id].op != Op::kMutate) return false;
    const Op target = trace_[operands[1]].op;
    return !ir::is_deferred(target) && target != Op::kQueryError &&
           std::ranges::none_of(operands,
                                [&](ValueId each) { return trace_[each].op == Op::kResult; });
  }

  void lower_part(const partition::GraphPart& part, bool must_keep_gil) {
    const ValueId marker = schedule_.exits[part.exit].marker;
    std::optional<BackendStep> custom;
    if (options_.backend) {
      custom = compile_with_backend(options_.backend.get(), recording_, part, marker,
                                    plan_.first_symbol);
    }
    add(custom ? backend_step(part, std::move(*custom)) : graph_step(part, must_keep_gil),
        {Stop::kGraph, marker, part.exit});
    program_.operator_count += std::ssize(part.graph.nodes);
  }

  GlueStep backend_step(const partition::GraphPart& part, BackendStep step) {
    for (const ValueId id : part.inputs) step.inputs.push_back(slot(id));
    for (const ValueId id : part.outputs) step.outputs.push_back(plan_.registers[id]);
    return call_step(run_backend, program_.backend_steps.emplace_back(std::move(step)));
  }

  GlueStep graph_step(const partition::GraphPart& part, bool must_keep_gil) {
    GraphStep& step = program_.graph_steps.emplace_back();
    std::vector<bool> is_weight;
    for (size_t index = 0; index < part.inputs.size(); ++index) {
      is_weight.push_back(weights_.contains(part.inputs[index]));
      step.inputs.push_back({slot(part.inputs[index])});
      if (const auto* kind = std::get_if<ir::NumberKind>(&part.graph.inputs[index])) {
        step.inputs.back().number = *kind;
      }
    }
    std::optional<ir::Graph> rest;
    if (options_.freeze) rest = freeze(part.graph, is_weight, options_, step);
    step.graph = compile_in_pieces(rest ? *rest : part.graph, options_.splitting_ops, options_,
                                   compile_with_autodiff);
    step.first_symbol = plan_.first_symbol;
    step.releases_gil = step.graph->is_long_running() && !must_keep_gil;
    for (const ValueId id : part.outputs) step.outputs.push_back(plan_.registers[id]);
    return call_step(run_graph, step);
  }

  void lower_terminator(ValueId id, partition::ExitId exit) {
    const ir::Instruction& instruction = trace_[id];
    if (!ir::has_snapshot(instruction.op)) {
      program_.ending = instruction.op == Op::kRaise ? ir::Resume::kThrow : ir::Resume::kDeliver;
      program_.result = slot(instruction.operands[0]);
    } else if (instruction.op == Op::kHandOver || instruction.op == Op::kJump) {
      const GlueOperand zero = GlueOperand::number(0);
      add({Action::kRead, {zero}, {}, nullptr, Test::kNotEqual, zero},
          {instruction.op == Op::kJump ? Stop::kJump : Stop::kHandOver, id, exit});
    } else {
      add(call_step(run_residual, residual_step(id)), {Stop::kCall, id, exit});
    }
  }

  const ResidualStep& residual_step(ValueId id) {
    ResidualStep& step = program_.residual_steps.emplace_back();
    step.expects_error = trace_[id].op == Op::kCallRaising;
    step.call = application(id);
    PyObject* keywords = step.call.operands[1].constant;
    step.call.keywords = keywords == Py_None ? nullptr : keywords;
    step.call.operands.erase(step.call.operands.begin() + 1);
    const ir::BasicSnapshot<Slot> snapshot = snapshot_at(id);
    for (const auto& frame : snapshot.frames) {
      PyObject* code = frame.code.constant;
      const int shown =
          snapshot.shows_locals ? reinterpret_cast<PyCodeObject*>(code)->co_nlocalsplus : 0;
      step.callers.push_back({frame.function,
                              frame.handled,
                              code,
                              cpython::decode(code, frame.offset).position,
                              {frame.slots.begin(), frame.slots.begin() + shown}});
    }
    return step;
  }

  const tracer::Recording& recording_;
  const ir::Trace& trace_;
  const LoweringOptions& options_;
  Program& program_;
  partition::TraceSchedule schedule_;
  RegisterPlan plan_;
  GuardMerger merger_;
  std::unordered_set<ValueId> weights_;
  std::vector<GlueStep> steps_;
};

}  // namespace

void lower(const tracer::Recording& recording, const LoweringOptions& options, Program& program) {
  LoweringOptions own = options;
  if (options.verify) own.verified_lines = lines_of_operators(recording);
  Lowering(recording, own, program).run();
}

}  // namespace framejit::runtime
