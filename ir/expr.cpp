#include "ir/expr.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "ir/cuda_support.h"
#include "ir/layout.h"

namespace framejit::ir {
namespace {

// A reduction over this many elements is split in two if it has too few rows for the threads.
constexpr int64_t kLongReduction = 1 << 16;
constexpr int64_t kLongRow = 1 << 20;  // for rows whose number varies
constexpr int64_t kEnoughRows = 8;
constexpr int64_t kMostParts = 32;
constexpr int64_t kShortestPart = 64;

int64_t distinct_count(const View& view) {
  int64_t count = 1;
  for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
    if (view.strides[dim] != 0) count *= view.sizes[dim].hint();
  }
  return count;
}

// Dense strides in the order of `model`, so that loops over both run through memory together.
Shape strides_like(const Shape& sizes, const View& model) {
  std::vector<size_t> moving;
  moving.reserve(sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (model.strides[dim] != 0 && sizes[dim] != 1) moving.push_back(dim);
  }
  std::vector<size_t> sorted = moving;
  std::ranges::stable_sort(sorted, std::greater{},
                           [&](size_t dim) { return std::abs(model.strides[dim].hint()); });
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  Shape strides(sizes.size());
  Size stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= sizes[order[i]];
  }
  return strides;
}

// The strides that broadcast `source` to these sizes.
Shape expanded_strides(const Expr& source, const Shape& sizes) {
  require(sizes.size() >= source.rank());
  Shape strides(sizes.size());
  const size_t added = sizes.size() - source.rank();
  for (size_t dim = 0; dim < source.rank(); ++dim) {
    if (source.size(dim) == 1) continue;
    require(source.premises().rely_on_equal(source.size(dim), sizes[added + dim]));
    strides[added + dim] = source.stride(dim);
  }
  return strides;
}

Expr pointwise(Primitive primitive, DType dtype, std::initializer_list<Expr> operands) {
  require(!operands.begin()->builder().device().is_cuda() || computes_on_cuda(primitive, dtype));
  Shape sizes;
  for (const Expr& operand : operands) {
    if (operand.rank() > 0 && operand.sizes() != sizes)
      sizes = broadcast_sizes(sizes, operand.sizes());
  }
  PrimitiveNode node{.primitive = primitive, .dtype = dtype, .sizes = sizes};
  node.operands.reserve(operands.size());
  for (const Expr& operand : operands) {
    node.operands.push_back({.node = operand.view().node,
                             .strides = expanded_strides(operand, sizes),
                             .offset = operand.view().offset});
  }
  // Along a dimension where no operand moves, one element stands for all.
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (std::ranges::all_of(node.operands, [&](const View& v) { return v.strides[dim] == 0; })) {
      node.sizes[dim] = 1;
    }
  }
  for (View& view : node.operands) view.sizes = node.sizes;
  node.strides =
      strides_like(node.sizes, *std::ranges::max_element(node.operands, {}, distinct_count));
  return operands.begin()->builder().shared(std::move(node)).expand(sizes);
}

Primitive for_bool(Primitive primitive) {
  if (primitive == Primitive::kAdd || primitive == Primitive::kMax) return Primitive::kOr;
  if (primitive == Primitive::kMul || primitive == Primitive::kMin) return Primitive::kAnd;
  require(primitive == Primitive::kAnd || primitive == Primitive::kOr ||
          primitive == Primitive::kXor || primitive == Primitive::kNot ||
          info(primitive).gives_bool);
  return primitive;
}

Expr reduce_at_once(Primitive combine, const Expr& input, const DimSet& dims) {
  Shape sizes = input.sizes();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (dims[dim]) sizes[dim] = 1;
  }
  if (sizes == input.sizes()) {
    // A sum starts from zero, which turns -0.0 into 0.0.
    return combine == Primitive::kAdd ? input + 0 : input;
  }
  return input.builder().append({.kind = NodeKind::kReduce,
                                 .primitive = combine,
                                 .dtype = input.dtype(),
                                 .sizes = sizes,
                                 .strides = strides_like(sizes, input.view()),
                                 .operands = {input.view()}});
}

// The outermost reduced dimension, if the reduction should be cut into independent parts along it.
std::optional<size_t> dim_to_split(const Expr& input, const DimSet& dims) {
  Size rows = 1;
  Size row_elements = 1;
  std::optional<size_t> outermost;
  for (size_t dim = 0; dim < input.rank(); ++dim) {
    if (input.size(dim) == 1) continue;
    (!dims[dim] && input.stride(dim) != 1 ? rows : row_elements) *= input.size(dim);
    if (dims[dim] && (!outermost || input.stride(dim).hint() > input.stride(*outermost).hint())) {
      outermost = dim;
    }
  }
  Premises& premises = input.premises();
  if (!outermost || premises.prove(rows >= kEnoughRows)) return std::nullopt;
  const bool has_enough_threads =
      rows.is_constant()
          ? premises.decide(rows * row_elements < kLongReduction)
          : premises.rely_on(row_elements < kLongRow) || premises.decide(rows >= kEnoughRows);
  return has_enough_threads ? std::nullopt : outermost;
}

Expr reduce_in_parts(Primitive combine, const Expr& input, const DimSet& dims, size_t dim,
                     const Size& parts, const Size& part_size) {
  if (parts == 1) return reduce_at_once(combine, input, dims);
  Shape sizes = input.sizes();
  Shape strides = input.view().strides;
  DimSet within_part = dims;
  sizes[dim] = part_size;
  strides.insert(strides.begin(), strides[dim] * part_size);
  sizes.insert(sizes.begin(), parts);
  within_part.insert(within_part.begin(), false);
  const Expr partial = reduce_at_once(combine, input.restrided(sizes, strides), within_part);
  DimSet across_parts(sizes.size(), false);
  across_parts[0] = true;
  const Expr total = reduce_at_once(combine, partial, across_parts);
  return total.reshape(Shape(total.sizes().begin() + 1, total.sizes().end()));
}

// For a dimension whose size varies: equal parts, and then at least one position that is left over.
Expr reduce_in_uneven_parts(Primitive combine, const Expr& input, const DimSet& dims, size_t dim) {
  const Size& size = input.size(dim);
  if (input.premises().decide(size <= 2 * kMostParts)) {
    const bool is_alone = reduced_count(input.sizes(), dims) == size;
    return reduce_in_parts(combine, input, dims, dim, is_alone ? 1 : size, 1);
  }
  const Size part_size = floor_div(size - 1, kMostParts);
  const Size covered = kMostParts * part_size;
  const Expr leftover = reduce_at_once(combine, input.narrow(dim, covered, size - covered), dims);
  input.builder().node(leftover.view().node).is_leftover = true;
  return apply(combine,
               {reduce_in_parts(combine, input, dims, dim, kMostParts, part_size), leftover});
}

// Nodes that agree on these have the same elements.
auto meaning_of(const PrimitiveNode& node) {
  return std::tie(node.kind, node.primitive, node.dtype, node.bits, node.sizes, node.operands,
                  node.subscripts, node.device);
}

size_t hash_of(const PrimitiveNode& node) {
  constexpr size_t kMultiplier = 1'000'003;
  size_t hash = static_cast<size_t>(node.primitive) + static_cast<size_t>(node.bits);
  for (const View& operand : node.operands) {
    hash = (((hash * kMultiplier) + operand.node) * kMultiplier) + operand.offset.hint();
  }
  return hash;
}

// The same elements in the memory that `source` is a cast or copy of, if that still holds them.
std::optional<Expr> before_conversion(const Expr& source) {
  ExprBuilder& builder = source.builder();
  View view = source.view();
  int casts = 0;
  for (const PrimitiveNode* node = &builder.node(view.node); node->kind != NodeKind::kMemory;
       node = &builder.node(view.node)) {
    if (node->kind != NodeKind::kPointwise ||
        (node->primitive != Primitive::kCopy && node->primitive != Primitive::kCast) ||
        node->operands[0].strides != node->strides) {
      return std::nullopt;
    }
    casts += node->primitive == Primitive::kCast ? 1 : 0;
    view.node = node->operands[0].node;
    view.offset += node->operands[0].offset;
  }
  const PrimitiveNode& memory = builder.node(view.node);
  if (casts != 1 || memory.device != builder.device()) return std::nullopt;
  for (NodeId later = view.node + 1; later < builder.next_id(); ++later) {
    if (builder.node(later).storage == memory.storage) return std::nullopt;
  }
  return Expr(builder, std::move(view));
}

void add_indices(PrimitiveNode& node, std::span<const IndexedDim> indices, const Shape& sizes) {
  for (const IndexedDim& dim : indices) {
    node.operands.push_back(copy_of(dim.index.to(DType::kInt64)).expand(sizes).view());
    node.subscripts.push_back(dim.subscript);
  }
}

}  // namespace

DType widened(DType dtype) { return is_half(dtype) ? DType::kFloat32 : dtype; }

bool suits_routines(const Expr& operand) {
  return operand.dtype() == DType::kFloat32 && !operand.builder().device().is_cuda();
}

Shape broadcast_sizes(const Shape& first, const Shape& second) {
  if (first.size() < second.size()) return broadcast_sizes(second, first);
  Shape sizes = first;
  for (size_t dim = 0; dim < second.size(); ++dim) {
    Size& size = sizes[dim + first.size() - second.size()];
    require(size.hint() == second[dim].hint() || size == 1 || second[dim] == 1);
    if (size == 1) size = second[dim];
  }
  return sizes;
}

Premises& Expr::premises() const { return builder_->premises(); }
DType Expr::dtype() const { return builder_->node(view_.node).dtype; }

bool Expr::has_strides(const Shape& strides) const {
  for (size_t dim = 0; dim < rank(); ++dim) {
    if (size(dim) != 1 && stride(dim) != strides[dim]) return false;
  }
  return true;
}

Expr Expr::to(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  const PrimitiveNode& source = builder_->node(view_.node);
  if (source.kind == NodeKind::kConstant && dtype == DType::kFloat32) {
    const float value = is_floating(source.dtype)
                            ? static_cast<float>(std::bit_cast<double>(source.bits))
                            : static_cast<float>(source.bits);
    return builder_->real(value, dtype).expand(sizes());
  }
  return pointwise(Primitive::kCast, dtype, {*this});
}

Expr Expr::widened() const { return to(ir::widened(dtype())); }
Expr Expr::constant(double value) const { return builder_->real(value, dtype()); }
Expr Expr::number(const Size& value) const { return builder_->number(value, dtype()); }

Expr Expr::restrided(Shape sizes, Shape strides, const Size& extra_offset) const {
  return {*builder_,
          {view_.node, std::move(sizes), std::move(strides), view_.offset + extra_offset}};
}

Expr Expr::expand(const Shape& sizes) const {
  return restrided(sizes, expanded_strides(*this, sizes));
}

Expr Expr::unsqueeze(size_t dim) const {
  Expr result = *this;
  const auto position = static_cast<ptrdiff_t>(dim);
  result.view_.sizes.insert(result.view_.sizes.begin() + position, 1);
  result.view_.strides.insert(result.view_.strides.begin() + position, 0);
  return result;
}

Expr Expr::narrow(size_t dim, const Size& start, const Size& length) const {
  Expr result = *this;
  result.view_.sizes[dim] = length;
  result.view_.offset += start * stride(dim);
  return result;
}

Expr Expr::transpose(size_t first, size_t second) const {
  Expr result = *this;
  std::swap(result.view_.sizes[first], result.view_.sizes[second]);
  std::swap(result.view_.strides[first], result.view_.strides[second]);
  return result;
}

Expr Expr::flip(size_t dim) const {
  Expr result = *this;
  result.view_.offset += (size(dim) - 1) * stride(dim);
  result.view_.strides[dim] = -stride(dim);
  return result;
}

Expr Expr::reshape(const Shape& sizes) const {
  require(premises().rely_on_equal(element_count(sizes), element_count(view_.sizes)));
  // If only dimensions of size 1 come and go, the others keep their strides.
  Shape strides(sizes.size(), 0);
  size_t from = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 1) continue;
    while (size(from) == 1) ++from;
    if (size(from) != sizes[dim]) {
      return laid_out(*this, contiguous_strides(view_.sizes))
          .restrided(sizes, contiguous_strides(sizes));
    }
    strides[dim] = stride(from++);
  }
  return restrided(sizes, std::move(strides));
}

Expr Expr::along(size_t dim, size_t rank) const {
  Shape sizes(rank, 1);
  sizes[dim] = element_count(view_.sizes);
  return reshape(sizes);
}

Expr ExprBuilder::whole(NodeId id) { return {*this, {id, node(id).sizes, node(id).strides}}; }

Expr ExprBuilder::routine_result(const Shape& sizes, const Shape& strides) {
  return append({.kind = NodeKind::kRoutineResult, .sizes = sizes, .strides = strides});
}

void ExprBuilder::run(const Routine& routine, std::span<const Expr> operands) {
  PrimitiveNode node{.kind = NodeKind::kRoutine, .routine = routine};
  for (const Expr& operand : operands) {
    require(suits_routines(operand));
    node.operands.push_back(operand.view());
  }
  append(std::move(node));
}

Expr ExprBuilder::append(PrimitiveNode node) {
  node.origin = origin_;
  node.device = device_;
  graph_->nodes.push_back(std::move(node));
  return whole(next_id() - 1);
}

Expr ExprBuilder::shared(PrimitiveNode node) {
  node.device = device_;
  const size_t hash = hash_of(node);
  for (auto [entry, end] = shared_.equal_range(hash); entry != end; ++entry) {
    if (meaning_of(node) == meaning_of(graph_->nodes[entry->second])) return whole(entry->second);
  }
  shared_.emplace(hash, next_id());
  return append(std::move(node));
}

Expr ExprBuilder::real(double value, DType dtype) {
  if (!is_floating(dtype)) return integer(static_cast<int64_t>(value), dtype);
  if (is_half(dtype)) return real(value, DType::kFloat32).to(dtype);
  if (dtype == DType::kFloat32) value = static_cast<float>(value);
  return shared(
      {.kind = NodeKind::kConstant, .dtype = dtype, .bits = std::bit_cast<int64_t>(value)});
}

Expr ExprBuilder::integer(int64_t value, DType dtype) {
  if (is_floating(dtype)) return integer(value, DType::kInt64).to(dtype);
  if (dtype == DType::kBool) value = value != 0 ? 1 : 0;
  return shared({.kind = NodeKind::kConstant, .dtype = dtype, .bits = value});
}

Expr ExprBuilder::number(const Size& value, DType dtype) {
  if (value.is_constant()) return real(static_cast<double>(value.hint()), dtype);
  return iota({}, {}).restrided({}, {}, value).to(dtype);
}

Expr ExprBuilder::iota(const Shape& sizes, const Shape& steps) {
  return shared({.kind = NodeKind::kIota, .dtype = DType::kInt64}).restrided(sizes, steps);
}

Expr apply(Primitive primitive, std::initializer_list<Expr> operands) {
  const DType dtype = operands.begin()->dtype();
  require(!is_half(dtype));
  for (const Expr& operand : operands) require(operand.dtype() == dtype);
  if (dtype == DType::kBool) primitive = for_bool(primitive);
  return pointwise(primitive, info(primitive).gives_bool ? DType::kBool : dtype, operands);
}

Expr apply(Primitive primitive, ExprOrNumber left, ExprOrNumber right) {
  return apply(primitive, {left.beside(right), right.beside(left)});
}

Expr copy_of(const Expr& source) { return pointwise(Primitive::kCopy, source.dtype(), {source}); }

Expr laid_out(const Expr& source, const Shape& strides) {
  return source.builder().append({.dtype = source.dtype(),
                                  .sizes = source.sizes(),
                                  .strides = strides,
                                  .operands = {source.view()}});
}

Expr where(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  require(condition.dtype() == DType::kBool && if_true.dtype() == if_false.dtype());
  return pointwise(Primitive::kSelect, if_true.dtype(), {condition, if_true, if_false});
}

Expr reduce(Primitive combine, const Expr& input, const DimSet& dims) {
  require(!is_half(input.dtype()));
  if (input.dtype() == DType::kBool) combine = for_bool(combine);
  // A GPU needs many more parts, and its back end makes them.
  if (input.builder().device().is_cuda()) return reduce_at_once(combine, input, dims);
  const std::optional<size_t> dim = dim_to_split(input, dims);
  if (!dim) return reduce_at_once(combine, input, dims);
  if (!input.size(*dim).is_constant()) return reduce_in_uneven_parts(combine, input, dims, *dim);
  const Size length = reduced_count(input.sizes(), dims);
  const int64_t size = input.size(*dim).hint();
  int64_t parts = length.is_constant()
                      ? std::clamp<int64_t>(length.hint() / kShortestPart, 1, kMostParts)
                      : kMostParts;
  while (size % parts != 0) --parts;
  return reduce_in_parts(combine, input, dims, *dim, parts, size / parts);
}

Expr concat(std::span<const Expr> pieces, size_t dim) {
  if (pieces.size() == 1) return pieces[0];
  PrimitiveNode node{.kind = NodeKind::kConcat,
                     .dtype = pieces[0].dtype(),
                     .sizes = pieces[0].sizes(),
                     .dim = dim};
  node.sizes[dim] = 0;
  for (const Expr& piece : pieces) {
    require(piece.dtype() == node.dtype && piece.rank() == node.sizes.size());
    node.sizes[dim] += piece.size(dim);
    node.operands.push_back(piece.view());
  }
  node.strides =
      strides_like(node.sizes, *std::ranges::max_element(node.operands, {}, distinct_count));
  return pieces[0].builder().append(std::move(node));
}

Expr gather(const Expr& source, std::span<const IndexedDim> indices) {
  // A gather's source must be in memory, so it is cheaper to convert only what is picked.
  if (const std::optional<Expr> original = before_conversion(source)) {
    return gather(*original, indices).to(source.dtype());
  }
  PrimitiveNode node{.kind = NodeKind::kGather,
                     .dtype = source.dtype(),
                     .sizes = source.sizes(),
                     .strides = contiguous_strides(source.sizes()),
                     .operands = {source.view()}};
  add_indices(node, indices, source.sizes());
  return source.builder().shared(std::move(node));
}

Expr scatter(Primitive combine, const Expr& destination, std::span<const IndexedDim> indices,
             const Expr& values) {
  require(values.dtype() == destination.dtype());
  require(combine == Primitive::kCopy || !is_half(values.dtype()));
  if (values.dtype() == DType::kBool && combine != Primitive::kCopy) combine = for_bool(combine);
  // Copies can be kept apart, should the values or indices read what they replace.
  const Expr source = copy_of(values).expand(destination.sizes());
  const PrimitiveNode base = destination.builder().node(destination.view().node);
  PrimitiveNode node{.kind = NodeKind::kScatter,
                     .primitive = combine,
                     .dtype = base.dtype,
                     .sizes = base.sizes,
                     .strides = base.strides,
                     .operands = {destination.view(), source.view()},
                     .storage = base.storage};
  add_indices(node, indices, destination.sizes());
  return destination.builder().append(std::move(node));
}

}  // namespace framejit::ir
