#include "tests/cuda/ptx_program.h"

#include <cctype>
#include <map>
#include <ranges>
#include <stdexcept>

#include "tests/cuda/ptx_operations.h"

namespace framejit::simulator {
namespace {

using Words = std::vector<std::string>;

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

Words words_of(std::string_view text, std::string_view separators) {
  Words words;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) words.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

// Each operand as its words: several for a vector in braces, or for an address with an offset.
std::vector<Words> operands_of(std::string_view text) {
  std::vector<Words> operands;
  while (!(text = trimmed(text)).empty()) {
    const size_t start = text[0] == '{' ? text.find('}') : 0;
    const size_t end = std::min(text.find_first_of(",;", start), text.size());
    operands.push_back(words_of(text.substr(0, end), "{}[]+, \t"));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return operands;
}

// LLVM writes a statement on each line, which spares this a grammar.
class Parser {
 public:
  Program parse(std::string_view text) && {
    for (const std::string& whole : words_of(text, "\n")) {
      std::string_view line = trimmed(std::string_view(whole).substr(0, whole.find("//")));
      // A block around one statement declares a register that nothing reads.
      if (line.starts_with("{ .reg")) {
        line = trimmed(line.substr(line.find(';') + 1));
        line.remove_suffix(1);
      }
      try {
        if (!line.empty()) read_line(line);
      } catch (const std::exception& error) {
        throw std::invalid_argument(std::string(error.what()) + ": " + std::string(line));
      }
    }
    for (const auto& [position, label] : branches_) {
      program_.instructions[position].target = labels_.at(label);
    }
    return std::move(program_);
  }

 private:
  void read_line(std::string_view line) {
    if (line[0] == '.') {
      read_directive(words_of(line, " \t(),;[]"));
    } else if (line.ends_with(':')) {
      labels_[std::string(line.substr(0, line.size() - 1))] = program_.instructions.size();
    } else if (!program_.name.empty() && line.ends_with(';')) {
      read_instruction(line);
    } else if (!program_.name.empty() && line.find_first_not_of("{})") != std::string_view::npos) {
      throw std::invalid_argument("not a statement");
    }
  }

  void read_directive(const Words& words) {
    const std::string& first = words[0];
    if (first == ".target") {
      program_.architecture = std::stoi(words[1].substr(3));
    } else if (first == ".visible" && words[1] == ".entry") {
      program_.name = words[2];
    } else if (first == ".param" && !program_.name.empty() && program_.instructions.empty()) {
      const bool is_array = words[1] == ".align";  // .param .align 8 .b8 name[bytes]
      addresses_[is_array ? words[4] : words.back()] = 8 * program_.parameter_words;
      program_.parameter_bytes.push_back(is_array ? std::stoi(words[5]) : bytes_of(words[1]));
      program_.parameter_words += (program_.parameter_bytes.back() + 7) / 8;
    } else if (first == ".maxntid" || first == ".reqntid") {
      program_.most_threads = std::stoi(words[1]);
    } else if (first == ".shared") {  // .shared .align 8 .b8 name[bytes]
      addresses_[words[4]] = program_.shared_bytes;
      program_.shared_bytes += (std::stoul(words[5]) + 15) / 16 * 16;
    } else if (first == ".global") {  // the text of an assertion
      addresses_[words[4]] = 0;
    } else if (first == ".local") {
      throw std::invalid_argument("local memory");
    }
  }

  Register register_for(const std::string& word) {
    const auto [entry, is_new] = registers_.try_emplace(word, program_.register_count);
    if (!is_new) return entry->second;
    ++program_.register_count;
    if (addresses_.contains(word)) {
      program_.constants.emplace_back(entry->second, addresses_.at(word));
    } else if (word.starts_with("0f") || word.starts_with("0d")) {
      program_.constants.emplace_back(entry->second, std::stoull(word.substr(2), nullptr, 16));
    } else if (word[0] == '-' || std::isdigit(word[0]) != 0) {
      program_.constants.emplace_back(entry->second, std::stoull(word, nullptr, 0));
    } else if (word != "tmp" && (word[0] != '%' || std::isdigit(word.back()) == 0)) {
      throw std::invalid_argument("unknown operand");
    }
    return entry->second;
  }

  void append_registers(std::vector<Register>& registers, const Words& words) {
    for (const std::string& word : words) {
      registers.push_back(word == "_" ? register_for("tmp") : register_for(word));
    }
  }

  void read_instruction(std::string_view line) {
    Instruction instruction{.text = std::string(line)};
    const auto take_word = [&] {
      const std::string_view word = line.substr(0, line.find_first_of(" \t;"));
      line = trimmed(line.substr(word.size()));
      return word;
    };
    if (line[0] == '@') {
      const std::string_view guard = take_word();
      instruction.is_guard_negated = guard[1] == '!';
      instruction.guard = register_for(std::string(guard.substr(guard.find('%'))));
    }
    const Opcode opcode(take_word());
    if (opcode.name == "st" && opcode.has("param")) return;  // an argument of an assertion
    const std::vector<Words> operands = operands_of(line);
    if (opcode.name == "ld" || opcode.name == "st" || opcode.name == "atom" ||
        opcode.name == "red") {
      read_access(instruction, opcode, operands);
    } else if (!read_control(instruction, opcode, operands)) {
      read_computation(instruction, opcode, operands);
    }
    program_.instructions.push_back(std::move(instruction));
  }

  bool read_control(Instruction& instruction, const Opcode& opcode,
                    const std::vector<Words>& operands) {
    if (opcode.name == "bra") {
      instruction.action = Action::kBranch;
      branches_.emplace_back(program_.instructions.size(), operands[0][0]);
    } else if (opcode.name == "ret" || opcode.name == "exit") {
      instruction.action = Action::kReturn;
    } else if (opcode.name == "bar" && opcode.has("sync") && operands.size() == 1) {
      instruction.action = Action::kBarrier;
    } else if (opcode.name == "call" && operands[0][0] == "__assertfail") {
      instruction.action = Action::kAssert;
    } else {
      return false;
    }
    return true;
  }

  void read_access(Instruction& instruction, const Opcode& opcode, std::vector<Words> operands) {
    if (opcode.has("param")) {
      instruction.space = Space::kParameter;
    } else if (opcode.has("shared")) {
      instruction.space = Space::kShared;
    } else if (!opcode.has("global")) {
      throw std::invalid_argument("a generic address");
    }
    instruction.bytes = bytes_of(opcode.types.at(0));
    instruction.is_signed = opcode.types[0][0] == 's';
    instruction.is_read_only = opcode.has("nc");
    if (opcode.name == "ld" || opcode.name == "atom") {
      append_registers(instruction.results, operands.at(0));
      operands.erase(operands.begin());
    }
    instruction.address = register_for(operands.at(0)[0]);
    if (operands[0].size() > 1) instruction.offset = std::stoll(operands[0][1]);
    for (const Words& words : operands | std::views::drop(1)) {
      append_registers(instruction.operands, words);
    }
    if (opcode.name == "ld" || opcode.name == "st") {
      instruction.action = opcode.name == "ld" ? Action::kLoad : Action::kStore;
      return;
    }
    instruction.action = Action::kAtomic;
    instruction.compute = find_atomic(opcode);
    if (instruction.compute == nullptr) throw std::invalid_argument("unknown atomic");
  }

  void read_computation(Instruction& instruction, const Opcode& opcode,
                        const std::vector<Words>& operands) {
    append_registers(instruction.results, operands.at(0));
    for (const Words& words : operands | std::views::drop(1)) {
      append_registers(instruction.operands, words);
    }
    const size_t parts = std::max(instruction.results.size(), instruction.operands.size());
    if (opcode.name == "mov" && parts > 1) {
      instruction.action = instruction.results.size() > 1 ? Action::kUnpack : Action::kPack;
      instruction.bytes = bytes_of(opcode.types.at(0)) / static_cast<int>(parts);
    } else if (opcode.name == "shfl" && opcode.has("bfly") && operands.at(3)[0] == "31" &&
               operands.at(4)[0] == "-1") {
      instruction.action = Action::kShuffle;
    } else {
      instruction.compute = find_computation(opcode);
      if (instruction.compute == nullptr) throw std::invalid_argument("unknown instruction");
      instruction.operands.resize(4, register_for("0"));
    }
  }

  Program program_;
  std::map<std::string, Register> registers_{
      {"%tid.x", kThread}, {"%ctaid.x", kBlockX}, {"%ctaid.y", kBlockY}};
  std::map<std::string, uint64_t> addresses_;  // of parameters and variables, in their spaces
  std::map<std::string, size_t> labels_;
  std::vector<std::pair<size_t, std::string>> branches_;
};

}  // namespace

Program parse_ptx(std::string_view text) { return Parser().parse(text); }

}  // namespace framejit::simulator
