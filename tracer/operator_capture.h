#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tracer/dispatch_observer.h"
#include "tracer/tracer.h"

namespace framejit::tracer {

// Puts the operators that one call into torch reached into the trace.
//
// Every tensor argument's metadata and every other argument's value is guarded, so a binding that
// reads no tensor data reaches the same operators with the same arguments each time.
class OperatorCapture {
 public:
  OperatorCapture(Tracer& t, const Values& tensors, std::vector<ObservedCall>& calls);

  // Why the operators do not account for the call and its result; empty if they do.
  std::string find_obstacle(PyObject* result) const;
  // For a custom backend: types the results that no shape rule of ours covers. Takes what stands in
  // the way of the call without that, if anything does, and returns what still does.
  std::string infer_for_backend(PyObject* result, std::string obstacle);
  // Further operands of the only call.
  Values& numbers() { return numbers_; }
  // Emits the operators, and returns the call's result.
  Value commit(PyObject* result);

 private:
  template <class Predicate>
  [[nodiscard]] bool any_call(Predicate predicate) const {
    return std::ranges::any_of(calls_, std::identity{}, predicate);
  }
  void start_part(bool is_protected);
  bool needs_checkpoint_for_backend();
  [[nodiscard]] bool is_irreversible() const;
  bool needs_checkpoint();
  bool rule_out_large_numbers(ObservedCall& observed);
  [[nodiscard]] Values operands_of(const ObservedCall& observed) const;
  [[nodiscard]] bool is_accounted_for(PyObject* result) const;
  [[nodiscard]] bool writes_outside_part(const ObservedCall& observed) const;
  void emit(ObservedCall& observed, PyObject* call_result);
  Value define_result(PyObject* result);

  Tracer& t_;
  std::vector<ObservedCall>& calls_;
  Values arguments_;
  std::unordered_map<TensorId, Value> tensors_;  // results have no object until they are returned
  Values numbers_;
  ir::ValueId number_result_ = ir::kNoValue;
  bool ends_segment_ = false;
  bool is_for_backend_ = false;
  bool is_linked_to_arguments_ = false;  // through `_base` or `grad_fn`
};

}  // namespace framejit::tracer
