#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ir/primitive.h"
#include "ir/routine.h"

namespace framejit::ir {

using NodeId = uint32_t;

// Some of a node's elements, addressed as if the node were in memory with its own strides.
struct View {
  NodeId node = 0;
  Shape sizes;
  Shape strides;  // may be zero or negative
  Size offset = 0;
  bool operator==(const View&) const = default;
  std::strong_ordering operator<=>(const View& other) const {
    if (node != other.node) return node <=> other.node;
    if (const auto order = compare_forms(sizes, other.sizes); order != 0) return order;
    if (const auto order = compare_forms(strides, other.strides); order != 0) return order;
    return compare_forms(offset, other.offset);
  }
};

// A dimension that is addressed by data. Negative indices count from the end, and an index that is
// still outside is clamped: finding it is the job of a check.
struct Subscript {
  Size size = 0;
  Size stride = 0;
  bool operator==(const Subscript&) const = default;
};

enum class NodeKind : uint8_t {
  kMemory,     // an input; or, with that call as its operand, what a call returned or wrote
  kUndefined,  // as from `empty`
  kConstant,   // at every address
  kIota,       // each element is its own address
  kPointwise,  // operands have the node's sizes
  kReduce,     // over the dimensions in which the node, but not its operand, has size 1
  kConcat,     // along `dim`
  kGather,     // operands: the source, then an index for each subscript
  kScatter,    // operands: the destination, the values, then an index for each subscript
  kCheck,      // the run fails if its operand is true anywhere
  kCall,       // through the dispatcher; operands are the contents that it may see
  kViewCall,   // needed only if someone wants the view as a tensor
  kVersionBump,
  kRoutineResult,  // filled by the next routine
  kRoutine,
};

struct PrimitiveNode {
  NodeKind kind = NodeKind::kPointwise;
  // The pointwise operation, or how a reduction or scatter combines (kCopy overwrites).
  Primitive primitive = Primitive::kCopy;
  DType dtype = DType::kFloat32;
  Shape sizes;
  Shape strides;
  std::vector<View> operands;
  std::vector<Subscript> subscripts;
  int64_t bits = 0;  // of a constant: an int64, or for floating dtypes a double
  size_t dim = 0;
  Routine routine;
  bool is_leftover = false;  // reduces the few elements that an even split of a reduction left
  // Set if the node is what this graph value's memory holds, until the next node that says so.
  std::optional<GraphValue> storage;
  uint32_t origin = 0;  // the graph node that it came from
  Device device;        // its operands are there too, or are single elements on the CPU
};

// Whether each of the view's elements is the node's element at the same coordinates.
inline bool reads_in_place(const View& view, const PrimitiveNode& node) {
  if (view.offset != 0 || view.sizes != node.sizes) return false;
  for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
    if (view.sizes[dim] != 1 && view.strides[dim] != node.strides[dim]) return false;
  }
  return true;
}

// A run-time number that kernels convert to a dtype. Eager may raise if it does not fit.
struct NumberRange {
  GraphValue input = 0;
  DType dtype = DType::kFloat32;
  auto operator<=>(const NumberRange&) const = default;
};

// A graph without mutation: a write makes a new version of its storage. Nodes are in program order.
// Holds only while no written input overlaps another input, and all numbers are in range.
struct PrimitiveGraph {
  std::vector<PrimitiveNode> nodes;
  std::vector<NodeId> final_contents;  // of outputs, and of written memory that others can see
  std::vector<NumberRange> number_ranges;
};

}  // namespace framejit::ir
