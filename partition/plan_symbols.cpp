#include "partition/plan_symbols.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace framejit::partition {
namespace {

// Back ends have better code for steps up to this, if they know them.
constexpr int64_t kLongestSpecialStride = 2;

// Of a constant, or of a multiple of one of a plan's symbols.
int64_t coefficient_of(const Size& size) {
  return size.is_constant() ? size.hint() : size.terms().front().coefficient;
}

// The plan's symbol for this meaning, which is added if it is new.
template <typename Meaning>
Size symbol_for(const Meaning& meaning, int64_t hint, std::vector<Meaning>& meanings,
                KernelPlan& plan) {
  const auto id =
      static_cast<ir::SymbolId>(std::ranges::find(meanings, meaning) - meanings.begin());
  if (id == meanings.size()) {
    meanings.push_back(meaning);
    plan.symbols.push_back({.id = id, .hint = hint});
  }
  return Size(plan.symbols[id]);
}

}  // namespace

std::vector<Size*> sizes_in(KernelPlan& plan) {
  std::vector<Size*> sizes;
  for (LoopNest& pass : plan.passes) {
    for (Loop& loop : pass.loops) sizes.push_back(&loop.size);
    pass.for_each_index([&](Index& index) {
      sizes.push_back(&index.offset);
      for (Size& stride : index.strides) sizes.push_back(&stride);
      for (auto& term : index.indirect) sizes.push_back(&term.second);
    });
  }
  return sizes;
}

std::vector<Size> extract_symbols(KernelPlan& plan, ir::Premises& premises) {
  std::vector<Size> meanings;
  for (Size* size : sizes_in(plan)) {
    if (size->is_constant()) continue;
    // The factor stays, since it can spare a loop its tail.
    int64_t factor = 0;
    for (const ir::Term& term : size->terms()) factor = std::gcd(factor, term.coefficient);
    if (!premises.decide(*size >= 0)) factor = -factor;
    const Size meaning = floor_div(*size, factor);
    *size = factor * symbol_for(meaning, meaning.hint(), meanings, plan);
  }
  return meanings;
}

KernelPlan without_sizes(KernelPlan plan) {
  constexpr int64_t kAny = kLongestSpecialStride + 1;
  for (Size* size : sizes_in(plan)) {
    if (size->is_constant() && std::abs(size->hint()) <= kLongestSpecialStride) continue;
    *size = coefficient_of(*size) < 0 ? -kAny : kAny;
  }
  for (LoopNest& pass : plan.passes) {
    for (Loop& loop : pass.loops) loop.size = kAny;
  }
  return plan;
}

void share_plan(std::span<FusedKernel> kernels) {
  std::vector<std::vector<Size*>> own_sizes;
  for (FusedKernel& kernel : kernels) own_sizes.push_back(sizes_in(kernel.plan));
  KernelPlan shared = kernels.front().plan;
  shared.symbols.clear();
  std::vector<ir::Shape> meanings;  // by symbol, and then by kernel
  const std::vector<Size*> sizes = sizes_in(shared);
  for (size_t place = 0; place < sizes.size(); ++place) {
    Size& size = *sizes[place];
    const auto is_same = [&](const std::vector<Size*>& own) { return *own[place] == size; };
    if (size.is_constant() && std::ranges::all_of(own_sizes, is_same)) continue;
    int64_t factor = 0;
    for (const auto& own : own_sizes) factor = std::gcd(factor, coefficient_of(*own[place]));
    if (coefficient_of(size) < 0) factor = -factor;
    ir::Shape meaning;
    for (size_t i = 0; i < kernels.size(); ++i) {
      meaning.push_back(kernels[i].in_graph(floor_div(*own_sizes[i][place], factor)));
    }
    size = factor * symbol_for(meaning, meaning.front().hint(), meanings, shared);
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    kernels[i].plan = shared;
    kernels[i].symbols.clear();
    for (const ir::Shape& meaning : meanings) kernels[i].symbols.push_back(meaning[i]);
  }
}

}  // namespace framejit::partition
