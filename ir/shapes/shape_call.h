#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "ir/call_arguments.h"
#include "ir/sizes/condition.h"

namespace framejit::ir::shapes {

// `require`, under a name that sets it apart from what eager requires.
inline void cover_only_if(bool is_covered) { require(is_covered); }

// The answers that a rule has relied on. They reach `Assumptions` only if the rule succeeds.
class Decisions {
 public:
  bool decide(const Condition& condition);
  int64_t specialize(const Size& size);
  // For what eager checks.
  void require(const Condition& condition) { cover_only_if(decide(condition)); }
  // These give the common size.
  Size require_equal(const Size& a, const Size& b);
  Shape require_equal(std::span<const Size> a, std::span<const Size> b);
  // Makes a number a tensor's size: constant if it is 0 or 1, and otherwise known to be more.
  Size settle(const Size& size);
  Shape settle(Shape sizes);

  [[nodiscard]] const std::vector<Condition>& facts() const { return facts_; }

 private:
  std::vector<Condition> facts_;
};

using Tensors = std::vector<const TensorType*>;

// One call as a rule sees it. Arguments are asked for by schema position. Whatever a rule does not
// ask for, be it an integer or a tensor's geometry, is pinned to its hint.
class ShapeCall : public Decisions {
 public:
  ShapeCall(const Call& call, std::span<const TensorType* const> operands)
      : call_(call), arguments_(call), operands_(operands) {}

  [[nodiscard]] size_t argument_count() const { return call_.arguments.size(); }
  [[nodiscard]] bool has(size_t position) const { return arguments_.has(position); }
  [[nodiscard]] bool is_list(size_t position) const { return arguments_.is_list(position); }
  [[nodiscard]] bool flag(size_t position) const { return arguments_.flag(position); }
  [[nodiscard]] double real(size_t position) const { return arguments_.real(position); }
  [[nodiscard]] std::vector<double> reals(size_t position) const {
    return arguments_.reals(position);
  }
  [[nodiscard]] std::string_view string(size_t position) const {
    return arguments_.string(position);
  }

  Size size(size_t position);
  Shape sizes(size_t position);  // a list, one integer, or None
  int64_t integer(size_t position) { return specialize(size(position)); }
  size_t dim(size_t position, size_t rank);
  std::vector<size_t> dims(size_t position, size_t rank);

  const TensorType& tensor(size_t position);  // a number has no dimensions
  const TensorType& pinned(size_t position);  // a tensor whose geometry may not vary
  Tensors tensors(size_t position);           // of a list; null for None
  Tensors all_tensors();                      // outside lists
  [[nodiscard]] std::span<const TensorType* const> operands() const { return operands_; }
  // For an argument on which neither the results' geometry nor eager's checks depend.
  void ignore(size_t position);

  [[nodiscard]] size_t result_count() const { return call_.results.size(); }
  // What eager gave for the result that is to be added next.
  [[nodiscard]] const Result& observed() const;
  [[nodiscard]] bool returns_operand() const;
  [[nodiscard]] const TensorType& returned_operand() const {
    return *operands_[observed().alias->operand];
  }
  [[nodiscard]] bool needs_results() const { return results_.size() < result_count(); }

  void add_new(Shape sizes, Shape strides);
  void add_view(const TensorType& base, Shape sizes, Shape strides, Size offset = 0);
  void add_same(const TensorType& operand);
  // Pins what was not asked for, and checks the results against eager's.
  std::vector<Result> finish();

 private:
  const TensorType& read_tensor(const Argument& argument);
  void pin_unread(const Argument& argument);
  void add(Shape sizes, Shape strides, std::optional<Alias> alias);
  [[nodiscard]] uint32_t position_of(const TensorType& operand) const;

  const Call& call_;
  CallArguments arguments_;
  std::span<const TensorType* const> operands_;
  std::unordered_set<const Argument*> read_;
  std::vector<Result> results_;
};

// As in torch, a tensor of rank 0 has a dimension 0.
inline size_t wrap_dim(int64_t dim, size_t rank) {
  return ir::wrap_dim(dim, std::max<size_t>(rank, 1));
}

}  // namespace framejit::ir::shapes
