#include "tracer/builder.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <stdexcept>
#include <unordered_set>

#include "guards/tensors.h"
#include "tracer/cpython/internals.h"
#include "tracer/cpython/interrupts.h"

namespace framejit::tracer {
namespace {

using ir::Op;
using Lifetime = guards::GuardSet::Lifetime;

// Whether two loads that give the same object should be told from two that give equal ones.
bool has_identity(PyObject* object) { return !is_plain(object) && !PyTuple_CheckExact(object); }

}  // namespace

Builder::Builder(FrameStack& frames, const RecordingOptions& options)
    : frames_(frames), options_(options), state_at_segment_start_(guards::thread_state()) {}

ir::ValueId Builder::emit(ir::Instruction instruction) {
  facts_.push_back({.source = source_of(instruction)});
  recording_.sites.push_back(frames_.site());
  recording_.trace.instructions.push_back(std::move(instruction));
  return recording_.trace.size() - 1;
}

ir::ValueId Builder::emit(Op op, int64_t immediate, const Values& operands) {
  return emit({op, immediate, ids_of(operands)});
}

Source Builder::source_of(const ir::Instruction& instruction) {
  // Their operands may be constants in one recording and sizes in the next.
  if (instruction.op == Op::kCall || instruction.op == Op::kOperator) {
    return mix(frames_.place(), visits_[frames_.place()]++);
  }
  Source source = mix(0, static_cast<uint64_t>(instruction.op));
  const ir::Immediate kind = ir::info(instruction.op).immediate;
  if (kind == ir::Immediate::kNumber) source = mix(source, instruction.immediate);
  if (kind == ir::Immediate::kConstant) {
    source =
        mix(source, std::hash<std::string>{}(recording_.trace.constants[instruction.immediate]));
  }
  for (const ir::ValueId operand : instruction.operands)
    source = mix(source, facts_[operand].source);
  return source;
}

Value Builder::define(ir::ValueId id, PyRef object) {
  const Value value{id, object.get()};
  facts_[id].object = std::move(object);
  return value;
}

Value Builder::canonical(Value value) {
  if (!has_identity(value.object)) return value;
  const Value first = by_identity_.try_emplace(value.object, value).first->second;
  if (first != value) {
    escape(first);
    facts_[first.id].is_duplicated = true;
    facts_[value.id].object = {};
    add_guard({Op::kGuardIs, 0, {value.id, first.id}}, Lifetime::kForever);
  }
  return first;
}

Value Builder::input(PyObject* object, bool is_varying) {
  const Value value = define(emit(Op::kInput, input_count_++, {}), PyRef::borrow(object));
  Facts& facts = facts_[value.id];
  if (is_varying) options_.history.mark_varied(facts.source);
  facts.is_varying = options_.history.is_marked(facts.source);
  facts.is_unadopted = true;
  return value;
}

Value Builder::adopt(Value value) {
  if (value.object == cpython::empty_slot || !facts_[value.id].is_unadopted) return value;
  const Value known = canonical(value);
  facts_[value.id].is_unadopted = known != value;
  return known;
}

void Builder::name(Value value, PyObject* variable) {
  if (std::exchange(facts_[value.id].is_named, true)) return;
  const Op op = recording_.trace[value.id].op;
  if (op != Op::kConstant && op != Op::kClassAttribute && !ir::is_deferred(op))
    recording_.names.values[value.id] = utf8(variable);
}

int64_t Builder::add_constant(PyObject* object, bool is_owned) {
  if (is_owned) recording_.owned.push_back(PyRef::borrow(object));
  recording_.constants.push_back(object);
  recording_.trace.constants.push_back(label_of(object));
  return std::ssize(recording_.constants) - 1;
}

Value Builder::constant(PyObject* object) {
  if (const auto found = constants_.find(object); found != constants_.end()) return found->second;
  const Value value =
      define(emit(Op::kConstant, add_constant(object, true), {}), PyRef::borrow(object));
  facts_[value.id].is_constant = true;
  facts_[value.id].has_fixed_type = is_immutable(value.type());
  if (has_identity(object)) by_identity_.try_emplace(object, value);
  return constants_[object] = value;
}

Value Builder::text(const std::string& utf8) {
  return constant(PyRef::check(PyUnicode_FromStringAndSize(utf8.data(), std::ssize(utf8))));
}

Value Builder::class_attribute(PyObject* observed) {
  if (is_plain(observed) || is_c_descriptor(observed)) return constant(observed);
  if (const auto found = constants_.find(observed); found != constants_.end()) return found->second;
  if (const auto found = class_attributes_.find(observed); found != class_attributes_.end()) {
    return found->second;
  }
  const ir::ValueId id = emit(Op::kClassAttribute, add_constant(observed, false), {});
  const Value value = define(id, PyRef::borrow(observed));
  facts_[id].has_fixed_type = is_immutable(value.type());
  return class_attributes_[observed] = canonical(value);
}

void Builder::make_available(const std::vector<ir::ValueId>& operands) {
  const auto is_late = [&](ir::ValueId id) { return facts_[id].late_segment == segment_; };
  if (std::ranges::any_of(operands, is_late)) flush();
}

Value Builder::load(Op op, int64_t immediate, const Values& operands, PyObject* observed) {
  ir::Instruction instruction{op, immediate, ids_of(operands)};
  make_available(instruction.operands);
  const Value value = define(emit(std::move(instruction)), PyRef::borrow(observed));
  // What a residual call returned is expected to differ each time, and so are its items.
  const Facts& owner = facts_[operands[0].id];
  facts_[value.id].is_varying = owner.is_varying && op != Op::kLoadDict;
  facts_[value.id].is_argument = owner.is_argument && op != Op::kLoadDict;
  const Op owner_op = recording_.trace[operands[0].id].op;
  facts_[value.id].is_setting = op == Op::kLookup
                                    ? owner_op != Op::kLoadDict && owner_op != Op::kLoadField
                                    : op == Op::kLoadPointer && owner.is_setting;
  return canonical(value);
}

Value Builder::load_field(Value owner, Py_ssize_t offset) {
  if (const char* label = label_of_field(owner.object, offset))
    recording_.names.fields.try_emplace({owner.id, offset}, label);
  if (PyObject* observed = field_at(owner.object, offset))
    return load(Op::kLoadField, offset, {owner}, observed);
  guard(Op::kGuardNull, offset, {owner});
  return {};
}

ir::Instruction Builder::application(Op op, Value callee, const Arguments& arguments) {
  int64_t keywords = 0;
  if (arguments.keywords != nullptr) {
    keywords = 1 + recording_.trace[constant(arguments.keywords).id].immediate;
  }
  return {op, keywords, ids_of(arguments.after({callee}).values)};
}

Value Builder::query(Value callee, const Arguments& arguments, Reuse reuse) {
  ir::Instruction instruction = application(Op::kQuery, callee, arguments);
  if (const auto id = guards_.find(instruction)) return {*id, facts_[*id].object.get()};
  make_available(instruction.operands);
  PyRef result = arguments.ask(callee.object);
  if (!result) {
    result = take_error();
    instruction.op = Op::kQueryError;
    const Value error = canonical(define(emit(std::move(instruction)), std::move(result)));
    if (const Value handled = frames_.handled())
      mutate(known("natives.chain_exception"), {error, handled});
    throw Raised{error};
  }
  // A segment's queries all run at its start, so one that gives an existing object is asked once.
  if (const auto known = by_identity_.find(result.get());
      known != by_identity_.end() && known->second.id > segment_start_ &&
      recording_.trace[known->second.id] == instruction)
    return known->second;
  const Value value = canonical(define(emit(instruction), std::move(result)));
  if (reuse != Reuse::kNever) guards_.add(instruction, value.id, Lifetime::kUntilUnknownCode);
  return value;
}

Value Builder::query_unless(PyObject* refusal, Value callee, const Arguments& arguments,
                            Reuse reuse) {
  const PyRef answer = arguments.ask(callee.object);
  dismiss_error();
  return answer && answer.get() != refusal ? query(callee, arguments, reuse) : Value{};
}

Value Builder::query_with_answer(Value callee, const Arguments& arguments, PyRef answer) {
  return define(emit(application(Op::kQuery, callee, arguments)), std::move(answer));
}

Value Builder::define_late(ir::ValueId id, PyRef object, bool is_new) {
  const Value value = define(id, std::move(object));
  facts_[id].late_segment = segment_;
  facts_[id].is_varying = !is_new;
  if (is_new) {
    facts_[id].is_fresh = !is_plain(value.object);
    facts_[id].has_fixed_type = is_immutable(value.type());
    if (has_identity(value.object)) by_identity_.try_emplace(value.object, value);
  }
  releasable_.push_back(id);
  return value;
}

Value Builder::allocate(Op op, const Values& operands, PyRef made) {
  const Value value = define_late(emit(op, 0, operands), std::move(made), true);
  for (const Value operand : operands) add_held(value, operand);
  if (op == Op::kNewDict) {
    add_held(operands[0], value);
    if (has_escaped(operands[0])) escape(value);
  }
  return value;
}

Value Builder::allocate(Value callee, const Arguments& arguments, Value type) {
  PyRef made = arguments.pass_or_decline(callee.object);
  const ir::Instruction instruction = application(Op::kNew, callee, arguments);
  const Value value = define_late(emit(instruction), std::move(made), true);
  for (const ir::ValueId operand : instruction.operands) add_held(value, this->value(operand));
  facts_[value.id].type = type;
  return value;
}

Value Builder::read_late(Value callee, const Arguments& arguments) {
  PyRef result = arguments.pass_or_decline(callee.object);
  for (const Value argument : arguments.values) escape(argument);
  return define_late(emit(application(Op::kNew, callee, arguments)), std::move(result), false);
}

PyRef Builder::mutate(Value callee, const Arguments& arguments) {
  PyRef result = arguments.pass_or_decline(callee.object);
  emit(application(Op::kMutate, callee, arguments));
  const Value target = arguments[0];
  if (!is_fresh(target) || has_escaped(target)) ++visible_effects_;
  // Restarting an instruction that has only filled its own new objects repeats nothing visible.
  if (!is_fresh(target) || target.id < instruction_start_) has_instruction_acted_ = true;
  if (is_fresh(target)) facts_[target.id].late_segment = segment_;
  for (const Value stored : arguments.values | std::views::drop(1)) {
    add_held(target, stored);
    if (!is_fresh(target) || has_escaped(target)) escape(stored);
  }
  return result;
}

Value Builder::write(Value callee, const Arguments& arguments) {
  PyRef result = arguments.pass_or_decline(callee.object);
  has_instruction_acted_ = true;
  ++visible_effects_;
  for (const Value argument : arguments.values) escape(argument);
  const Value value =
      define_late(emit(application(Op::kWrite, callee, arguments)), std::move(result), true);
  escape(value);
  return value;
}

void Builder::escape(Value value) {
  std::vector<ir::ValueId> pending = {value.id};
  while (!pending.empty()) {
    const ir::ValueId id = pending.back();
    pending.pop_back();
    Facts& facts = facts_[id];
    if (!facts.is_fresh || std::exchange(facts.has_escaped, true)) continue;
    escaped_while_fresh_.push_back(id);
    pending.insert(pending.end(), facts.holds.begin(), facts.holds.end());
  }
}

void Builder::add_held(Value holder, Value held) {
  facts_[holder.id].holds.push_back(held.id);
  if (is_constant(held)) return;  // The trace may own it, so it never dies here.
  std::vector<ir::ValueId>& held_by = facts_[held.id].held_by;
  if (held_by.empty() || held_by.back() != holder.id) held_by.push_back(holder.id);
  if (is_watched(held)) watch(holder);
}

void Builder::watch(Value value) {
  if (std::exchange(facts_[value.id].is_watched, true)) return;
  for (const Value holder : holders(value)) facts_[holder.id].is_watched = true;
}

Values Builder::holders(Value value) const {
  Values found;
  std::unordered_set<ir::ValueId> seen = {value.id};
  const auto add_holders_of = [&](ir::ValueId held) {
    for (const ir::ValueId id : facts_[held].held_by) {
      if (seen.insert(id).second) found.push_back(this->value(id));
    }
  };
  add_holders_of(value.id);
  size_t visited = 0;  // An index, because `found` grows meanwhile.
  while (visited < found.size()) add_holders_of(found[visited++].id);
  return found;
}

void Builder::make_real(Value value) {
  if (ir::info(recording_.trace[value.id].op).effect != ir::Effect::kAllocate) return;
  escape(value);
  emit(Op::kEscape, 0, {value});
}

bool Builder::is_alive(Value value) const { return static_cast<bool>(facts_[value.id].object); }

bool Builder::is_in_use(Value value) const {
  return Py_REFCNT(value.object) > 1 || frames_.holds(value) ||
         std::ranges::count(frames_.top_before_instruction().slots, value) > 0;
}

int64_t Builder::add_snapshot(const FrameSnapshot& snapshot) {
  recording_.trace.snapshots.push_back(snapshot.transform([](Value value) { return value.id; }));
  return std::ssize(recording_.trace.snapshots) - 1;
}

void Builder::close_segment() {
  simplify_operations();
  if (auto apart = std::exchange(apart_, std::nullopt)) emit(std::move(*apart));
  if (distinct_.size() <= distinct_guarded_) return;
  distinct_guarded_ = distinct_.size();
  emit({Op::kGuardDistinct, 0, distinct_});
}

void Builder::open_segment(const FrameSnapshot& start) {
  if (!recording_.trace.snapshots.empty()) ++segment_;  // The first one includes the inputs.
  segment_start_ = emit(Op::kSegment, add_snapshot(start), {});
  visible_effects_ = 0;
  unsteady_instruction_.reset();
  is_segment_protected_ = frames_.is_protected();
  state_at_segment_start_ = guards::thread_state();
}

void Builder::flush() {
  if (has_instruction_acted_) throw std::logic_error("a segment would repeat an effect");
  close_segment();
  open_segment(frames_.before_instruction());
  if (is_first_instruction_) recording_.entry_segments = segment_;
}

void Builder::forget_settings() {
  guards_.forget_settings();
  is_thread_state_guarded_ = false;
}

void Builder::forget_everything() {
  guards_.forget_transient();
  is_thread_state_guarded_ = false;
  for (const ir::ValueId id : std::exchange(escaped_while_fresh_, {})) facts_[id].is_fresh = false;
}

void Builder::release(Value value) {
  by_identity_.erase(value.object);
  facts_[value.id].object = {};
}

void Builder::release_dead_objects() {
  std::unordered_set<ir::ValueId> in_frames(distinct_.begin(), distinct_.end());
  frames_.waiting(ir::Resume::kRestart).for_each([&](Value value) { in_frames.insert(value.id); });
  // Newest first, as containers are mostly younger than what they hold.
  for (const ir::ValueId id : releasable_ | std::views::reverse) {
    PyObject* object = facts_[id].object.get();
    if (object == nullptr || Py_REFCNT(object) > 1 || in_frames.contains(id)) continue;
    if (PyGen_Check(object)) continue;  // Closing one can run the user's code.
    if (!facts_[id].is_fresh && !guards::is_exact_tensor(object)) continue;
    release({id, object});
  }
  std::erase_if(releasable_, [&](ir::ValueId id) { return !facts_[id].object; });
}

}  // namespace framejit::tracer
