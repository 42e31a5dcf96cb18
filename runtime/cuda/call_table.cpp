#include "runtime/cuda/call_table.h"

#include <algorithm>

namespace framejit::runtime::cuda {
namespace {

constexpr uint64_t kMostBlocks = INT32_MAX;

}  // namespace

void CallTables::add(size_t stage, const KernelCall& call, size_t table_rows) {
  const size_t row_words = call.parameters.size();
  auto table = std::ranges::find_if(tables_, [&](const Table& known) {
    return known.stage == stage && known.launch.function == call.function &&
           known.used_rows < table_rows &&
           known.launch.blocks + uint64_t{call.blocks} <= kMostBlocks;
  });
  if (table == tables_.end()) {
    table = tables_.insert(std::ranges::upper_bound(tables_, stage, {}, &Table::stage), {stage});
    table->launch = {call.function, 0, call.parts, call.threads, {}, true};
    table->launch.parameters.assign(table_rows, kMostBlocks);
    table->launch.parameters.resize(table_rows * (1 + row_words));
  }
  uint64_t* words = table->launch.parameters.data();
  const size_t row = table->used_rows++;
  words[row] = table->launch.blocks;
  std::ranges::copy(call.parameters, words + table_rows + (row * row_words));
  table->launch.blocks += call.blocks;
}

void CallTables::append_to(c10::SmallVectorImpl<KernelCall>& launches) && {
  for (Table& table : tables_) launches.push_back(std::move(table.launch));
}

}  // namespace framejit::runtime::cuda
