#include "ir/shapes/infer.h"

#include <ranges>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "ir/shapes/rules.h"
#include "ir/shapes/strides.h"

namespace framejit::ir {
namespace {

using RuleTable = std::unordered_map<std::string_view, shapes::Rule>;

RuleTable make_table() {
  using namespace shapes;
  RuleTable table;
  for (const auto part :
       {factory_rules, indexing_rules, layer_rules, loss_rules, movement_rules, pointwise_rules,
        product_rules, reduction_rules, reshape_rules, split_rules, view_rules, window_rules}) {
    for (const RuleRow& row : part()) {
      for (const auto name : std::views::split(row.names, ' ')) {
        table.emplace(std::string_view(name.begin(), name.end()), row.rule);
      }
    }
  }
  return table;
}

const shapes::Rule* find_shape_rule(std::string_view name) {
  static const RuleTable table = make_table();
  constexpr std::string_view kNamespace = "aten::";
  if (!name.starts_with(kNamespace)) return nullptr;
  name.remove_prefix(kNamespace.size());
  std::string base(name.substr(0, name.find('.')));
  const std::string overload(name.substr(base.size()));
  if (base.ends_with('_') && !base.ends_with("__")) base.pop_back();
  for (const std::string& key : {base + overload, base + ".*"}) {
    if (const auto row = table.find(key); row != table.end()) return &row->second;
  }
  return nullptr;
}

void assume(const shapes::Decisions& decisions, Assumptions& assumptions) {
  for (const Condition& fact : decisions.facts()) assumptions.decide(fact);
}

void simplify(Result& result, const Assumptions& assumptions) {
  for (Size& size : result.type->sizes) size = assumptions.simplify(size);
  for (Size& stride : result.type->strides) stride = assumptions.simplify(stride);
  if (result.alias) result.alias->offset = assumptions.simplify(result.alias->offset);
}

}  // namespace

std::optional<std::vector<Result>> infer_results(const Call& call,
                                                 std::span<const TensorType* const> operands,
                                                 Assumptions& assumptions) {
  const shapes::Rule* rule = find_shape_rule(call.name);
  if (rule == nullptr) return std::nullopt;
  shapes::ShapeCall shape_call(call, operands);
  std::vector<Result> results;
  try {
    (*rule)(shape_call);
    results = shape_call.finish();
  } catch (const shapes::NotCovered&) {
    return std::nullopt;
  } catch (const std::overflow_error&) {
    return std::nullopt;
  } catch (const std::domain_error&) {
    return std::nullopt;
  }
  assume(shape_call, assumptions);
  for (Result& result : results) simplify(result, assumptions);
  return results;
}

bool has_shape_rule(std::string_view name) { return find_shape_rule(name) != nullptr; }

bool is_contiguous(const TensorType& type, int64_t memory_format, Assumptions& assumptions) {
  shapes::Decisions decisions;
  const bool answer =
      shapes::decide_contiguous(decisions, type, static_cast<shapes::MemoryFormat>(memory_format));
  assume(decisions, assumptions);
  return answer;
}

}  // namespace framejit::ir
