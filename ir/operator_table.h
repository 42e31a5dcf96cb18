#pragma once

#include <ranges>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace framejit::ir {

template <typename Rule>
struct OperatorRow {
  // Overloads with the same argument positions, without "aten::", separated by spaces.
  std::string_view names;
  Rule rule;
};

// Rows by the full name of an operator. A row has `names`, as an OperatorRow does.
template <typename Row>
class OperatorTable {
 public:
  explicit OperatorTable(std::initializer_list<std::vector<Row>> parts) {
    for (const Row& row : parts | std::views::join) {
      for (const auto name : std::views::split(row.names, ' ')) {
        rows_.emplace("aten::" + std::string(name.begin(), name.end()), row);
      }
    }
  }

  [[nodiscard]] const Row* find(const std::string& call_name) const {
    const auto found = rows_.find(call_name);
    return found == rows_.end() ? nullptr : &found->second;
  }

  [[nodiscard]] std::vector<std::string> names() const {
    const auto keys = std::views::keys(rows_);
    return {keys.begin(), keys.end()};
  }

 private:
  std::unordered_map<std::string, Row> rows_;
};

// aten::add_.Tensor becomes aten::add.Tensor, and aten::__iand__.Tensor aten::__and__.Tensor.
inline std::string out_of_place_name(std::string_view call_name) {
  constexpr std::string_view kInPlaceOperator = "aten::__i";
  std::string result(call_name);
  const std::string_view base = call_name.substr(0, call_name.find('.'));
  if (base.starts_with(kInPlaceOperator)) return result.erase(kInPlaceOperator.size() - 1, 1);
  if (base.ends_with('_') && !base.ends_with("__")) result.erase(base.size() - 1, 1);
  return result;
}

}  // namespace framejit::ir
