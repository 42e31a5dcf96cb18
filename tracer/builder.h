#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "guards/guard_set.h"
#include "ir/sizes/assumptions.h"
#include "tracer/arguments.h"
#include "tracer/frame_stack.h"
#include "tracer/known.h"
#include "tracer/recording.h"

namespace framejit::tracer {

inline std::vector<ir::ValueId> ids_of(const Values& values) {
  std::vector<ir::ValueId> ids;
  ids.reserve(values.size());
  for (const Value value : values) ids.push_back(value.id);
  return ids;
}

// Writes the trace while the call runs, and knows what has been established about each value.
class Builder {
 public:
  Builder(FrameStack& frames, const RecordingOptions& options);

  Recording& recording() { return recording_; }

  [[nodiscard]] const RecordingOptions& options() const { return options_; }

  // Until `adopt` is called, nothing is guarded about it and it must only be moved around.
  Value input(PyObject* object, bool is_varying = false);
  Value adopt(Value value);
  // Under `dynamic=True`, such a number varies from the start, as do those in such a container.
  void mark_argument(Value value) { facts_[value.id].is_argument = true; }
  // For reports. The first name stays.
  void name(Value value, PyObject* variable);
  [[nodiscard]] Source source(Value value) const { return facts_[value.id].source; }
  Value constant(PyObject* object);
  Value constant(const PyRef& object) { return constant(object.get()); }
  Value known(const char* expression) { return constant(known_object(expression)); }
  Value none() { return constant(Py_None); }
  Value boolean(bool truth) { return constant(truth ? Py_True : Py_False); }
  Value integer(Py_ssize_t number) { return constant(PyRef::check(PyLong_FromSsize_t(number))); }
  Value text(const std::string& utf8);
  // For natives, which take a marker in place of a null.
  Value or_empty(Value value) { return value ? value : known("natives.EMPTY"); }

  // Reads. Each is hoisted, and first ends the segment if an operand is only made later in it.
  Value load(ir::Op op, int64_t immediate, const Values& operands, PyObject* observed);
  // Empty, and guarded to be so, if the field is null.
  Value load_field(Value owner, Py_ssize_t offset);
  Value class_attribute(PyObject* observed);
  enum class Reuse : bool { kNever, kUntilSettingsChange };
  // Throws Raised if the call raises.
  Value query(Value callee, const Arguments& arguments, Reuse reuse = Reuse::kUntilSettingsChange);
  // Nothing, and no trace of the call, if it raises or its answer is `refusal`.
  Value query_unless(PyObject* refusal, Value callee, const Arguments& arguments,
                     Reuse reuse = Reuse::kUntilSettingsChange);

  // For a query whose answer has changed since the start of the segment, where replay asks it.
  Value query_with_answer(Value callee, const Arguments& arguments, PyRef answer);

  // Guards, in builder_guards.cpp. One that still holds is not repeated.
  void guard(ir::Op op, int64_t immediate, const Values& operands);
  PyTypeObject* guard_type(Value value);
  PyTypeObject* guard_class(Value value);
  // What a guarded class has under an interned name, or null. The guard comes to cover it.
  PyObject* look_up(PyTypeObject* type, PyObject* name);
  void guard_identity(Value value);
  void guard_thread_state();
  // Among all the objects that have been passed here.
  void guard_distinct(Value value);
  // Replaces this segment's earlier one.
  void guard_apart(size_t count, const Values& tensors);
  bool is_same_object(Value left, Value right);

  [[nodiscard]] bool is_constant(Value value) const { return facts_[value.id].is_constant; }
  // Whether a plain value should stay a run-time value. If not, it has been guarded as a constant.
  bool keep_varying(Value value);
  // For a value that would have to be a constant: whether that would mean too many traces.
  bool has_many_values(Value value);
  // How many values the recordings have seen of something that is no value of the trace.
  size_t count_values(Source source, PyObject* observed);
  size_t count_values(Source source, Py_ssize_t observed) {
    return count_values(source, PyRef::check(PyLong_FromSsize_t(observed)).get());
  }
  // The outcome of a test, guarded.
  bool branch(Value truth);
  void specialize(Value value);
  [[nodiscard]] bool is_varying(Value value) const {
    return facts_[value.id].is_varying && !is_constant(value);
  }
  void mark_varying(Value value) { facts_[value.id].is_varying = true; }

  // For the result of a query on numbers that vary.
  void mark_derived(Value result, const Values& operands);
  [[nodiscard]] bool is_guess(Value value) const { return facts_[value.id].is_guess; }
  // Makes a constant of a number that was only guessed to vary. False if it really does.
  bool withdraw_guess(Value value);

  // Sizes: ints that are expressions in symbols. These are in builder_sizes.cpp.
  [[nodiscard]] bool has_symbols() const { return recording_.trace.symbol_count > 0; }
  ir::Size new_symbol(int64_t hint, int64_t least);
  [[nodiscard]] bool is_hint_of_symbol(int64_t number) const { return hints_.contains(number); }
  Value box(const ir::Size& size);
  [[nodiscard]] bool is_sized(Value value) const { return sizes_.contains(value.id); }
  // Of an exact int. One that varies gets a symbol, unless it is too large to be a size.
  std::optional<ir::Size> size_of(Value value);
  // Lets `size_of` see through the query that gave `result`.
  using Arithmetic = ir::Size (*)(const ir::Size&, const ir::Size&);
  void note_arithmetic(Value result, Arithmetic arithmetic, Value left, Value right);
  // Call `guard_assumptions` after adding to them.
  ir::Assumptions& assumptions() { return assumptions_; }
  void guard_assumptions();
  bool decide(const ir::Condition& condition);

  // Effects. Each happens now, and on replay at the end of the segment or at an exit.
  Value allocate(ir::Op op, const Values& operands, PyRef made);
  // Declines if the call raises.
  Value allocate(Value callee, const Arguments& arguments, Value type = {});
  // A read of a new object that is as lazy as the object is. Nothing is known about its result.
  Value read_late(Value callee, const Arguments& arguments);
  PyRef mutate(Value callee, const Arguments& arguments);
  Value write(Value callee, const Arguments& arguments);

  // Made by this trace, and not yet seen by unknown code.
  [[nodiscard]] bool is_fresh(Value value) const { return facts_[value.id].is_fresh; }
  [[nodiscard]] bool has_escaped(Value value) const { return facts_[value.id].has_escaped; }
  // Whether a hoisted instruction could see the value.
  [[nodiscard]] bool is_available(Value value) const {
    return facts_[value.id].late_segment != segment_;
  }
  [[nodiscard]] bool is_before_segment(Value tensor) const {
    return tensor.id < segment_start_ || recording_.trace[tensor.id].op != ir::Op::kResult;
  }
  // It has no object once that has been released.
  [[nodiscard]] Value value(ir::ValueId id) const { return {id, facts_[id].object.get()}; }
  [[nodiscard]] bool is_alive(Value value) const;
  // Whether a frame or another object holds it.
  [[nodiscard]] bool is_in_use(Value value) const;
  [[nodiscard]] Value known_type(Value value) const { return facts_[value.id].type; }
  void escape(Value value);
  void add_held(Value holder, Value held);
  // What it has been put into, directly or not. Some may have let go of it, or been released.
  [[nodiscard]] Values holders(Value value) const;
  // Marks it and its holders, future ones too.
  void watch(Value value);
  [[nodiscard]] bool is_watched(Value value) const { return facts_[value.id].is_watched; }
  void make_real(Value value);
  [[nodiscard]] bool was_varying(ir::ValueId id) const {
    return facts_[id].is_varying && !facts_[id].is_guess;
  }

  // Structure.
  ir::ValueId emit(ir::Op op, int64_t immediate, const Values& operands);
  ir::ValueId emit(ir::Instruction instruction);
  int64_t add_snapshot(const FrameSnapshot& snapshot);
  // The object that an instruction made, which is a known one's double if `is_new` is false.
  Value define_late(ir::ValueId id, PyRef object, bool is_new);

  // The one value that stands for this object, after a guard that they are still the same.
  Value canonical(Value value);
  // Whether another value turned out to be this object, so that a replay holds it twice.
  [[nodiscard]] bool is_duplicated(Value value) const { return facts_[value.id].is_duplicated; }
  [[nodiscard]] uint32_t segment() const { return segment_; }
  void close_segment();
  void open_segment(const FrameSnapshot& start);
  [[nodiscard]] bool segment_has_operators() const {
    return recording_.trace.operations.size() > earlier_operations_;
  }
  // Starts a segment at the current instruction, so that every deferred effect has happened.
  void flush();
  void begin_instruction(bool is_first) {
    is_first_instruction_ = is_first;
    has_instruction_acted_ = false;
    instruction_start_ = recording_.trace.size();
  }
  // How many deferred effects that others could see this segment has had.
  [[nodiscard]] int64_t visible_effects() const { return visible_effects_; }
  [[nodiscard]] bool is_segment_protected() const { return is_segment_protected_; }
  void note_action() { has_instruction_acted_ = true; }
  [[nodiscard]] bool has_instruction_acted() const { return has_instruction_acted_; }

  void forget_settings();
  void forget_everything();
  // Lets go of the tensors and containers that only the builder keeps alive.
  void release_dead_objects();
  void release(Value value);
  // Exempts from that an object that only the heap's model refers to.
  void pin(Value value) { std::erase(releasable_, value.id); }

 private:
  struct Facts {
    PyRef object;
    Source source = 0;
    uint32_t late_segment = 0;  // in which it is made or changed after the hoisted instructions
    bool is_constant = false;
    bool is_varying = false;
    bool is_argument = false;
    bool is_setting = false;  // held in a dict that is no namespace, as a learning rate is
    bool is_guess = false;    // it is left to vary, but has not been seen to
    bool is_unadopted = false;
    bool is_named = false;
    bool has_fixed_type = false;  // its class is known, and immutable
    bool is_fresh = false;
    bool has_escaped = false;
    bool is_watched = false;
    bool is_duplicated = false;
    Value type;                      // of an object made here
    std::vector<ir::ValueId> holds;  // what escapes with it
    std::vector<ir::ValueId> held_by;
  };

  struct Derivation {
    Arithmetic arithmetic = nullptr;
    Value left;
    Value right;
  };

  Value define(ir::ValueId id, PyRef object);
  std::optional<ir::Size> size_of(Value value, int depth);
  void simplify_operations();
  void keep_unsteady_guards_apart();
  int64_t version_of(PyTypeObject* type);
  int64_t add_constant(PyObject* object, bool is_owned);
  ir::Instruction application(ir::Op op, Value callee, const Arguments& arguments);
  void make_available(const std::vector<ir::ValueId>& operands);
  void add_guard(ir::Instruction guard, guards::GuardSet::Lifetime lifetime);
  Source source_of(const ir::Instruction& instruction);

  FrameStack& frames_;
  RecordingOptions options_;
  Recording recording_;
  std::vector<Facts> facts_;
  guards::GuardSet guards_;
  std::unordered_map<PyObject*, Value> constants_;
  std::unordered_map<PyObject*, Value> class_attributes_;
  std::unordered_map<PyObject*, Value> by_identity_;
  std::vector<ir::ValueId> distinct_;
  std::unordered_map<PyObject*, Value> distinct_members_;
  size_t distinct_guarded_ = 1;
  std::vector<ir::ValueId> escaped_while_fresh_;
  std::vector<ir::ValueId> releasable_;
  std::unordered_map<Place, uint64_t> visits_;  // by calls and operators
  ir::Assumptions assumptions_;
  std::unordered_map<ir::ValueId, ir::Size> sizes_;
  std::map<ir::Size, Value, ir::FormOrder> boxes_;
  std::unordered_map<ir::ValueId, Derivation> derivations_;
  std::unordered_set<int64_t> hints_;
  size_t earlier_operations_ = 0;
  std::optional<ir::ValueId> unsteady_instruction_;  // the start of this segment's, if it has one
  std::optional<ir::Instruction> apart_;
  ir::ValueId segment_start_ = 0;
  uint32_t segment_ = 1;
  int64_t input_count_ = 0;
  int64_t visible_effects_ = 0;  // in this segment
  ir::ThreadState state_at_segment_start_;
  bool is_thread_state_guarded_ = false;
  bool is_segment_protected_ = false;
  ir::ValueId instruction_start_ = 0;
  bool has_instruction_acted_ = false;
  bool is_first_instruction_ = false;
};

}  // namespace framejit::tracer
