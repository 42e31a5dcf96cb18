// Sees which operators a call into torch reaches, above autograd and autocast.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/call.h"
#include "tracer/cpython/py_ref.h"

namespace framejit::tracer {

// A tensor's identity, whether or not it has a Python object. Unique while its observer lives.
using TensorId = const void*;
TensorId id_of_tensor(PyObject* tensor);

struct ObservedCall {
  struct Parameter {
    std::string name;
    bool takes_varying_number = false;  // without a change to the results' sizes or dtypes
    bool takes_size = false;            // or a list of them
    bool is_keyword_only = false;
    bool names_dimension = false;
  };

  ir::Call call;
  std::vector<Parameter> parameters;
  std::vector<TensorId> operands;
  std::vector<ir::TensorType> operand_types;
  std::vector<TensorId> results;  // null for those that are no tensors
  PyRef number;                   // the result, if it is one
  PyRef literal;  // a private copy of data that the binding made outside any operator
  bool returns_list = false;
  bool is_custom = false;           // not ATen's
  bool has_open_structure = false;  // its schema does not say that it gives so many new tensors
  bool has_sizes_from_data = false;
  bool may_return_operand = false;  // at other sizes
  bool may_run_python = false;
  bool rarely_raises =
      false;  // on overlapping operands, a stale view, or a value that does not fit
  bool raises_only_on_overlap = false;  // as far as it rarely raises
  bool raises_only_on_numbers = false;  // as far as it may raise: on one too large for its dtypes
  bool depends_on_backend = false;
  bool depends_on_cuda_device = false;  // it names "cuda" without an index
  bool depends_on_tf32 = false;
  bool changes_requires_grad = false;
  std::string obstacle;  // why the call cannot be repeated through the dispatcher, if it cannot

  void leave_untyped(ir::Result& result) {
    // The graph no longer knows that it is a view, so its operand has to be a real tensor.
    call.is_opaque = call.is_opaque || result.alias.has_value();
    result = {};
  }
};

// Active on this thread while it lives.
class DispatchObserver {
 public:
  enum class Mode : bool { kCount, kRecord };

  explicit DispatchObserver(Mode mode);
  DispatchObserver(const DispatchObserver&) = delete;
  DispatchObserver& operator=(const DispatchObserver&) = delete;
  ~DispatchObserver();

  // Ends the observation but keeps its tensor ids unique.
  void stop();
  [[nodiscard]] int64_t count() const;
  std::vector<ObservedCall>& calls();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace framejit::tracer
