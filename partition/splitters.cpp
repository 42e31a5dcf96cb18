#include "partition/splitters.h"

#include <algorithm>
#include <limits>

namespace framejit::partition {
namespace {

using Role = Dependent::Role;
using Nodes = std::span<const Dependent>;

// The first piece from `least` on that is of the right kind.
PieceId first_piece(PieceId least, bool is_marked) {
  return is_marked_piece(least) == is_marked ? least : least + 1;
}

void place_unpackings(Nodes nodes, std::vector<PieceId>& pieces) {
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (nodes[id].role == Role::kUnpacking) pieces[id] = pieces[nodes[id].operands.front()];
  }
}

std::vector<PieceId> find_runs(Nodes nodes) {
  std::vector<PieceId> pieces(nodes.size(), kNoPiece);
  PieceId current = 0;
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (nodes[id].is_operator()) pieces[id] = current = first_piece(current, nodes[id].is_marked);
  }
  place_unpackings(nodes, pieces);
  return pieces;
}

std::vector<size_t> count_operators(Nodes nodes, const std::vector<PieceId>& pieces) {
  std::vector<size_t> counts(pieces.empty() ? 0 : std::ranges::max(pieces) + 1);
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (nodes[id].is_operator()) ++counts[pieces[id]];
  }
  return counts;
}

void merge_lone_allocations(Nodes nodes, std::vector<PieceId>& pieces) {
  const std::vector<size_t> counts = count_operators(nodes, pieces);
  PieceId host = kNoPiece;
  for (size_t id = 0; id < nodes.size(); ++id) {
    const Dependent& node = nodes[id];
    if (node.role == Role::kUnpacking) pieces[id] = pieces[node.operands.front()];
    if (!node.is_operator()) continue;
    if (node.is_marked) {
      // It may change the geometry that an allocation copies.
      if (node.order == Dependent::Order::kBarrier) host = kNoPiece;
      continue;
    }
    const auto exists_in_host = [&](uint32_t operand) { return pieces[operand] <= host; };
    if (node.role == Role::kAllocation && counts[pieces[id]] == 1 && host != kNoPiece &&
        std::ranges::all_of(node.operands, exists_in_host)) {
      pieces[id] = host;
    }
    host = pieces[id];
  }
}

// A small marked piece becomes one with its neighbours.
void drop_small_pieces(Nodes nodes, size_t min_block_size, std::vector<PieceId>& pieces) {
  const std::vector<size_t> counts = count_operators(nodes, pieces);
  std::vector<PieceId> renumbered(counts.size());
  PieceId current = 0;
  for (PieceId piece = 0; piece < std::ssize(counts); ++piece) {
    const bool is_kept = is_marked_piece(piece) && counts[piece] >= min_block_size;
    renumbered[piece] = current = first_piece(current, is_kept);
  }
  for (PieceId& piece : pieces) {
    if (piece != kNoPiece) piece = renumbered[piece];
  }
}

// An operator that needs only inputs, such as a weight's transpose, is ready for the first piece.
// Its result would be held from there on, and be no constant to the piece that uses it.
void return_to_users(Nodes nodes, const std::vector<std::vector<uint32_t>>& predecessors,
                     std::vector<PieceId>& pieces) {
  constexpr PieceId kUnused = std::numeric_limits<PieceId>::max();
  std::vector<PieceId> first_use(nodes.size(), kUnused);
  for (size_t id = 0; id < nodes.size(); ++id) {
    for (const uint32_t earlier : predecessors[id]) {
      first_use[earlier] = std::min(first_use[earlier], pieces[id]);
    }
  }
  const auto is_given = [&](uint32_t operand) {
    return nodes[operand].role == Role::kInput || nodes[operand].role == Role::kConstant;
  };
  PieceId reached = 0;
  for (size_t id = 0; id < nodes.size(); ++id) {
    const bool was_hoisted = pieces[id] < reached;
    reached = std::max(reached, pieces[id]);
    if (was_hoisted && first_use[id] != kUnused &&
        is_marked_piece(first_use[id]) == nodes[id].is_marked &&
        std::ranges::all_of(nodes[id].operands, is_given)) {
      pieces[id] = first_use[id];
    }
  }
}

}  // namespace

std::vector<PieceId> split_at_marks(Nodes nodes) {
  std::vector<PieceId> pieces = find_runs(nodes);
  merge_lone_allocations(nodes, pieces);
  return pieces;
}

std::vector<PieceId> partition_fast(Nodes nodes, size_t min_block_size) {
  std::vector<PieceId> pieces = find_runs(nodes);
  drop_small_pieces(nodes, min_block_size, pieces);
  return pieces;
}

// Each operator takes the first piece that its predecessors allow. One in the nth marked piece then
// ends a chain of n marked operators with unmarked ones between, and no order can give two of those
// the same piece.
std::vector<PieceId> partition_global(Nodes nodes, size_t min_block_size) {
  const std::vector<std::vector<uint32_t>> predecessors = find_predecessors(nodes);
  std::vector<PieceId> pieces(nodes.size(), kNoPiece);
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (!nodes[id].is_operator()) continue;
    PieceId least = 0;
    for (const uint32_t earlier : predecessors[id]) least = std::max(least, pieces[earlier]);
    pieces[id] = first_piece(least, nodes[id].is_marked);
  }
  return_to_users(nodes, predecessors, pieces);
  place_unpackings(nodes, pieces);
  drop_small_pieces(nodes, min_block_size, pieces);
  return pieces;
}

}  // namespace framejit::partition
