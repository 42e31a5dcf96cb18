#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "partition/dependencies.h"

namespace framejit::partition {

// The splitters give each node a piece. Pieces run in the order of their numbers, and the nodes of
// a piece in program order. Odd pieces hold marked operators, and even ones the rest; a number may
// be left unused. All take time linear in the graph's size, but for a union-find.
using PieceId = int;
inline constexpr PieceId kNoPiece = -1;

inline bool is_marked_piece(PieceId piece) { return piece % 2 == 1; }

// Keeps program order, and cuts around each run of marked operators. An allocation that would be a
// piece by itself joins the last unmarked piece before it, if its operands exist by then.
std::vector<PieceId> split_at_marks(std::span<const Dependent> nodes);

// Keeps program order, and gives each run of marked operators a piece. Those with fewer than
// `min_block_size` operators count as unmarked.
std::vector<PieceId> partition_fast(std::span<const Dependent> nodes, size_t min_block_size);

// Reorders operators to get the fewest marked pieces that any valid order has, and then drops those
// with fewer than `min_block_size` operators.
std::vector<PieceId> partition_global(std::span<const Dependent> nodes, size_t min_block_size);

}  // namespace framejit::partition
