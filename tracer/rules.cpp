#include "tracer/rules.h"

namespace framejit::tracer {

const Rules& Rules::instance() {
  // Not a guarded static: building it runs Python, during which another thread may get here.
  static const Rules* rules = nullptr;
  if (rules == nullptr) rules = new Rules();
  return *rules;
}

Rules::Rules() {
  for (PyObject* pair : items_of(known_object("RULES"))) {
    PyObject* meaning = items_of(pair)[1];
    rules_[items_of(pair)[0]] = PyLong_Check(meaning)
                                    ? Rule{static_cast<Kind>(PyLong_AsLong(meaning))}
                                    : Rule{Kind::kStandIn, nullptr, meaning};
  }
  for (const auto add_models :
       {add_attribute_models, add_builtin_models, add_construction_models, add_dict_models,
        add_foreach_models, add_function_mode_models, add_generator_models, add_iterator_models,
        add_itertools_models, add_operator_models, add_queue_models, add_sequence_models,
        add_size_models, add_tensor_models, add_thread_state_models, add_wrapper_models}) {
    add_models(*this);
  }
}

const Rule* Rules::find(PyObject* callee) const {
  const auto found = rules_.find(callee);
  return found == rules_.end() ? nullptr : &found->second;
}

void Rules::add(const char* callees, Model model) {
  PyObject* named = known_object(callees);
  for (PyObject* callee : PyTuple_Check(named) ? items_of(named) : std::span(&named, 1)) {
    rules_[callee] = {Kind::kModelled, model};
  }
}

}  // namespace framejit::tracer
