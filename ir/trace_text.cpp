#include "ir/trace_text.h"

#include <algorithm>
#include <map>

#include "ir/graph_text.h"
#include "ir/lexer.h"

namespace framejit::ir {
namespace {

// In the order of their enumerations.
constexpr auto kResumeNames =
    std::to_array<std::string_view>({"restart", "deliver", "throw", "await"});
constexpr auto kContinuationNames =
    std::to_array<std::string_view>({"push", "discard", "retry", "iterate", "send", "resume"});
constexpr auto kNumberNames = std::to_array<std::string_view>({"int", "float"});

template <class Enum>
std::string name_in(std::span<const std::string_view> names, Enum value) {
  return std::string(names[static_cast<size_t>(value)]);
}

std::string print_bits(uint64_t bits) { return std::to_string(static_cast<int64_t>(bits)); }

class Printer {
 public:
  explicit Printer(const Trace& trace) : trace_(trace), names_(trace.size()) {}

  std::string run() {
    std::string text;
    size_t count = 0;
    for (ValueId id = 0; id < trace_.size(); ++id) {
      const Instruction& instruction = trace_[id];
      if (instruction.op == Op::kNop) continue;
      if (info(instruction.op).has_value) {
        names_[id] = "%" + std::to_string(count++);
        text += names_[id] + " = ";
      }
      text += std::string(info(instruction.op).name) + immediate(instruction);
      if (instruction.op != Op::kOperator) text += values(instruction.operands);
      text += "\n";
    }
    return text;
  }

 private:
  [[nodiscard]] std::string values(const std::vector<ValueId>& ids) const {
    std::string text;
    for (const ValueId id : ids) text += " " + (id == kNoValue ? "_" : names_[id]);
    return text;
  }

  [[nodiscard]] std::string immediate(const Instruction& instruction) const {
    const int64_t index = instruction.immediate;
    switch (info(instruction.op).immediate) {
      case Immediate::kNone:
        return "";
      case Immediate::kNumber:
        return " " + std::to_string(index);
      case Immediate::kConstant:
        return " " + quote(trace_.constants[index]);
      case Immediate::kKeywords:
        return index == 0 ? "" : " " + quote(trace_.constants[index - 1]);
      case Immediate::kTensorGuard:
        return " " + print(trace_.tensor_guards[index].type) + " keys " +
               print_bits(trace_.tensor_guards[index].dispatch_keys);
      case Immediate::kThreadState: {
        const ThreadState& state = trace_.thread_states[index];
        return " " + print_bits(state.included_keys) + " " + print_bits(state.excluded_keys) + " " +
               print_bits(state.modes);
      }
      case Immediate::kOperation:
        return operation(trace_.operations[index], instruction.operands);
      case Immediate::kSnapshot:
        return snapshot(trace_.snapshots[index]);
      case Immediate::kSize:
        return " " + print(trace_.sizes[index]);
      case Immediate::kCondition:
        return " " + print(trace_.conditions[index]);
    }
    return "";
  }

  [[nodiscard]] std::string operation(const Operation& operation,
                                      const std::vector<ValueId>& operands) const {
    std::vector<std::string> names;
    std::string types;
    for (const Graph::Input& type : operation.operand_types) {
      names.push_back(names_[operands[names.size()]]);
      const auto* tensor = std::get_if<TensorType>(&type);
      types +=
          (types.empty() ? "" : ", ") + names.back() + ": " +
          (tensor != nullptr ? print(*tensor) : name_in(kNumberNames, std::get<NumberKind>(type)));
    }
    return " (" + types + ") " + print(operation.call, names);
  }

  [[nodiscard]] std::string snapshot(const Snapshot& snapshot) const {
    std::string text = " " + name_in(kResumeNames, snapshot.resume) + values({snapshot.value});
    if (snapshot.shows_locals) text += " locals";
    for (const FrameState& frame : snapshot.frames) {
      text += " {" +
              values({frame.function, frame.code, frame.generator, frame.handled}).substr(1) +
              " @" + std::to_string(frame.offset) + " " +
              name_in(kContinuationNames, frame.continuation) + " |" + values(frame.slots) + "}";
    }
    return text;
  }

  const Trace& trace_;
  std::vector<std::string> names_;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Trace run() && {
    while (!lexer_.at(TokenKind::kEnd)) parse_instruction();
    return std::move(trace_);
  }

 private:
  void parse_instruction() {
    std::string_view name;
    if (lexer_.at(TokenKind::kValue)) {
      if (values_.contains(lexer_.peek().text)) lexer_.fail("expected a new value");
      name = lexer_.expect_value();
      lexer_.expect("=");
    }
    const auto* row = std::ranges::find(kOps, lexer_.peek().text, &OpInfo::name);
    if (row == kOps.end()) lexer_.fail("expected an instruction");
    if (row->has_value == name.empty()) {
      lexer_.fail(name.empty() ? "expected a value to define"
                               : "expected an instruction with a value");
    }
    lexer_.next();
    Instruction instruction{row->op};
    instruction.immediate = parse_immediate(instruction);
    while (lexer_.at(TokenKind::kValue)) instruction.operands.push_back(parse_value());
    lexer_.expect_line_end();
    if (!name.empty()) values_[name] = trace_.size();
    trace_.instructions.push_back(std::move(instruction));
  }

  ValueId parse_value() {
    const auto found = values_.find(lexer_.peek().text);
    if (found == values_.end()) lexer_.fail("expected a value that is defined");
    lexer_.next();
    return found->second;
  }

  ValueId parse_slot() { return lexer_.accept("_") ? kNoValue : parse_value(); }
  uint64_t parse_bits() { return static_cast<uint64_t>(lexer_.expect_int()); }

  template <class Enum>
  Enum parse_name(std::span<const std::string_view> names) {
    const auto found = std::ranges::find(names, lexer_.peek().text);
    if (found == names.end()) lexer_.fail("expected a word such as " + std::string(names[0]));
    lexer_.next();
    return static_cast<Enum>(found - names.begin());
  }

  template <class Item>
  static int64_t append(std::vector<Item>& table, Item item) {
    table.push_back(std::move(item));
    return std::ssize(table) - 1;
  }

  int64_t parse_immediate(Instruction& instruction) {
    switch (info(instruction.op).immediate) {
      case Immediate::kNone:
        return 0;
      case Immediate::kNumber:
        return lexer_.expect_int();
      case Immediate::kConstant:
        return append(trace_.constants, lexer_.expect_string());
      case Immediate::kKeywords:
        return lexer_.at(TokenKind::kString) ? 1 + append(trace_.constants, lexer_.expect_string())
                                             : 0;
      case Immediate::kTensorGuard: {
        const TensorType type = parse_tensor_type(lexer_);
        lexer_.expect("keys");
        const SymbolId first_new_symbol = trace_.symbol_count;
        for_each_size(type, [&](const Size& size) { count_symbols(size); });
        return append(trace_.tensor_guards, {type, parse_bits(), first_new_symbol});
      }
      case Immediate::kThreadState:
        return append(trace_.thread_states, {parse_bits(), parse_bits(), parse_bits()});
      case Immediate::kOperation:
        return append(trace_.operations, parse_operation(instruction.operands));
      case Immediate::kSnapshot:
        return append(trace_.snapshots, parse_snapshot());
      case Immediate::kSize: {
        const Size size = parse_size(lexer_);
        count_symbols(size);
        return append(trace_.sizes, size);
      }
      case Immediate::kCondition:
        return append(trace_.conditions, parse_condition(lexer_));
    }
    return 0;
  }

  void count_symbols(const Size& size) {
    for_each_symbol(size, [&](const Symbol& symbol) {
      trace_.symbol_count = std::max(trace_.symbol_count, symbol.id + 1);
    });
  }

  Operation parse_operation(std::vector<ValueId>& operands) {
    Operation operation;
    std::vector<std::string_view> names;
    lexer_.expect("(");
    while (!lexer_.accept(")")) {
      if (!names.empty()) lexer_.expect(",");
      names.push_back(lexer_.peek().text);
      operands.push_back(parse_value());
      lexer_.expect(":");
      if (lexer_.at("int") || lexer_.at("float")) {
        operation.operand_types.emplace_back(parse_name<NumberKind>(kNumberNames));
      } else {
        operation.operand_types.emplace_back(parse_tensor_type(lexer_));
      }
    }
    operation.call = parse_call(lexer_, [&](std::string_view name) {
      const auto found = std::ranges::find(names, name);
      if (found == names.end()) lexer_.fail("expected one of the operator's operands");
      return static_cast<uint32_t>(found - names.begin());
    });
    return operation;
  }

  Snapshot parse_snapshot() {
    Snapshot snapshot{{}, parse_name<Resume>(kResumeNames), parse_slot(), lexer_.accept("locals")};
    while (lexer_.accept("{")) {
      FrameState frame{parse_slot(), parse_slot(), parse_slot(), parse_slot()};
      lexer_.expect("@");
      frame.offset = static_cast<uint32_t>(lexer_.expect_int());
      frame.continuation = parse_name<Continuation>(kContinuationNames);
      lexer_.expect("|");
      while (!lexer_.accept("}")) frame.slots.push_back(parse_slot());
      snapshot.frames.push_back(std::move(frame));
    }
    return snapshot;
  }

  Lexer lexer_;
  Trace trace_;
  std::map<std::string_view, ValueId> values_;
};

}  // namespace

std::string print(const Trace& trace) { return Printer(trace).run(); }

Trace parse_trace(std::string_view text) { return Parser(text).run(); }

}  // namespace framejit::ir
