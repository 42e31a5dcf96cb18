#pragma once

#include <string_view>
#include <unordered_map>

#include "ir/autodiff/graph_writer.h"

namespace framejit::ir::autodiff {

inline constexpr std::nullopt_t kNone = std::nullopt;

template <MaybeConst<Argument> AnArgument, typename Visit>
void for_each_operand(AnArgument& argument, const Visit& visit) {
  if (auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (auto& item : *list) for_each_operand(item, visit);
  } else if (auto* operand = std::get_if<Operand>(&argument.value)) {
    visit(*operand);
  }
}

// A recorded call whose operands are values of a graph that is being written. Arguments are asked
// for by schema position; asking for one in a form that it does not have throws Unsupported.
class Arguments {
 public:
  Arguments(GraphWriter& writer, const Call& call, std::vector<GraphValue> operands)
      : writer_(&writer), call_(&call), operands_(std::move(operands)) {}

  // The argument as it is, to pass on.
  Actual operator[](size_t position) const;
  [[nodiscard]] Value tensor(size_t position) const;
  [[nodiscard]] std::vector<Value> tensors(size_t position) const;  // the list's, or the only one

  [[nodiscard]] bool has(size_t position) const;  // present and not None
  [[nodiscard]] bool is_tensor(size_t position) const;
  [[nodiscard]] bool is_constant(size_t position, double value) const;
  [[nodiscard]] double real(size_t position) const;
  [[nodiscard]] int64_t integer(size_t position) const;
  [[nodiscard]] bool flag(size_t position) const { return has(position) && real(position) != 0; }
  [[nodiscard]] Shape integers(size_t position) const;  // a list, one integer, or None
  [[nodiscard]] size_t dim(size_t position, size_t rank) const;
  [[nodiscard]] DimSet dims(size_t position, size_t rank) const;  // all, if none is named

  [[nodiscard]] const Call& recorded() const { return *call_; }
  [[nodiscard]] const TensorType& result_type() const;

 protected:
  [[nodiscard]] GraphValue operand(size_t position) const { return operands_[position]; }

 private:
  GraphWriter* writer_;
  const Call* call_;
  std::vector<GraphValue> operands_;
};

size_t wrap_dim(const Size& named, size_t rank);

// Rows by operator. A row's `names` are overloads without "aten::", separated by spaces.
template <typename Row>
class OperatorTable {
 public:
  explicit OperatorTable(std::initializer_list<std::vector<Row>> parts) {
    for (const std::vector<Row>& part : parts) {
      for (const Row& row : part) {
        for (size_t start = 0; start < row.names.size();) {
          const size_t end = std::min(row.names.find(' ', start), row.names.size());
          rows_.emplace("aten::" + std::string(row.names.substr(start, end - start)), row);
          start = end + 1;
        }
      }
    }
  }

  [[nodiscard]] const Row* find(const std::string& call_name) const {
    const auto found = rows_.find(call_name);
    return found == rows_.end() ? nullptr : &found->second;
  }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> all;
    all.reserve(rows_.size());
    for (const auto& [name, row] : rows_) all.push_back(name);
    return all;
  }

 private:
  std::unordered_map<std::string, Row> rows_;
};

}  // namespace framejit::ir::autodiff
