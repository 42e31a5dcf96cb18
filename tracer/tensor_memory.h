// Which memory the operators of the current segment write, and what follows from that.
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tracer/builder.h"
#include "tracer/dispatch_observer.h"

namespace framejit::tracer {

// Lets a one-element tensor be read among the guards, although the graph runs after them. That
// works as long as the graph has only added constants to it, as to an optimizer's step count.
class TensorMemory {
 public:
  explicit TensorMemory(Builder& builder) : builder_(builder) {}

  // Call for each operator, before it is emitted.
  void note(const ObservedCall& observed, const Values& operands);
  // What `item()` gives. Nothing if that has to wait for the graph.
  Value read_item(Value tensor);

  // Guards that no operand overlaps one that the operator writes. False if one may.
  bool rule_out_overlap(const ObservedCall& observed, const Values& operands);

 private:
  struct Segment {
    uint32_t number = 0;
    Values written;  // tensors from before the segment, directly or through views
    std::unordered_map<ir::ValueId, Values> increments;
    std::unordered_set<ir::ValueId> unpredictable;
    Values read;
  };

  Segment& segment();
  // The tensor that this one is a view of in the segment's graph, or else itself.
  [[nodiscard]] Value root_of(Value tensor) const;
  Value increment_of(const ObservedCall& observed, const Values& operands);

  Builder& builder_;
  Segment segment_;
};

}  // namespace framejit::tracer
