#include "partition/outline.h"

#include <algorithm>
#include <string_view>

namespace framejit::partition {
namespace {

constexpr size_t kMostOperatorsInName = 6;

// "aten::add_.Tensor" gives "add".
std::string_view stem_of(std::string_view name) {
  name = name.substr(0, name.find('.'));
  name.remove_prefix(name.find_first_not_of('_', name.rfind(':') + 1));
  return name.substr(0, name.find_last_not_of('_') + 1);
}

}  // namespace

std::string StepOutline::kernel_name() const {
  std::vector<std::string_view> stems;
  std::string name = "framejit::";
  for (const std::string& each : operators) {
    const std::string_view stem = stem_of(each);
    if (std::ranges::count(stems, stem) != 0) continue;
    if (stems.size() == kMostOperatorsInName) return name + "_etc";
    name.append(stems.empty() ? "" : "_").append(stem);
    stems.push_back(stem);
  }
  return name;
}

std::string describe(const std::vector<StepOutline>& steps) {
  std::string text;
  for (const StepOutline& step : steps) {
    if (step.operators.empty()) continue;
    text += step.kernel_count == 0 ? "call" : "kernel";
    for (const std::string& name : step.operators) text += " " + name;
    if (step.kernel_count > 1) text += " (" + std::to_string(step.kernel_count) + " in one launch)";
    text += "\n";
  }
  return text;
}

}  // namespace framejit::partition
