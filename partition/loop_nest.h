#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "ir/premises.h"
#include "ir/primitive.h"
#include "ir/tensor_type.h"

namespace framejit::partition {

using ir::Size;
using BufferId = uint32_t;
using ValueId = uint32_t;  // a position in a nest's body

// An element's address: offset, plus each loop's counter times its stride, plus values of the body
// times theirs.
struct Index {
  Size offset = 0;
  ir::Shape strides;
  std::vector<std::pair<ValueId, Size>> indirect;
  bool operator==(const Index&) const = default;
  std::strong_ordering operator<=>(const Index& other) const;  // by form
};

struct Instruction {
  ir::Primitive primitive = ir::Primitive::kConstant;
  ir::DType dtype = ir::DType::kFloat32;
  std::array<ValueId, 3> operands{};  // as many as the primitive's arity
  int64_t bits = 0;                   // of a constant: an int64, or for floating dtypes a double
  BufferId buffer = 0;                // of a load
  Index index;                        // of a load or an index
  bool operator==(const Instruction&) const = default;

  [[nodiscard]] bool is_load() const { return primitive == ir::Primitive::kLoad; }
  [[nodiscard]] bool has_index() const { return is_load() || primitive == ir::Primitive::kIndex; }
};

enum class StoreKind : uint8_t {
  kAssign,
  kReduce,   // combines the values along the serial loops, and stores the total
  kScatter,  // combines each value with what the buffer holds, in loop order
  kCheck,    // stores nothing; the kernel fails if the value is ever true
};

struct Store {
  StoreKind kind = StoreKind::kAssign;
  ir::Primitive combine = ir::Primitive::kCopy;
  BufferId buffer = 0;
  Index index;
  ValueId value = 0;
  uint32_t tensor = 0;  // stores of one tensor's pieces never meet
};

struct Loop {
  Size size = 1;
  bool is_serial = false;  // its iterations may store to the same elements
  bool operator==(const Loop&) const = default;
};

// Perfectly nested loops, outermost first. Each iteration runs the body, then the stores. In a
// reduction the serial loops are adjacent, and at most one other loop is inside them.
struct LoopNest {
  std::vector<Loop> loops;
  std::vector<Instruction> body;
  std::vector<Store> stores;

  [[nodiscard]] Size iterations(size_t first_loop = 0) const;
  [[nodiscard]] int64_t cost() const;  // of one iteration
  [[nodiscard]] bool has(StoreKind kind) const;

  template <typename Visit>
  void for_each_index(Visit visit) {
    for (Instruction& instruction : body) {
      if (instruction.has_index()) visit(instruction.index);
    }
    for (Store& store : stores) visit(store.index);
  }
};

// Calls `visit` with the buffer and the index of each load and store.
template <typename Visit>
void for_each_access(LoopNest& nest, Visit visit) {
  for (Instruction& load : nest.body) {
    if (load.is_load()) visit(load.buffer, load.index);
  }
  for (Store& store : nest.stores) {
    if (store.kind != StoreKind::kCheck) visit(store.buffer, store.index);
  }
}

// Calls `visit` on each value that the instruction reads.
template <typename AnInstruction, typename Visit>
void for_each_operand(AnInstruction& instruction, Visit visit) {
  for (int i = 0; i < info(instruction.primitive).arity; ++i) visit(instruction.operands[i]);
  for (auto& term : instruction.index.indirect) visit(term.first);
}

// A load or a store.
struct Access {
  BufferId buffer;
  const Index* index;
  const Store* store;  // null for a load
};
std::vector<Access> accesses_of(const LoopNest& nest);

// The least and greatest address over the loops from `first_loop` in. Ignores indirect terms.
std::pair<Size, Size> address_range(const Index& index, const std::vector<Loop>& loops,
                                    ir::Premises& premises, size_t first_loop = 0);

// By value: whether it depends on the counter of a loop from `first_loop` to before `end_loop`.
std::vector<bool> find_moving_values(const LoopNest& nest, size_t first_loop, size_t end_loop);

// Makes two loops of one; the inner gets `inner_size`. The outer's size is rounded up.
void split_loop(LoopNest& nest, size_t loop, const Size& inner_size);
// Keeps the named loops, in that order. Any other must have size 1.
void reorder_loops(LoopNest& nest, const std::vector<size_t>& order);
void move_loop(LoopNest& nest, size_t from, size_t to);
// Joins neighbours that every index runs through as one, from `first_loop` in.
void merge_loops(LoopNest& nest, size_t first_loop = 0);

struct ByHint {
  bool operator()(const Size& a, const Size& b) const {
    return a.hint() != b.hint() ? a.hint() < b.hint() : compare_forms(a, b) < 0;
  }
};
using Boundaries = std::set<Size, ByHint>;

// The iteration count of the first loop, the first two, and so on.
Boundaries loop_boundaries(const LoopNest& nest);
// Splits loops until the nest has these boundaries too. False if they do not divide evenly.
bool refine_loops(LoopNest& nest, const Boundaries& boundaries);

// For estimates of cost: a size that varies counts as long, since that is when speed matters.
int64_t typical(const Size& size);

void remove_dead_instructions(LoopNest& nest);

}  // namespace framejit::partition
