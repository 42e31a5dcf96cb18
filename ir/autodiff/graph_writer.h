#pragma once

#include <deque>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/expr.h"
#include "ir/graph.h"

// The language that derivatives are written in: ATen calls whose result types are worked out here.
// The strides that it gives a new tensor are a wish, which kernels grant and calls mostly do.
namespace framejit::ir::autodiff {

class GraphWriter;

// A value of the graph that is being written. All but `id` need it to be a tensor.
class Value {
 public:
  Value(GraphWriter& writer, GraphValue id) : writer_(&writer), id_(id) {}

  [[nodiscard]] GraphWriter& writer() const { return *writer_; }
  [[nodiscard]] GraphValue id() const { return id_; }
  [[nodiscard]] const TensorType& type() const;
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] const Shape& sizes() const { return type().sizes; }
  [[nodiscard]] const Size& size(size_t dim) const { return sizes()[dim]; }
  [[nodiscard]] size_t rank() const { return sizes().size(); }

  // Types of new tensors with this one's dtype and device.
  [[nodiscard]] TensorType contiguous_type(const Shape& sizes) const;
  [[nodiscard]] TensorType type_in_same_order(const Shape& sizes) const;  // of dimensions in memory
  [[nodiscard]] TensorType dense_type() const { return type_in_same_order(sizes()); }

  [[nodiscard]] bool can_view_as(const Shape& sizes) const;
  [[nodiscard]] Value reshape(const Shape& sizes) const;
  [[nodiscard]] Value permute(const std::vector<size_t>& order) const;
  [[nodiscard]] Value transpose(size_t first, size_t second) const;
  [[nodiscard]] Value transposed_matrices() const { return transpose(rank() - 2, rank() - 1); }
  [[nodiscard]] Value unsqueeze(size_t dim) const;
  [[nodiscard]] Value expand(const Shape& sizes) const;
  [[nodiscard]] Value narrow(size_t dim, const Size& start, const Size& length) const;

  [[nodiscard]] Value contiguous_copy() const;
  [[nodiscard]] Value to(DType dtype) const;
  [[nodiscard]] Value sum(const DimSet& dims) const;     // keeps them, with size 1
  [[nodiscard]] Value sum_to(const Shape& sizes) const;  // undoes broadcasting
  [[nodiscard]] Value divided_by_count(const Size& count) const;
  [[nodiscard]] Value new_full(const Shape& sizes, double value) const;
  [[nodiscard]] Value new_range(const Size& count) const;  // 0, 1, 2 and so on

 private:
  GraphWriter* writer_;
  GraphValue id_;
};

// An argument of a call that is being written. Its operands' positions are graph values.
struct Actual {
  // NOLINTBEGIN(*-explicit-*)
  Actual(std::nullopt_t /*none*/) {}
  Actual(bool flag) : argument{flag} {}
  template <std::integral Integer>
  Actual(Integer integer) : argument{static_cast<int64_t>(integer)} {}
  Actual(double real) : argument{real} {}
  Actual(DType dtype) : argument{static_cast<int64_t>(dtype)} {}
  Actual(const Size& size);
  Actual(const Value& value) : argument{Operand{value.id()}}, writer(&value.writer()) {}
  template <typename Item>
  Actual(const std::vector<Item>& items) : argument{Argument::List{}} {
    for (const auto& each : items) {
      const Actual item(each);
      std::get<Argument::List>(argument.value).push_back(item.argument);
      if (item.writer != nullptr) writer = item.writer;
    }
  }
  // NOLINTEND(*-explicit-*)
  Actual(Argument argument, GraphWriter& writer) : argument(std::move(argument)), writer(&writer) {}

  Argument argument;
  GraphWriter* writer = nullptr;
};
using Actuals = std::initializer_list<Actual>;

class GraphWriter {
 public:
  // The calls that it makes up will run under this grad mode.
  GraphWriter(std::vector<Graph::Input> inputs, bool grad_enabled);
  GraphWriter(const GraphWriter&) = delete;
  GraphWriter& operator=(const GraphWriter&) = delete;
  ~GraphWriter() = default;

  [[nodiscard]] Graph& graph() { return graph_; }
  [[nodiscard]] const TensorType* type_of(GraphValue value) const;  // null if it is no tensor

  // Where the calls that it makes up from now on stem from.
  void set_source(NodeSource source) { source_ = source; }

  // Both give the results. A name has no "aten::", and only the first result is differentiable.
  std::vector<Value> append(Graph::Node node);
  std::vector<Value> call(std::string_view name, Actuals arguments, std::vector<Result> results);

  // Says that the last call writes this argument of its, unless that is None.
  void note_write(const Actual& argument);
  Call& last_call() { return graph_.nodes.back().call; }

 private:
  Graph graph_;
  std::deque<std::optional<TensorType>> types_;
  bool grad_enabled_;
  NodeSource source_ = kNoSource;
};

std::vector<Value> call(std::string_view name, Actuals arguments, std::vector<Result> results);
Value call(std::string_view name, Actuals arguments, TensorType result);
// Its tensors broadcast. The result has the dtype of the first floating one, if there is any.
Value pointwise(std::string_view name, Actuals arguments);
Value compare(std::string_view name, const Value& left, const Actual& right);
Value zero_unless(const Value& condition, const Value& x);
Value zero_if(const Value& condition, const Value& x);
// Of tensors with at least two dimensions.
Value matmul(const Value& left, const Value& right);

inline Value operator+(const Value& a, const Actual& b) {
  return pointwise("add.Tensor", {a, b, 1});
}
inline Value operator-(const Value& a, const Actual& b) {
  return pointwise("sub.Tensor", {a, b, 1});
}
inline Value operator*(const Value& a, const Actual& b) { return pointwise("mul.Tensor", {a, b}); }
inline Value operator/(const Value& a, const Actual& b) { return pointwise("div.Tensor", {a, b}); }
inline Value operator-(const Value& a) { return pointwise("neg", {a}); }

}  // namespace framejit::ir::autodiff
