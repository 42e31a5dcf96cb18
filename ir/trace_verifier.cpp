#include "ir/trace_verifier.h"

#include <stdexcept>
#include <string>

namespace framejit::ir {
namespace {

class Verifier {
 public:
  explicit Verifier(const Trace& trace) : trace_(trace) {}

  void run() {
    for (id_ = 0; id_ < trace_.size(); ++id_) {
      if (trace_[id_].op != Op::kNop) check(trace_[id_]);
    }
    if (!has_ended_) throw std::logic_error("the trace neither returns nor hands over");
  }

 private:
  void require(bool condition, const char* problem) const {
    if (condition) return;
    throw std::logic_error("instruction " + std::to_string(id_) + " (" +
                           std::string(info(trace_[id_].op).name) + ") " + problem);
  }

  void check_use(ValueId used) const {
    require(used < id_ && info(trace_[used].op).has_value, "uses a value that is not defined");
    require((trace_[used].op == Op::kOperator) == (trace_[id_].op == Op::kResult),
            "confuses an operator with its results");
  }

  void check(const Instruction& instruction) {
    const OpInfo& row = info(instruction.op);
    const auto count = std::ssize(instruction.operands);
    require(row.operands >= 0 ? count == row.operands
                              : row.operands == kAnyCount || count >= -row.operands,
            "has the wrong number of operands");
    require(!has_ended_, "follows the end of the trace");
    for (const ValueId operand : instruction.operands) {
      check_use(operand);
      const Effect source = info(trace_[operand].op).effect;
      const bool is_late = source == Effect::kTensor || is_deferred(trace_[operand].op);
      require(!is_hoisted(instruction.op) || !is_late || operand < segment_start_,
              "cannot be hoisted above its operand");
    }
    check_immediate(instruction);
    check_structure(instruction);
  }

  void check_immediate(const Instruction& instruction) const {
    const int64_t index = instruction.immediate;
    const auto in = [&](const auto& table, int64_t extra = 0) {
      require(index >= 0 && index < std::ssize(table) + extra, "refers to no table entry");
    };
    const Immediate kind = info(instruction.op).immediate;
    if (kind == Immediate::kConstant) in(trace_.constants);
    if (kind == Immediate::kKeywords) in(trace_.constants, 1);
    if (kind == Immediate::kTensorGuard) in(trace_.tensor_guards);
    if (kind == Immediate::kThreadState) in(trace_.thread_states);
    if (kind == Immediate::kSize) in(trace_.sizes);
    if (kind == Immediate::kCondition) in(trace_.conditions);
    if (kind == Immediate::kOperation) {
      in(trace_.operations);
      require(trace_.operations[index].operand_types.size() == instruction.operands.size(),
              "needs a type for each operand");
    }
    if (instruction.op == Op::kResult)
      in(trace_.operations[trace_[instruction.operands[0]].immediate].call.results);
    if (kind == Immediate::kSnapshot) {
      in(trace_.snapshots);
      require(!trace_.snapshots[index].frames.empty(), "has a snapshot with no frames");
      trace_.snapshots[index].for_each([&](ValueId slot) {
        if (slot != kNoValue) check_use(slot);
      });
    }
  }

  void check_structure(const Instruction& instruction) {
    const Op op = instruction.op;
    const Effect effect = info(op).effect;
    if (op == Op::kSegment) {
      if (has_segment_) segment_start_ = id_;  // The first segment takes in what precedes it.
      has_segment_ = true;
      needs_segment_ = false;
      return;
    }
    require(!needs_segment_, "stands between a call and the next segment");
    require(has_segment_ || (effect != Effect::kTensor && effect != Effect::kControl),
            "precedes the first segment");
    needs_segment_ = op == Op::kCall || op == Op::kCallRaising;
    has_ended_ = op == Op::kReturn || op == Op::kRaise || op == Op::kHandOver || op == Op::kJump;
  }

  const Trace& trace_;
  ValueId id_ = 0;
  ValueId segment_start_ = 0;
  bool has_segment_ = false;
  bool needs_segment_ = false;
  bool has_ended_ = false;
};

}  // namespace

void verify(const Trace& trace) { Verifier(trace).run(); }

}  // namespace framejit::ir
