#include "ir/autodiff/graph_writer.h"

#include <algorithm>
#include <numeric>

#include "ir/autodiff/arguments.h"
#include "ir/layout.h"

namespace framejit::ir::autodiff {
namespace {

std::vector<size_t> all_dims(size_t rank) {
  std::vector<size_t> dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

bool repeats_elements(const TensorType& type) {
  for (size_t dim = 0; dim < type.sizes.size(); ++dim) {
    if (type.sizes[dim] != 1 && type.strides[dim] == 0) return true;
  }
  return false;
}

// Nothing, unless the forms of the sizes alone show that such a view exists.
std::optional<Shape> view_strides(const TensorType& type, const Shape& sizes) {
  Shape strides(sizes.size(), 1);
  size_t unplaced = sizes.size();
  for (size_t dim = type.sizes.size(); dim-- > 0;) {
    if (type.sizes[dim] == 1) continue;
    const Size step = type.strides[dim];
    Size run = type.sizes[dim];
    while (dim > 0 && (type.sizes[dim - 1] == 1 || type.strides[dim - 1] == run * step)) {
      run *= type.sizes[--dim];
    }
    Size placed = 1;
    for (; unplaced > 0 && (placed != run || sizes[unplaced - 1] == 1); --unplaced) {
      strides[unplaced - 1] = placed * step;
      placed *= sizes[unplaced - 1];
    }
    if (placed != run) return std::nullopt;
  }
  return strides;
}

Value view(std::string_view name, Actuals arguments, const Value& base, Shape sizes, Shape strides,
           const Size& offset = 0) {
  TensorType type{base.dtype(), base.type().device, std::move(sizes), std::move(strides)};
  return call(name, arguments, std::vector{Result{std::move(type), Alias{0, offset}}}).front();
}

GraphWriter& writer_of(Actuals arguments) {
  return *std::ranges::find_if(arguments, &Actual::writer)->writer;
}

TensorType pointwise_type(Actuals arguments) {
  GraphWriter& writer = writer_of(arguments);
  std::vector<Value> tensors;
  Shape sizes;
  for (const Actual& actual : arguments) {
    for_each_operand(actual.argument, [&](const Operand& operand) {
      if (writer.type_of(operand.position) == nullptr) return;
      sizes = broadcast_sizes(sizes, tensors.emplace_back(writer, operand.position).sizes());
    });
  }
  const auto model = std::ranges::find_if(tensors, [&](const Value& tensor) {
    return tensor.sizes() == sizes && !repeats_elements(tensor.type());
  });
  const auto floating = std::ranges::find_if(tensors, is_floating, &Value::dtype);
  TensorType type =
      model != tensors.end() ? model->dense_type() : tensors[0].contiguous_type(sizes);
  type.dtype = (floating != tensors.end() ? *floating : tensors[0]).dtype();
  return type;
}

Value new_tensor(const Value& model, const Shape& sizes, const Actual& value, DType dtype) {
  TensorType type = model.contiguous_type(sizes);
  type.dtype = dtype;
  return call("new_full", {model, sizes, value, dtype, kNone, kNone, kNone}, type);
}

}  // namespace

const TensorType& Value::type() const {
  const TensorType* type = writer_->type_of(id_);
  require(type != nullptr);
  return *type;
}

TensorType Value::contiguous_type(const Shape& sizes) const {
  return {dtype(), type().device, sizes, contiguous_strides(sizes)};
}

TensorType Value::type_in_same_order(const Shape& sizes) const {
  TensorType result = contiguous_type(sizes);
  if (repeats_elements(type())) return result;
  std::vector<size_t> order = all_dims(rank());
  std::ranges::stable_sort(order, std::greater{},
                           [&](size_t dim) { return type().strides[dim].hint(); });
  Size stride = 1;
  for (size_t place = rank(); place-- > 0;) {
    result.strides[order[place]] = stride;
    stride *= sizes[order[place]];
  }
  return result;
}

bool Value::can_view_as(const Shape& sizes) const {
  return view_strides(type(), sizes).has_value();
}

Value Value::reshape(const Shape& new_sizes) const {
  if (new_sizes == sizes()) return *this;
  if (std::optional<Shape> strides = view_strides(type(), new_sizes)) {
    return view("reshape", {*this, new_sizes}, *this, new_sizes, std::move(*strides));
  }
  const Value copy = contiguous_copy();
  return view("reshape", {copy, new_sizes}, copy, new_sizes, contiguous_strides(new_sizes));
}

Value Value::permute(const std::vector<size_t>& order) const {
  Shape new_sizes;
  Shape strides;
  for (const size_t dim : order) {
    new_sizes.push_back(size(dim));
    strides.push_back(type().strides[dim]);
  }
  return view("permute", {*this, order}, *this, new_sizes, strides);
}

Value Value::transpose(size_t first, size_t second) const {
  std::vector<size_t> order = all_dims(rank());
  std::swap(order[first], order[second]);
  return permute(order);
}

Value Value::unsqueeze(size_t dim) const {
  Shape new_sizes = sizes();
  new_sizes.insert(new_sizes.begin() + static_cast<ptrdiff_t>(dim), 1);
  return reshape(new_sizes);
}

Value Value::expand(const Shape& new_sizes) const {
  if (new_sizes == sizes()) return *this;
  require(new_sizes.size() >= rank());
  Shape strides(new_sizes.size() - rank(), 0);
  for (size_t dim = 0; dim < rank(); ++dim) {
    strides.push_back(size(dim) == 1 ? 0 : type().strides[dim]);
  }
  return view("expand", {*this, new_sizes, false}, *this, new_sizes, strides);
}

Value Value::narrow(size_t dim, const Size& start, const Size& length) const {
  Shape new_sizes = sizes();
  new_sizes[dim] = length;
  return view("slice.Tensor", {*this, dim, start, start + length, 1}, *this, new_sizes,
              type().strides, start * type().strides[dim]);
}

Value Value::contiguous_copy() const {
  return call("clone", {*this, static_cast<int64_t>(MemoryFormat::kContiguous)},
              contiguous_type(sizes()));
}

Value Value::to(DType new_dtype) const {
  if (new_dtype == dtype()) return *this;
  TensorType result = dense_type();
  result.dtype = new_dtype;
  return call("_to_copy", {*this, new_dtype, kNone, kNone, kNone, false, kNone}, result);
}

Value Value::sum(const DimSet& dims) const {
  Shape kept = sizes();
  std::vector<size_t> summed;
  for (size_t dim = 0; dim < rank(); ++dim) {
    if (!dims[dim] || kept[dim] == 1) continue;
    summed.push_back(dim);
    kept[dim] = 1;
  }
  if (summed.empty()) return *this;
  return call("sum.dim_IntList", {*this, summed, true, kNone}, contiguous_type(kept));
}

Value Value::sum_to(const Shape& new_sizes) const {
  require(rank() >= new_sizes.size());
  DimSet dims(rank() - new_sizes.size(), true);
  for (const Size& size : new_sizes) dims.push_back(size == 1);
  return sum(dims).reshape(new_sizes);
}

Value Value::divided_by_count(const Size& count) const {
  if (count.is_constant()) return *this / count;
  // A size cannot stand for a tensor, and a half type may not hold it.
  const DType wide = widened(dtype());
  return (to(wide) / new_tensor(*this, {}, count, DType::kFloat64).to(wide)).to(dtype());
}

Value Value::new_full(const Shape& sizes, double value) const {
  return new_tensor(*this, sizes, value, dtype());
}

Value Value::new_range(const Size& count) const {
  return call("arange", {count, dtype(), kNone, Actual({type().device}, *writer_), kNone},
              contiguous_type({count}));
}

Actual::Actual(const Size& size) {
  argument = size.is_constant() ? Argument{size.hint()} : Argument{size};
}

GraphWriter::GraphWriter(std::vector<Graph::Input> inputs, bool grad_enabled)
    : graph_{std::move(inputs)}, grad_enabled_(grad_enabled) {
  for (const Graph::Input& input : graph_.inputs) {
    const auto* type = std::get_if<TensorType>(&input);
    types_.push_back(type != nullptr ? std::optional(*type) : std::nullopt);
  }
}

const TensorType* GraphWriter::type_of(GraphValue value) const {
  const std::optional<TensorType>& type = types_[value];
  return type ? &*type : nullptr;
}

std::vector<Value> GraphWriter::append(Graph::Node node) {
  std::vector<Value> results;
  for (const Result& result : node.call.results) {
    results.emplace_back(*this, types_.size());
    types_.push_back(result.type);
  }
  if (node.source == kNoSource) node.source = source_;
  graph_.nodes.push_back(std::move(node));
  return results;
}

std::vector<Value> GraphWriter::call(std::string_view name, Actuals arguments,
                                     std::vector<Result> results) {
  Graph::Node node{{.name = "aten::" + std::string(name),
                    .results = std::move(results),
                    .grad_enabled = grad_enabled_}};
  bool builds_graph = false;
  for (const Actual& actual : arguments) {
    for_each_operand(node.call.arguments.emplace_back(actual.argument), [&](Operand& operand) {
      const GraphValue value = operand.position;
      operand.position = std::ranges::find(node.operands, value) - node.operands.begin();
      if (operand.position == node.operands.size()) node.operands.push_back(value);
      builds_graph |= grad_enabled_ && type_of(value) != nullptr && type_of(value)->requires_grad;
    });
  }
  // No guard holds the TF32 setting until the backward pass, so cuBLAS gets every product.
  node.call.may_use_tf32 = (name == "mm" || name == "matmul" || name == "linear") &&
                           type_of(node.operands.front())->device.is_cuda();
  builds_graph &= !name.starts_with("new_");
  for (Result& result : node.call.results) {
    if (!result.type) continue;
    result.type->requires_grad =
        builds_graph && is_floating(result.type->dtype) && &result == node.call.results.data();
  }
  return append(std::move(node));
}

void GraphWriter::note_write(const Actual& argument) {
  Graph::Node& node = graph_.nodes.back();
  for_each_operand(argument.argument, [&](const Operand& operand) {
    node.call.writes.push_back(std::ranges::find(node.operands, operand.position) -
                               node.operands.begin());
  });
}

std::vector<Value> call(std::string_view name, Actuals arguments, std::vector<Result> results) {
  return writer_of(arguments).call(name, arguments, std::move(results));
}

Value call(std::string_view name, Actuals arguments, TensorType result) {
  return call(name, arguments, std::vector{Result{std::move(result)}}).front();
}

Value pointwise(std::string_view name, Actuals arguments) {
  return call(name, arguments, pointwise_type(arguments));
}

Value compare(std::string_view name, const Value& left, const Actual& right) {
  TensorType type = pointwise_type({left, right});
  type.dtype = DType::kBool;
  return call(std::string(name) + ".Tensor", {left, right}, type);
}

Value zero_unless(const Value& condition, const Value& x) {
  return pointwise("where.ScalarOther", {condition, x, 0});
}

Value zero_if(const Value& condition, const Value& x) {
  return pointwise("where.ScalarSelf", {condition, 0, x});
}

Value matmul(const Value& left, const Value& right) {
  Shape sizes = broadcast_sizes({left.sizes().begin(), left.sizes().end() - 2},
                                {right.sizes().begin(), right.sizes().end() - 2});
  sizes.insert(sizes.end(), {left.size(left.rank() - 2), right.sizes().back()});
  return call(sizes.size() == 2 ? "mm" : "matmul", {left, right}, left.contiguous_type(sizes));
}

}  // namespace framejit::ir::autodiff
