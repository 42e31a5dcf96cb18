// Factories, copies, and operators that only move elements.
#include <algorithm>
#include <array>
#include <cmath>

#include "ir/layout.h"
#include "ir/rules/rules.h"

namespace framejit::ir {
namespace {

// Each piece becomes a loop of its own.
constexpr size_t kMostPieces = 64;

Expr copy(RuleCall& op) { return op.tensor(0); }

// Only a factory's last arguments can ask for pinned memory, which kernels do not allocate.
void require_unpinned(const RuleCall& op, size_t pin_memory_at) {
  require(!op.flag(pin_memory_at));
}

Rule filled(double value, size_t pin_memory_at) {
  return [=](RuleCall& op) {
    require_unpinned(op, pin_memory_at);
    return op.builder().real(value, op.result_dtype());
  };
}

Rule filled_from(size_t position, size_t pin_memory_at) {
  return [=](RuleCall& op) {
    require_unpinned(op, pin_memory_at);
    return op.value(position, op.result_dtype());
  };
}

Expr fill_with_tensor(RuleCall& op) {
  // Eager may raise if another dtype's value does not fit.
  require(!op.is_tensor(1) || op.tensor(1).dtype() == op.result_dtype());
  return op.value(1, op.result_dtype());
}

Rule undefined(size_t pin_memory_at) {
  return [=](RuleCall& op) {
    require_unpinned(op, pin_memory_at);
    return op.builder().append({.kind = NodeKind::kUndefined,
                                .dtype = op.result_dtype(),
                                .sizes = op.result_sizes(),
                                .strides = contiguous_strides(op.result_sizes())});
  };
}

// `bounds` is how many of start, end and step the overload takes.
Rule arange(size_t bounds) {
  return [=](RuleCall& op) {
    require_unpinned(op, bounds + 3);
    require(!is_half(op.result_dtype()));
    const DType wide = is_floating(op.result_dtype()) ? DType::kFloat64 : DType::kInt64;
    Expr values = op.builder().arange(op.result_sizes()[0]).to(wide);
    for (size_t position = 0; position < bounds; ++position) {
      // With fractions, eager's rounding depends on the length of its vectors.
      require(op.is_size(position) || op.real(position) == std::trunc(op.real(position)));
    }
    if (bounds == 3 && !op.is_constant(2, 1)) values = values * op.value(2, wide);
    if (bounds >= 2 && !op.is_constant(0, 0)) values = values + op.value(0, wide);
    return values;
  };
}

Rule join(bool adds_dim) {
  return [=](RuleCall& op) {
    const size_t dim = op.dim(1, op.result_sizes().size());
    std::vector<Expr> pieces;
    for (const std::optional<Expr>& item : op.tensors(0)) {
      if (!item || element_count(item->sizes()) == 0) continue;
      pieces.push_back((adds_dim ? item->unsqueeze(dim) : *item).to(op.result_dtype()));
    }
    require(!pieces.empty() && pieces.size() <= kMostPieces);
    return concat(pieces, dim);
  };
}

Expr pad_from_edges(const Expr& x, size_t dim, const Size& before, const Size& after,
                    std::string_view mode) {
  Premises& premises = x.premises();
  require(premises.rely_on(before >= 0) && premises.rely_on(after >= 0));
  const Size& size = x.size(dim);
  const auto margin = [&](const Size& width, bool is_before) {
    if (mode == "reflect") return x.narrow(dim, is_before ? 1 : size - 1 - width, width).flip(dim);
    if (mode == "circular") return x.narrow(dim, is_before ? size - width : 0, width);
    const Expr edge = x.narrow(dim, is_before ? 0 : size - 1, 1);
    return edge.expand(x.narrow(dim, 0, width).sizes());
  };
  std::vector<Expr> pieces;
  if (premises.decide(before > 0)) pieces.push_back(margin(before, true));
  pieces.push_back(x);
  if (premises.decide(after > 0)) pieces.push_back(margin(after, false));
  return concat(pieces, dim);
}

Expr pad(RuleCall& op, std::string_view mode, size_t fill_at) {
  Expr x = op.tensor(0);
  const Shape widths = op.integers(1);
  const Expr fill = op.has(fill_at) ? op.value(fill_at, x.dtype()).to(x.dtype()) : x.constant(0);
  for (size_t i = 0; 2 * i < widths.size(); ++i) {
    const size_t dim = x.rank() - 1 - i;
    const Size& before = widths[2 * i];
    const Size& after = widths[(2 * i) + 1];
    x = mode == "constant" ? pad_with(x, dim, before, after, fill)
                           : pad_from_edges(x, dim, before, after, mode);
  }
  return x;
}

Expr flip(RuleCall& op) {
  Expr x = op.tensor(0);
  if (op.integers(1).empty()) return x;
  const DimSet dims = op.dims(1, x.rank());
  for (size_t dim = 0; dim < x.rank(); ++dim) {
    if (dims[dim]) x = x.flip(dim);
  }
  return x;
}

Expr roll(RuleCall& op) {
  const Shape shifts = op.integers(1);
  Shape dims = op.integers(2);
  Expr x = op.tensor(0);
  if (dims.empty()) {
    x = x.reshape({element_count(x.sizes())});
    dims = {0};
  }
  require(x.rank() > 0 && dims.size() == shifts.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    const size_t dim = wrap_dim(dims[i], x.rank());
    const Size size = x.size(dim);
    const Size wrapped = floor_mod(shifts[i], size);
    if (op.premises().decide(wrapped <= 0)) continue;
    x = concat(std::array{x.narrow(dim, size - wrapped, wrapped), x.narrow(dim, 0, size - wrapped)},
               dim);
  }
  return x;
}

Expr repeat(RuleCall& op) {
  const Shape counts = op.integers(1);
  Expr x = op.tensor(0);
  while (x.rank() < counts.size()) x = x.unsqueeze(0);
  Shape sizes;
  Shape strides;
  for (size_t dim = 0; dim < counts.size(); ++dim) {
    sizes.insert(sizes.end(), {counts[dim], x.size(dim)});
    strides.insert(strides.end(), {0, x.stride(dim)});
  }
  return x.restrided(sizes, strides);
}

Expr repeat_interleave(RuleCall& op) {
  const size_t rank = op.tensor(0).rank();
  const size_t dim = op.has(2) ? op.dim(2, rank) + 1 : rank;
  const Expr x = op.tensor(0).unsqueeze(dim);
  Shape sizes = x.sizes();
  sizes[dim] = op.size(1);
  return x.expand(sizes);
}

Rule triangle(bool is_upper) {
  return [=](RuleCall& op) {
    const Expr x = op.tensor(0);
    const Expr diagonal = op.builder().iota({x.size(x.rank() - 2), x.size(x.rank() - 1)}, {-1, 1});
    const Expr limit = op.value(1, DType::kInt64);
    return where(is_upper ? diagonal >= limit : diagonal <= limit, x, x.constant(0));
  };
}

}  // namespace

// Negative widths crop.
Expr pad_with(const Expr& input, size_t dim, const Size& before, const Size& after,
              const Expr& fill) {
  Premises& premises = input.premises();
  const Size start = premises.decide(before >= 0) ? 0 : -before;
  const Size kept = input.size(dim) - start + (premises.decide(after >= 0) ? 0 : after);
  require(premises.rely_on(kept > 0));
  std::vector<Expr> pieces;
  if (premises.decide(before > 0))
    pieces.push_back(fill.expand(input.narrow(dim, 0, before).sizes()));
  pieces.push_back(input.narrow(dim, start, kept));
  if (premises.decide(after > 0))
    pieces.push_back(fill.expand(input.narrow(dim, 0, after).sizes()));
  return concat(pieces, dim);
}

RuleRows movement_rules() {
  return {
      {"clone contiguous to.dtype to.device to.other type_as lift_fresh_copy", copy},
      {"to.dtype_layout _to_copy",
       [](RuleCall& op) {
         require_unpinned(op, 4);
         return copy(op);
       }},
      {"reshape reshape_as flatten.using_ints",
       [](RuleCall& op) { return op.tensor(0).reshape(op.result_sizes()); }},
      {"copy",
       [](RuleCall& op) {
         return op.is_tensor(1) ? op.tensor(1) : op.value(1, op.result_dtype());
       }},
      {"fill.Scalar", filled_from(1, kAbsent)},
      {"fill.Tensor", fill_with_tensor},
      {"zero", filled(0, kAbsent)},
      {"zeros zeros_like", filled(0, 4)},
      {"ones ones_like", filled(1, 4)},
      {"new_zeros", filled(0, 5)},
      {"new_ones", filled(1, 5)},
      {"scalar_tensor", filled_from(0, 4)},
      {"full full_like", filled_from(1, 5)},
      {"new_full", filled_from(2, 6)},
      {"empty.memory_format empty_like", undefined(4)},
      {"new_empty", undefined(5)},
      {"arange", arange(1)},
      {"arange.start", arange(2)},
      {"arange.start_step", arange(3)},
      {"cat concat concatenate", join(false)},
      {"stack", join(true)},
      {"pad", [](RuleCall& op) { return pad(op, op.string(2), 3); }},
      {"constant_pad_nd", [](RuleCall& op) { return pad(op, "constant", 2); }},
      {"flip", flip},
      {"roll", roll},
      {"repeat", [](RuleCall& op) { return repeat(op).reshape(op.result_sizes()); }},
      {"repeat_interleave.self_int",
       [](RuleCall& op) { return repeat_interleave(op).reshape(op.result_sizes()); }},
      {"triu", triangle(true)},
      {"tril", triangle(false)},
  };
}

}  // namespace framejit::ir
