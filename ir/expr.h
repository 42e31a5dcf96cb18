#pragma once

#include <initializer_list>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/call_arguments.h"
#include "ir/premises.h"
#include "ir/primitive_graph.h"

// The language that decomposition rules are written in.
namespace framejit::ir {

class ExprBuilder;

// A tensor under construction. Views of it cost nothing.
class Expr {
 public:
  Expr(ExprBuilder& builder, View view) : builder_(&builder), view_(std::move(view)) {}

  [[nodiscard]] ExprBuilder& builder() const { return *builder_; }
  [[nodiscard]] Premises& premises() const;
  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const Shape& sizes() const { return view_.sizes; }
  [[nodiscard]] const Size& size(size_t dim) const { return view_.sizes[dim]; }
  [[nodiscard]] const Size& stride(size_t dim) const { return view_.strides[dim]; }
  [[nodiscard]] size_t rank() const { return view_.sizes.size(); }

  [[nodiscard]] bool has_strides(const Shape& strides) const;  // wherever its size is not 1

  [[nodiscard]] Expr to(DType dtype) const;
  [[nodiscard]] Expr widened() const;                  // half types to float32
  [[nodiscard]] Expr constant(double value) const;     // of this dtype
  [[nodiscard]] Expr number(const Size& value) const;  // of this dtype

  [[nodiscard]] Expr restrided(Shape sizes, Shape strides, const Size& extra_offset = 0) const;
  [[nodiscard]] Expr expand(const Shape& sizes) const;
  [[nodiscard]] Expr unsqueeze(size_t dim) const;
  [[nodiscard]] Expr narrow(size_t dim, const Size& start, const Size& length) const;
  [[nodiscard]] Expr transpose(size_t first, size_t second) const;
  [[nodiscard]] Expr flip(size_t dim) const;
  [[nodiscard]] Expr reshape(const Shape& sizes) const;
  // A vector as dimension `dim` of `rank`, to broadcast along the others.
  [[nodiscard]] Expr along(size_t dim, size_t rank) const;

 private:
  ExprBuilder* builder_;
  View view_;
};

// Appends nodes to a graph, sharing equal ones.
class ExprBuilder {
 public:
  ExprBuilder(PrimitiveGraph& graph, Premises& premises) : graph_(&graph), premises_(&premises) {}

  [[nodiscard]] Premises& premises() const { return *premises_; }

  void set_origin(uint32_t graph_node) { origin_ = graph_node; }
  void set_device(Device device) { device_ = device; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] PrimitiveNode& node(NodeId id) const { return graph_->nodes[id]; }
  [[nodiscard]] NodeId next_id() const { return static_cast<NodeId>(graph_->nodes.size()); }

  Expr append(PrimitiveNode node);
  Expr shared(PrimitiveNode node);
  Expr whole(NodeId id);

  Expr real(double value, DType dtype);
  Expr integer(int64_t value, DType dtype);
  Expr number(const Size& value, DType dtype);
  // The sum of each coordinate times its step, as int64.
  Expr iota(const Shape& sizes, const Shape& steps);
  Expr arange(const Size& count) { return iota({count}, {1}); }

  // Dense float32 memory, for the next routine to fill.
  Expr routine_result(const Shape& sizes, const Shape& strides);
  void run(const Routine& routine, std::span<const Expr> operands);

 private:
  PrimitiveGraph* graph_;
  Premises* premises_;
  std::unordered_multimap<size_t, NodeId> shared_;  // by hash
  uint32_t origin_ = 0;
  Device device_;
};

DType widened(DType dtype);
bool suits_routines(const Expr& operand);
// Sizes that must be equal are checked when something is expanded to the result.
Shape broadcast_sizes(const Shape& first, const Shape& second);

// Operands broadcast, and must have one dtype.
Expr apply(Primitive primitive, std::initializer_list<Expr> operands);
// The same elements as another node, so that nothing built on it is shared with `source`'s uses.
Expr copy_of(const Expr& source);
// The same, with these strides if it comes to be in memory.
Expr laid_out(const Expr& source, const Shape& strides);
Expr where(const Expr& condition, const Expr& if_true, const Expr& if_false);
// Keeps the reduced dimensions, with size 1. Combines by kAdd, kMul, kMax or kMin.
Expr reduce(Primitive combine, const Expr& input, const DimSet& dims);
Expr concat(std::span<const Expr> pieces, size_t dim);

struct IndexedDim {
  Expr index;
  Subscript subscript;
};
// `source` and `destination` have the sizes of the result or the values, and do not move along the
// indexed dimensions: the indices do that.
Expr gather(const Expr& source, std::span<const IndexedDim> indices);
Expr scatter(Primitive combine, const Expr& destination, std::span<const IndexedDim> indices,
             const Expr& values);

// An operand that may be a plain number, which takes the other operand's dtype.
class ExprOrNumber {
 public:
  ExprOrNumber(const Expr& expr) : expr_(&expr) {}  // NOLINT(*-explicit-*)
  ExprOrNumber(double number) : number_(number) {}  // NOLINT(*-explicit-*)

  [[nodiscard]] Expr beside(const ExprOrNumber& other) const {
    return expr_ != nullptr ? *expr_ : other.expr_->constant(number_);
  }

 private:
  const Expr* expr_ = nullptr;
  double number_ = 0;
};

Expr apply(Primitive primitive, ExprOrNumber left, ExprOrNumber right);
inline Expr operator+(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kAdd, a, b); }
inline Expr operator-(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kSub, a, b); }
inline Expr operator*(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kMul, a, b); }
inline Expr operator/(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kDiv, a, b); }
inline Expr operator&(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kAnd, a, b); }
inline Expr operator|(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kOr, a, b); }
inline Expr operator^(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kXor, a, b); }
inline Expr operator<(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kLess, a, b); }
inline Expr operator>(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kLess, b, a); }
inline Expr operator<=(ExprOrNumber a, ExprOrNumber b) {
  return apply(Primitive::kLessEqual, a, b);
}
inline Expr operator>=(ExprOrNumber a, ExprOrNumber b) {
  return apply(Primitive::kLessEqual, b, a);
}
inline Expr equal(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kEqual, a, b); }
inline Expr not_equal(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kNotEqual, a, b); }
inline Expr maximum(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kMax, a, b); }
inline Expr minimum(ExprOrNumber a, ExprOrNumber b) { return apply(Primitive::kMin, a, b); }
inline Expr operator-(const Expr& x) { return apply(Primitive::kNeg, {x}); }
inline Expr operator~(const Expr& x) { return apply(Primitive::kNot, {x}); }
inline Expr abs(const Expr& x) { return apply(Primitive::kAbs, {x}); }
inline Expr sqrt(const Expr& x) { return apply(Primitive::kSqrt, {x}); }
inline Expr exp(const Expr& x) { return apply(Primitive::kExp, {x}); }
inline Expr log(const Expr& x) { return apply(Primitive::kLog, {x}); }
inline Expr sigmoid(const Expr& x) { return 1 / (1 + exp(-x)); }
inline Expr is_nan(const Expr& x) { return not_equal(x, x); }
inline Expr mul_add(const Expr& a, const Expr& b, const Expr& c) {
  return apply(Primitive::kMulAdd, {a, b, c});
}
inline Expr sum(const Expr& x, const DimSet& dims) { return reduce(Primitive::kAdd, x, dims); }

}  // namespace framejit::ir
