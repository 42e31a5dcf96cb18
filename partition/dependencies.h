#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace framejit::partition {

// All that the splitters know about one node of a graph. Nodes are numbered in program order, and
// name only earlier ones. python/framejit/partition numbers the enums alike.
struct Dependent {
  enum class Role : uint8_t {
    kOperator,
    kAllocation,  // an operator that reads only its operands' geometry, and writes nothing
    kUnpacking,   // takes an item of its first operand, and stays with it
    kInput,       // in no piece; may share memory with any other input
    kConstant,    // in no piece, and has no memory
  };
  enum class Order : uint8_t {
    kFree,
    kSequenced,  // stays in order with others of its kind, as those that draw random numbers must
    kBarrier,    // stays in order with everything
  };

  Role role = Role::kOperator;
  Order order = Order::kFree;
  bool is_marked = false;  // a splitting operator, or a supported one
  std::vector<uint32_t> operands;
  std::vector<uint32_t> aliases;  // operands whose memory its result may share
  std::vector<uint32_t> writes;   // operands whose memory it may write

  [[nodiscard]] bool is_operator() const {
    return role == Role::kOperator || role == Role::kAllocation;
  }
};

// Throws std::invalid_argument unless the nodes are as described above.
void verify(std::span<const Dependent> nodes);

// For each operator, the operators that it must follow: for their results, for memory that one of
// the two writes, or for their Order. Any order that respects these gives the same results. Edges
// that follow from others are mostly left out, so their number is linear in the graph's size.
std::vector<std::vector<uint32_t>> find_predecessors(std::span<const Dependent> nodes);

}  // namespace framejit::partition
