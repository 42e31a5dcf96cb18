#include "partition/dependencies.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>

namespace framejit::partition {
namespace {

using Role = Dependent::Role;
using Order = Dependent::Order;

// Groups the nodes whose results may share memory.
class AliasSets {
 public:
  explicit AliasSets(std::span<const Dependent> nodes) : parents_(nodes.size() + 1) {
    std::iota(parents_.begin(), parents_.end(), 0);
    const auto outside = static_cast<uint32_t>(nodes.size());
    for (uint32_t id = 0; id < nodes.size(); ++id) {
      if (nodes[id].role == Role::kInput) join(id, outside);
      if (nodes[id].role == Role::kUnpacking) join(id, nodes[id].operands.front());
      for (const uint32_t base : nodes[id].aliases) {
        if (nodes[base].role != Role::kConstant) join(id, base);
      }
    }
  }

  // The set's first node.
  uint32_t find(uint32_t id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }

 private:
  void join(uint32_t left, uint32_t right) {
    left = find(left);
    right = find(right);
    parents_[std::max(left, right)] = std::min(left, right);
  }

  std::vector<uint32_t> parents_;
};

// Something that readers may use in any order, but a writer only in its turn.
class Resource {
 public:
  void read(uint32_t id, std::vector<uint32_t>& predecessors) {
    if (writer_) predecessors.push_back(*writer_);
    readers_.push_back(id);
  }

  void write(uint32_t id, std::vector<uint32_t>& predecessors) {
    if (writer_) predecessors.push_back(*writer_);
    predecessors.insert(predecessors.end(), readers_.begin(), readers_.end());
    readers_.clear();
    writer_ = id;
  }

 private:
  std::optional<uint32_t> writer_;
  std::vector<uint32_t> readers_;  // since the last write
};

}  // namespace

void verify(std::span<const Dependent> nodes) {
  for (uint32_t id = 0; id < nodes.size(); ++id) {
    const Dependent& node = nodes[id];
    const auto are_earlier = [&](const std::vector<uint32_t>& others) {
      return std::ranges::all_of(others, [&](uint32_t other) { return other < id; });
    };
    if (!are_earlier(node.operands) || !are_earlier(node.aliases) || !are_earlier(node.writes)) {
      throw std::invalid_argument("node " + std::to_string(id) + " uses a later one");
    }
    if (node.role == Role::kUnpacking && node.operands.empty()) {
      throw std::invalid_argument("node " + std::to_string(id) + " unpacks nothing");
    }
  }
}

std::vector<std::vector<uint32_t>> find_predecessors(std::span<const Dependent> nodes) {
  std::vector<std::vector<uint32_t>> all(nodes.size());
  std::vector<uint32_t> makers(nodes.size());  // the node itself, or the one that it unpacks
  AliasSets sets(nodes);
  std::vector<Resource> memory(nodes.size());
  Resource sequence;
  Resource everything;
  for (uint32_t id = 0; id < nodes.size(); ++id) {
    const Dependent& node = nodes[id];
    makers[id] = node.role == Role::kUnpacking ? makers[node.operands.front()] : id;
    if (!node.is_operator()) continue;
    std::vector<uint32_t>& predecessors = all[id];
    for (const uint32_t operand : node.operands) {
      if (nodes[makers[operand]].is_operator()) predecessors.push_back(makers[operand]);
      memory[sets.find(operand)].read(id, predecessors);
    }
    for (const uint32_t operand : node.writes) {
      if (nodes[operand].role != Role::kConstant)
        memory[sets.find(operand)].write(id, predecessors);
    }
    if (node.order == Order::kSequenced) sequence.write(id, predecessors);
    if (node.order == Order::kBarrier) {
      everything.write(id, predecessors);
    } else {
      everything.read(id, predecessors);
    }
    std::erase(predecessors, id);
  }
  return all;
}

}  // namespace framejit::partition
