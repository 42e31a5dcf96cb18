#include <algorithm>
#include <numeric>

#include "ir/shapes/rules.h"

namespace framejit::ir::shapes {
namespace {

// Python's slices have such bounds where none is written.
constexpr int64_t kBeyondAnySize = int64_t{1} << 62;

// A view of the first argument, in the making.
struct View {
  explicit View(const TensorType& type) : base(type), sizes(type.sizes), strides(type.strides) {}

  [[nodiscard]] size_t rank() const { return sizes.size(); }
  void remove(size_t dim) {
    sizes = without_dim(sizes, dim);
    strides = without_dim(strides, dim);
  }
  void insert(size_t dim, const Size& size, const Size& stride) {
    sizes.insert(sizes.begin() + dim, size);
    strides.insert(strides.begin() + dim, stride);
  }
  void unsqueeze(size_t dim) { insert(dim, 1, dim < rank() ? sizes[dim] * strides[dim] : 1); }
  void permute(const std::vector<size_t>& order) {
    cover_only_if(order.size() == rank());
    const View before = *this;
    for (size_t dim = 0; dim < rank(); ++dim) {
      sizes[dim] = before.sizes[order[dim]];
      strides[dim] = before.strides[order[dim]];
    }
  }
  void swap(size_t a, size_t b) {
    if (a == b) return;
    std::swap(sizes[a], sizes[b]);
    std::swap(strides[a], strides[b]);
  }
  void add_to(ShapeCall& call) const {
    // Some operators hand back their operand if they have nothing to do.
    if (call.returns_operand() && sizes == base.sizes && strides == base.strides && offset == 0) {
      call.add_same(base);
    } else {
      call.add_view(base, sizes, strides, offset);
    }
  }

  const TensorType& base;
  Shape sizes;
  Shape strides;
  Size offset = 0;
};

Rule view(void (*change)(ShapeCall&, View&)) {
  return [change](ShapeCall& call) {
    View view(call.tensor(0));
    change(call, view);
    view.add_to(call);
  };
}

void unchanged(ShapeCall&, View&) {}

void transpose(ShapeCall& call, View& view) {
  view.swap(call.dim(1, view.rank()), call.dim(2, view.rank()));
}

void transpose_matrices(ShapeCall&, View& view) {
  if (view.rank() >= 2) view.swap(view.rank() - 2, view.rank() - 1);
}

void reverse_dims(ShapeCall&, View& view) {
  std::ranges::reverse(view.sizes);
  std::ranges::reverse(view.strides);
}

void permute(ShapeCall& call, View& view) { view.permute(call.dims(1, view.rank())); }

void move_dims(ShapeCall& call, View& view) {
  const std::vector<size_t> sources = call.dims(1, view.rank());
  const std::vector<size_t> targets = call.dims(2, view.rank());
  std::vector<size_t> others(view.rank());
  std::iota(others.begin(), others.end(), 0);
  for (const size_t source : sources) std::erase(others, source);
  std::vector<size_t> order;
  auto next_other = others.begin();
  for (size_t dim = 0; dim < view.rank(); ++dim) {
    const auto target = std::ranges::find(targets, dim);
    order.push_back(target != targets.end() ? sources[target - targets.begin()] : *next_other++);
  }
  view.permute(order);
}

void unsqueeze(ShapeCall& call, View& view) { view.unsqueeze(call.dim(1, view.rank() + 1)); }

void squeeze(ShapeCall& call, View& view) {
  const std::vector<size_t> named = call.dims(1, view.rank());
  for (size_t dim = view.rank(); dim-- > 0;) {
    const bool is_named = !call.has(1) || std::ranges::count(named, dim) > 0;
    if (is_named && view.sizes[dim] == 1) view.remove(dim);
  }
}

void expand_to(Decisions& decisions, View& view, const Shape& sizes) {
  cover_only_if(sizes.size() >= view.rank());
  const size_t added = sizes.size() - view.rank();
  const bool is_scalar = view.rank() == 0;
  for (size_t dim = 0; dim < added; ++dim) view.insert(0, 1, 0);
  for (size_t dim = view.rank(); dim-- > 0;) {
    if (dim < added && !is_scalar) view.strides[dim] = view.sizes[dim + 1] * view.strides[dim + 1];
    if (sizes[dim].hint() < 0) {
      cover_only_if(decisions.specialize(sizes[dim]) == -1);
    } else if (view.sizes[dim] != 1) {
      decisions.require_equal(view.sizes[dim], sizes[dim]);
    } else if (view.sizes[dim] = decisions.settle(sizes[dim]); view.sizes[dim] != 1) {
      view.strides[dim] = 0;
    }
  }
}

void expand(ShapeCall& call, View& view) { expand_to(call, view, call.sizes(1)); }
void expand_as(ShapeCall& call, View& view) { expand_to(call, view, call.tensor(1).sizes); }

void broadcast_tensors(ShapeCall& call) {
  const Tensors operands = call.tensors(0);
  Shape sizes;
  for (const TensorType* operand : operands) sizes = broadcast(call, sizes, operand->sizes);
  for (const TensorType* operand : operands) {
    View view(*operand);
    expand_to(call, view, sizes);
    view.add_to(call);
  }
}

void meshgrid(ShapeCall& call) {
  const Tensors operands = call.tensors(0);
  std::vector<size_t> axes(operands.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (call.has(1) && call.string(1) == "xy" && axes.size() >= 2) std::swap(axes[0], axes[1]);
  Shape sizes;
  for (const size_t axis : axes) {
    cover_only_if(operands[axis]->sizes.size() == 1 && operands[axis]->sizes[0].hint() > 1);
    sizes.push_back(operands[axis]->sizes[0]);
  }
  for (size_t index = 0; index < operands.size(); ++index) {
    const TensorType& operand = *operands[index];
    call.add_view(operand, sizes, with_size(Shape(sizes.size()), axes[index], operand.strides[0]));
  }
}

Size from_start(Decisions& decisions, const Size& position, const Size& size) {
  return decisions.decide(position < 0) ? position + size : position;
}

void select(ShapeCall& call, View& view) {
  const size_t dim = call.dim(1, view.rank());
  const Size size = size_at(view.sizes, dim);
  const Size index = from_start(call, call.size(2), size);
  call.require(index >= 0);
  call.require(index < size);
  view.offset = index * view.strides[dim];
  view.remove(dim);
}

Size clamp_bound(Decisions& decisions, const Size& bound, const Size& least, const Size& size) {
  if (bound.is_constant() && bound.hint() >= kBeyondAnySize) return size;
  if (bound.is_constant() && bound.hint() <= -kBeyondAnySize) return least;
  const Size position = from_start(decisions, bound, size);
  if (decisions.decide(position < least)) return least;
  return decisions.decide(position > size) ? size : position;
}

void slice(ShapeCall& call, View& view) {
  const size_t dim = call.dim(1, view.rank());
  const Size size = size_at(view.sizes, dim);
  const Size start = call.has(2) ? clamp_bound(call, call.size(2), 0, size) : 0;
  const Size end = call.has(3) ? clamp_bound(call, call.size(3), start, size) : size;
  const Size step = call.size(4);
  call.require(step > 0);
  view.offset = start * view.strides[dim];
  view.sizes[dim] = ceil_div(end - start, step);
  view.strides[dim] *= step;
}

void narrow(ShapeCall& call, View& view) {
  const size_t dim = call.dim(1, view.rank());
  const Size size = size_at(view.sizes, dim);
  const Size start = from_start(call, call.size(2), size);
  view.sizes[dim] = call.size(3);
  call.require(start >= 0);
  call.require(start + view.sizes[dim] <= size);
  view.offset = start * view.strides[dim];
}

void diagonal(ShapeCall& call, View& view) {
  const Size shift = call.size(1);
  size_t row = call.dim(2, view.rank());
  size_t column = call.dim(3, view.rank());
  const bool is_below = call.decide(shift < 0);
  if (is_below) std::swap(row, column);
  const Size distance = is_below ? -shift : shift;
  const Size rows = size_at(view.sizes, row);
  const Size columns = view.sizes[column] - distance;
  Size length = call.decide(rows <= columns) ? rows : columns;
  if (call.decide(length <= 0)) {
    length = 0;
  } else {
    view.offset = distance * view.strides[column];
  }
  view.insert(view.rank(), length, view.strides[row] + view.strides[column]);
  view.remove(std::max(row, column));
  view.remove(std::min(row, column));
}

void unfold(ShapeCall& call, View& view) {
  const size_t dim = call.dim(1, view.rank());
  const Size size = size_at(view.sizes, dim);
  const Size stride = view.strides[dim];
  const Size window = call.size(2);
  const Size step = call.size(3);
  call.require(window <= size);
  call.require(step > 0);
  view.sizes[dim] = floor_div(size - window, step) + 1;
  view.strides[dim] = stride * step;
  view.insert(view.rank(), window, stride);
}

template <size_t kRank>
void at_least(ShapeCall&, View& view) {
  cover_only_if(view.rank() > 0);
  if (view.rank() == 1 && kRank >= 2) view.unsqueeze(0);
  if (view.rank() == 2 && kRank == 3) view.unsqueeze(2);
}

}  // namespace

RuleRows view_rules() {
  return {
      {"alias detach", view(unchanged)},
      {"swapaxes swapdims transpose.int", view(transpose)},
      {"adjoint mH mT matrix_H t", view(transpose_matrices)},
      {"numpy_T", view(reverse_dims)},
      {"permute", view(permute)},
      {"moveaxis.* movedim.*", view(move_dims)},
      {"unsqueeze", view(unsqueeze)},
      {"squeeze squeeze.dim squeeze.dims", view(squeeze)},
      {"atleast_1d", view(at_least<1>)},
      {"atleast_2d", view(at_least<2>)},
      {"atleast_3d", view(at_least<3>)},
      {"broadcast_to expand", view(expand)},
      {"expand_as", view(expand_as)},
      {"broadcast_tensors", broadcast_tensors},
      {"meshgrid meshgrid.indexing", meshgrid},
      {"select.int", view(select)},
      {"slice.Tensor", view(slice)},
      {"narrow", view(narrow)},
      {"diagonal linalg_diagonal", view(diagonal)},
      {"unfold", view(unfold)},
  };
}

}  // namespace framejit::ir::shapes
