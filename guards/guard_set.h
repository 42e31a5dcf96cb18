#pragma once

#include <cstddef>
#include <optional>
#include <unordered_map>

#include "ir/trace.h"

namespace framejit::guards {

// The guards and queries that a trace has made and that still hold, so that none is made twice.
class GuardSet {
 public:
  enum class Lifetime : bool { kUntilUnknownCode, kForever };

  [[nodiscard]] std::optional<ir::ValueId> find(const ir::Instruction& guard) const {
    for (const Table* table : {&transient_, &lasting_}) {
      if (const auto found = table->find(guard); found != table->end()) return found->second;
    }
    return std::nullopt;
  }

  void add(const ir::Instruction& guard, ir::ValueId id, Lifetime lifetime) {
    (lifetime == Lifetime::kForever ? lasting_ : transient_).emplace(guard, id);
  }

  void forget_transient() { transient_ = {}; }

  // Queries may depend on settings.
  void forget_settings() {
    std::erase_if(transient_, [](const auto& entry) { return entry.first.op == ir::Op::kQuery; });
  }

 private:
  struct Hash {
    size_t operator()(const ir::Instruction& guard) const {
      size_t hash = (static_cast<size_t>(guard.immediate) << 8U) | static_cast<size_t>(guard.op);
      for (const ir::ValueId operand : guard.operands) hash = (hash * 1000003U) ^ operand;
      return hash;
    }
  };
  using Table = std::unordered_map<ir::Instruction, ir::ValueId, Hash>;

  Table transient_;
  Table lasting_;
};

}  // namespace framejit::guards
