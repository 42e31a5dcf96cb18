// How calls of particular objects are traced.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <unordered_map>

#include "tracer/tracer.h"

namespace framejit::tracer {

// Traces a call of a C function. The callee's identity, and a method's `self` type, are guarded.
using Model = Outcome (*)(Tracer& t, Value callee, const Arguments& arguments);

// Numbered as `Kind` in framejit/_known.py, which says what each means.
enum class Kind : uint8_t {
  kModelled,
  kStandIn,
  kPure,
  kQuery,
  kThreadConstant,
  kHarmless,
  kSetting,
  kOpaque,
  kShowsLocals,
  kNeedsFrame,
  kTensorOperation,
  kTensorIdentity,
  kTensorLiteral,
  kTensorMetadata,
  kSeesLifetimes,
};

struct Rule {
  Kind kind = Kind::kOpaque;
  Model model = nullptr;
  PyObject* stand_in = nullptr;
};

class Rules {
 public:
  static const Rules& instance();
  [[nodiscard]] const Rule* find(PyObject* callee) const;

  // `callees` is an expression of framejit._known: one object, or a tuple of them.
  void add(const char* callees, Model model);

 private:
  Rules();
  std::unordered_map<PyObject*, Rule> rules_;
};

void add_attribute_models(Rules& rules);
void add_builtin_models(Rules& rules);
void add_construction_models(Rules& rules);
void add_dict_models(Rules& rules);
void add_foreach_models(Rules& rules);
void add_function_mode_models(Rules& rules);
void add_generator_models(Rules& rules);
void add_iterator_models(Rules& rules);
void add_itertools_models(Rules& rules);
void add_operator_models(Rules& rules);
void add_queue_models(Rules& rules);
void add_sequence_models(Rules& rules);
void add_size_models(Rules& rules);
void add_tensor_models(Rules& rules);
void add_thread_state_models(Rules& rules);
void add_wrapper_models(Rules& rules);

}  // namespace framejit::tracer
