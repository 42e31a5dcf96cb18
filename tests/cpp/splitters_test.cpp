#include "partition/splitters.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <stdexcept>

namespace framejit::partition {
namespace {

using Role = Dependent::Role;
using Order = Dependent::Order;
using Ids = std::vector<uint32_t>;
using Nodes = std::vector<Dependent>;
using Pieces = std::vector<PieceId>;

Dependent input() { return {.role = Role::kInput}; }
Dependent plain(Ids operands) { return {.operands = std::move(operands)}; }
Dependent marked(Ids operands) { return {.is_marked = true, .operands = std::move(operands)}; }
Dependent allocation(Ids operands) {
  return {.role = Role::kAllocation, .operands = std::move(operands)};
}
Dependent item_of(uint32_t tuple) { return {.role = Role::kUnpacking, .operands = {tuple}}; }
Dependent view(Dependent node) {
  node.aliases = {node.operands.front()};
  return node;
}
Dependent in_place(Dependent node) {
  node.writes = {node.operands.front()};
  return view(node);
}
Dependent with(Order order, Dependent node) {
  node.order = order;
  return node;
}

TEST(SplitAtMarks, NeighboursShareAPieceAcrossUnpacking) {
  const Nodes nodes = {input(), marked({0}), item_of(1), marked({2}), plain({3}), item_of(1)};
  EXPECT_EQ(split_at_marks(nodes), (Pieces{kNoPiece, 1, 1, 1, 2, 1}));
}

TEST(SplitAtMarks, LoneAllocationsJoinTheLastOrdinaryPiece) {
  const Nodes nodes = {plain({}),   marked({0}),     allocation({0}),
                       marked({2}), allocation({2}), marked({4})};
  EXPECT_EQ(split_at_marks(nodes), (Pieces{0, 1, 0, 3, 0, 5}));
}

TEST(SplitAtMarks, AnAllocationStaysBehindWhatItNeeds) {
  EXPECT_EQ(split_at_marks(Nodes{marked({}), allocation({}), marked({1})}), (Pieces{1, 2, 3}));
  EXPECT_EQ(split_at_marks(Nodes{plain({}), marked({0}), allocation({1})}), (Pieces{0, 1, 2}));
  EXPECT_EQ(split_at_marks(Nodes{plain({}), with(Order::kBarrier, marked({0})), allocation({0})}),
            (Pieces{0, 1, 2}));
}

TEST(Partition, OnlyGlobalMergesAcrossAnIndependentOperator) {
  const Nodes nodes = {input(), marked({0}), plain({0}), marked({1})};
  EXPECT_EQ(partition_fast(nodes, 1), (Pieces{kNoPiece, 1, 2, 3}));
  EXPECT_EQ(partition_global(nodes, 1), (Pieces{kNoPiece, 1, 0, 1}));
}

TEST(Partition, AWriteThroughAViewSeparatesReaders) {
  const Nodes nodes = {marked({}), view(marked({0})), in_place(plain({1})), marked({0})};
  EXPECT_EQ(partition_global(nodes, 1), (Pieces{1, 1, 2, 3}));
}

TEST(Partition, AWriteToOtherMemoryDoesNot) {
  const Nodes nodes = {marked({}), marked({0}), in_place(plain({1})), marked({0})};
  EXPECT_EQ(partition_global(nodes, 1), (Pieces{1, 1, 2, 1}));
}

TEST(Partition, InputsMayOverlap) {
  const Nodes nodes = {input(), input(), marked({0}), in_place(plain({1})), marked({0})};
  EXPECT_EQ(partition_global(nodes, 1), (Pieces{kNoPiece, kNoPiece, 1, 2, 3}));
}

TEST(Partition, SequencedOperatorsAndBarriersKeepTheirOrder) {
  const Dependent draws = with(Order::kSequenced, marked({}));
  EXPECT_EQ(
      partition_global(Nodes{draws, with(Order::kSequenced, plain({})), marked({}), draws}, 1),
      (Pieces{1, 2, 1, 3}));
  EXPECT_EQ(partition_global(Nodes{marked({}), with(Order::kBarrier, plain({})), marked({})}, 1),
            (Pieces{1, 2, 3}));
}

TEST(Partition, AWeightIsPreparedWhereItIsUsed) {
  const Nodes nodes = {input(), marked({0}), plain({1}), view(marked({0})), marked({2, 3})};
  EXPECT_EQ(partition_global(nodes, 1), (Pieces{kNoPiece, 1, 2, 3, 3}));
}

TEST(Partition, SmallPiecesJoinTheirNeighbours) {
  const Nodes nodes = {plain({}), marked({0}), item_of(1), plain({2}), marked({3}), marked({4})};
  EXPECT_EQ(partition_fast(nodes, 2), (Pieces{0, 0, 0, 0, 1, 1}));
  EXPECT_EQ(partition_global(nodes, 2), (Pieces{0, 0, 0, 0, 1, 1}));
}

TEST(Partition, TakesGraphsWithoutOperators) {
  EXPECT_EQ(split_at_marks({}), Pieces{});
  EXPECT_EQ(partition_global(Nodes{input()}, 1), Pieces{kNoPiece});
}

TEST(Dependencies, RefusesANodeThatUsesALaterOne) {
  EXPECT_THROW(verify(Nodes{plain({1}), plain({})}), std::invalid_argument);
}

TEST(Dependencies, EdgesAreLinearInTheGraph) {
  Nodes nodes = {input()};
  for (int i = 0; i < 3000; ++i) nodes.push_back(i % 10 == 0 ? in_place(plain({0})) : marked({0}));
  size_t count = 0;
  for (const Ids& predecessors : find_predecessors(nodes)) count += predecessors.size();
  EXPECT_LT(count, 3 * nodes.size());
}

Nodes random_graph(std::mt19937& random) {
  Nodes nodes = {input()};
  for (uint32_t id = 1; id < 9; ++id) {
    const auto earlier = [&] { return static_cast<uint32_t>(random() % id); };
    Dependent node = plain({earlier(), earlier()});
    node.is_marked = random() % 2 == 0;
    const auto kind = random() % 8;
    nodes.push_back(kind == 0 ? in_place(node) : kind == 1 ? view(node) : node);
  }
  return nodes;
}

// Decided for each pair, without the code under test.
bool must_precede(const Nodes& nodes, uint32_t earlier, uint32_t later) {
  const auto root = [&](uint32_t id) {
    while (!nodes[id].aliases.empty()) id = nodes[id].aliases.front();
    return id;
  };
  const auto writes_operand = [&](const Dependent& writer, const Dependent& reader) {
    return !writer.writes.empty() && std::ranges::any_of(reader.operands, [&](uint32_t operand) {
      return root(operand) == root(writer.writes.front());
    });
  };
  return std::ranges::count(nodes[later].operands, earlier) != 0 ||
         writes_operand(nodes[earlier], nodes[later]) ||
         writes_operand(nodes[later], nodes[earlier]);
}

// Tries every valid order of the operators that are not yet done.
size_t fewest_marked_runs(const Nodes& nodes, uint32_t done = 1, bool is_in_run = false) {
  size_t fewest = done + 1 == 1U << nodes.size() ? 0 : nodes.size();
  const auto is_done = [&](uint32_t id) { return (done >> id & 1) != 0; };
  for (uint32_t id = 1; id < nodes.size(); ++id) {
    bool is_ready = !is_done(id);
    for (uint32_t other = 1; is_ready && other < id; ++other) {
      is_ready = is_done(other) || !must_precede(nodes, other, id);
    }
    if (!is_ready) continue;
    const size_t opened = nodes[id].is_marked && !is_in_run ? 1 : 0;
    fewest =
        std::min(fewest, opened + fewest_marked_runs(nodes, done | 1U << id, nodes[id].is_marked));
  }
  return fewest;
}

TEST(Partition, GlobalIsValidAndHasTheFewestPiecesOfAnyOrder) {
  for (uint32_t seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const Nodes nodes = random_graph(random);
    const Pieces pieces = partition_global(nodes, 1);
    std::set<PieceId> marked_pieces;
    for (uint32_t id = 1; id < nodes.size(); ++id) {
      ASSERT_EQ(is_marked_piece(pieces[id]), nodes[id].is_marked) << seed;
      if (nodes[id].is_marked) marked_pieces.insert(pieces[id]);
      for (uint32_t earlier = 1; earlier < id; ++earlier) {
        ASSERT_TRUE(pieces[earlier] <= pieces[id] || !must_precede(nodes, earlier, id)) << seed;
      }
    }
    ASSERT_EQ(marked_pieces.size(), fewest_marked_runs(nodes)) << seed;
  }
}

}  // namespace
}  // namespace framejit::partition
