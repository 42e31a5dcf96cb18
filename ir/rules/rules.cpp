#include "ir/rules/rules.h"

#include <algorithm>
#include <unordered_map>

namespace framejit::ir {
namespace {

using RuleTable = std::unordered_map<std::string_view, Rule>;

RuleTable build_table() {
  RuleTable table;
  for (const RuleRows& part :
       {arithmetic_rules(), activation_rules(), reduction_rules(), layer_rules(), movement_rules(),
        indexing_rules(), gradient_rules()}) {
    for (const RuleRow& row : part) {
      for (size_t start = 0; start < row.names.size();) {
        const size_t end = std::min(row.names.find(' ', start), row.names.size());
        table.emplace(row.names.substr(start, end - start), row.rule);
        start = end + 1;
      }
    }
  }
  return table;
}

// add_.Tensor becomes add.Tensor, and __iand__.Tensor becomes __and__.Tensor.
std::string out_of_place_name(std::string_view name) {
  std::string result(name);
  const std::string_view base = name.substr(0, name.find('.'));
  if (base.starts_with("__i")) return result.erase(2, 1);
  if (base.ends_with('_') && !base.ends_with("__")) result.erase(base.size() - 1, 1);
  return result;
}

}  // namespace

const Rule* find_rule(std::string_view call_name) {
  static const RuleTable* const table = new RuleTable(build_table());
  constexpr std::string_view kPrefix = "aten::";
  if (!call_name.starts_with(kPrefix)) return nullptr;
  const auto found = table->find(out_of_place_name(call_name.substr(kPrefix.size())));
  return found == table->end() ? nullptr : &found->second;
}

}  // namespace framejit::ir
