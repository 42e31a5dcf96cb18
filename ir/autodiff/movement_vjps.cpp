// Derivatives of views, copies, joins, gathers and scatters.
#include <algorithm>

#include "ir/autodiff/vjp.h"
#include "ir/layout.h"

namespace framejit::ir::autodiff {
namespace {

void pass_on(Vjp& vjp) { vjp.give(0, vjp.gradient()); }
void reshape_back(Vjp& vjp) { vjp.give(0, vjp.gradient().reshape(vjp.tensor(0).sizes())); }

void transpose_matrices(Vjp& vjp) {
  require(vjp.gradient().rank() >= 2);
  vjp.give(0, vjp.gradient().transposed_matrices());
}

void transpose(Vjp& vjp) {
  const Value g = vjp.gradient();
  vjp.give(0, g.transpose(vjp.dim(1, g.rank()), vjp.dim(2, g.rank())));
}

void permute(Vjp& vjp) {
  const Shape order = vjp.integers(1);
  std::vector<size_t> inverse(order.size());
  for (size_t dim = 0; dim < order.size(); ++dim) inverse[wrap_dim(order[dim], order.size())] = dim;
  vjp.give(0, vjp.gradient().permute(inverse));
}

// `piece` is the gradient of a view that takes a range of one dimension.
void pad_back(Vjp& vjp, size_t dim, const Value& piece) {
  const Value x = vjp.tensor(0);
  const std::optional<Alias>& alias = vjp.recorded().results.front().alias;
  require(alias && x.type().strides[dim] != 0);
  const std::optional<Size> start = divide_exactly(alias->offset, x.type().strides[dim]);
  require(start.has_value());
  if (piece.size(dim) == x.size(dim)) return vjp.give(0, piece);
  Shape widths(2 * (x.rank() - 1 - dim), 0);
  widths.insert(widths.end(), {*start, x.size(dim) - *start - piece.size(dim)});
  vjp.give(0, call("constant_pad_nd", {piece, widths, 0}, x.contiguous_type(x.sizes())));
}

void slice(Vjp& vjp) {
  require(vjp.is_constant(4, 1));
  pad_back(vjp, vjp.dim(1, vjp.tensor(0).rank()), vjp.gradient());
}

void select(Vjp& vjp) {
  const size_t dim = vjp.dim(1, vjp.tensor(0).rank());
  pad_back(vjp, dim, vjp.gradient().unsqueeze(dim));
}

VjpRule join_back(size_t dim_at) {
  return [=](Vjp& vjp) {
    const Value x = vjp.tensor(0);
    const size_t dim = vjp.dim(dim_at, x.rank());
    const auto& gradients = vjp.gradients();
    const Value any = std::ranges::find_if(gradients, &std::optional<Value>::has_value)->value();
    std::vector<Value> pieces;
    for (size_t index = 0; index < gradients.size(); ++index) {
      const Value piece =
          gradients[index] ? gradients[index].value() : any.new_full(vjp.result(index).sizes(), 0);
      pieces.push_back(piece.rank() < x.rank() ? piece.unsqueeze(dim) : piece);
    }
    vjp.give(0, call("cat", {pieces, dim}, x.contiguous_type(x.sizes())));
  };
}

VjpRule split_back(bool has_new_dim) {
  return [=](Vjp& vjp) {
    const Value g = vjp.gradient();
    const size_t dim = vjp.dim(1, g.rank());
    Size start = 0;
    size_t item = 0;
    for (const Value& piece : vjp.tensors(0)) {
      const Size length = has_new_dim ? 1 : piece.size(dim);
      vjp.give(0, g.narrow(dim, start, length).reshape(piece.sizes()), item++);
      start += length;
    }
  };
}

// For an operator that is its own transpose, and takes one more argument.
VjpRule apply_again(std::string_view name) {
  return [=](Vjp& vjp) {
    const Value g = vjp.gradient();
    vjp.give(0, call(name, {g, vjp[1]}, g.contiguous_type(g.sizes())));
  };
}

void crop_back(Vjp& vjp) {
  const Shape widths = vjp.integers(1);
  Value g = vjp.gradient();
  for (size_t side = 0; side < widths.size(); ++side) {
    require(widths[side].is_constant() && widths[side].hint() >= 0);
    const size_t dim = g.rank() - 1 - (side / 2);
    if (side % 2 == 0) g = g.narrow(dim, widths[side], vjp.tensor(0).size(dim));
  }
  vjp.give(0, g.contiguous_copy());
}

void roll_back(Vjp& vjp) {
  const Value g = vjp.gradient();
  Shape shifts = vjp.integers(1);
  for (Size& shift : shifts) shift = -shift;
  vjp.give(0, call("roll", {g, shifts, vjp[2]}, g.contiguous_type(g.sizes())));
}

void add_repeats(Vjp& vjp) {
  const Shape counts = vjp.integers(1);
  Shape sizes = vjp.tensor(0).sizes();
  sizes.insert(sizes.begin(), counts.size() - sizes.size(), 1);
  Shape tiled;
  Shape one_tile;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    tiled.insert(tiled.end(), {counts[dim], sizes[dim]});
    one_tile.insert(one_tile.end(), {1, sizes[dim]});
  }
  require(element_count(tiled) == element_count(vjp.gradient().sizes()));
  vjp.give(0, vjp.gradient().reshape(tiled).sum_to(one_tile).reshape(vjp.tensor(0).sizes()));
}

Value zeros_for_input(const Vjp& vjp) {
  require(vjp.tensor(0).rank() > 0);
  return vjp.gradient().new_full(vjp.tensor(0).sizes(), 0);
}

void index_select(Vjp& vjp) {
  require(vjp.tensor(2).rank() == 1);
  const Value zeros = zeros_for_input(vjp);
  vjp.give(0, call("index_add", {zeros, vjp[1], vjp[2], vjp.gradient(), 1}, zeros.type()));
}

void gather(Vjp& vjp) {
  require(!vjp.flag(3));  // a sparse gradient
  const Value zeros = zeros_for_input(vjp);
  vjp.give(0, call("scatter_add", {zeros, vjp[1], vjp[2], vjp.gradient()}, zeros.type()));
}

void index(Vjp& vjp) {
  const Value zeros = zeros_for_input(vjp);
  vjp.give(0, call("index_put", {zeros, vjp[1], vjp.gradient(), true}, zeros.type()));
}

void index_add(Vjp& vjp) {
  const Value g = vjp.gradient();
  require(g.rank() > 0 && vjp.tensor(2).rank() == 1 && vjp.is_constant(4, 1));
  vjp.give(0, g);
  vjp.give(3, call("index_select", {g, vjp[1], vjp[2]}, g.contiguous_type(vjp.tensor(3).sizes())));
}

void scatter_add(Vjp& vjp) {
  const Value g = vjp.gradient();
  const Shape& sizes = vjp.tensor(2).sizes();
  require(sizes == vjp.tensor(3).sizes());
  vjp.give(0, g);
  vjp.give(3, call("gather", {g, vjp[1], vjp[2], false}, g.contiguous_type(sizes)));
}

void embedding(Vjp& vjp) {
  require(!vjp.flag(4));  // a sparse gradient
  const Value table = vjp.tensor(0);
  vjp.give(0,
           call("embedding_dense_backward", {vjp.gradient(), vjp[1], table.size(0), vjp[2], vjp[3]},
                table.contiguous_type(table.sizes())));
}

}  // namespace

VjpRows movement_vjps() {
  return {
      {"clone contiguous expand alias", pass_on},
      {"to.dtype to.device _to_copy", pass_on, VjpRow::Trait::kCheap, true},
      {"view reshape flatten.using_ints unflatten.int squeeze squeeze.dim unsqueeze", reshape_back},
      {"t mT", transpose_matrices},
      {"numpy_T",
       [](Vjp& vjp) {
         require(vjp.gradient().rank() == 2);
         transpose_matrices(vjp);
       }},
      {"transpose.int", transpose},
      {"permute", permute},
      {"slice.Tensor", slice},
      {"narrow", [](Vjp& vjp) { pad_back(vjp, vjp.dim(1, vjp.result().rank()), vjp.gradient()); }},
      {"select.int", select},
      {"split.Tensor split_with_sizes chunk", join_back(2)},
      {"unbind.int", join_back(1)},
      {"cat", split_back(false)},
      {"stack", split_back(true)},
      {"constant_pad_nd", crop_back},
      {"pad",
       [](Vjp& vjp) {
         require(vjp.string(2) == "constant");
         crop_back(vjp);
       }},
      {"repeat", add_repeats},
      {"roll", roll_back},
      {"flip", apply_again("flip")},
      {"tril", apply_again("tril")},
      {"triu", apply_again("triu")},
      {"index_select", index_select},
      {"gather", gather},
      {"index.Tensor", index},
      {"index_add", index_add},
      {"scatter_add", scatter_add},
      {"embedding", embedding},
  };
}

}  // namespace framejit::ir::autodiff
