// The `torch._foreach_*` functions, as one operator for each tensor, so that they fuse.
#include <algorithm>

#include "guards/tensors.h"
#include "ir/layout.h"
#include "tracer/backend_capture.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

// Whether the operator on each tensor would accept and do exactly what the whole call does.
bool is_plain_call(Tracer& t, const Arguments& a) {
  if (a.positional() == 0 || !is_list_or_tuple(a[0]) || Py_SIZE(a[0].object) == 0) return false;
  const Values models = t.heap.items(a[0]);
  if (!std::ranges::all_of(models,
                           [](Value model) { return guards::is_exact_tensor(model.object); }))
    return false;
  const auto fits = [&](Value operand, Value model, bool is_listed) {
    t.values.guard_type(operand);
    if (is_number(operand)) return true;
    if (!guards::is_exact_tensor(operand.object)) return false;
    t.tensors.guard(operand);
    const ir::TensorType type = observed_type(operand);
    const ir::TensorType wanted = observed_type(model);
    return ir::is_known(type.dtype) && ir::is_floating(type.dtype) &&
           !(type.requires_grad && guards::is_grad_enabled()) && type.dtype == wanted.dtype &&
           type.device == wanted.device && type.sizes == (is_listed ? wanted.sizes : ir::Shape{});
  };
  for (const Value argument : a.values) {
    const bool is_list = is_list_or_tuple(argument);
    t.values.guard_type(argument);
    const Values operands = is_list ? t.heap.items(argument) : Values(models.size(), argument);
    if (operands.size() != models.size()) return false;
    for (size_t index = 0; index < models.size(); ++index) {
      if (!fits(operands[index], models[index], is_list)) return false;
    }
  }
  return true;
}

// "L" for a list of tensors, "N" for one of numbers, "t" for a tensor and "n" for a number.
std::string signature_of(const Arguments& a) {
  std::string signature;
  for (size_t index = 0; index < a.size(); ++index) {
    PyObject* argument = a[index].object;
    if (index >= a.positional())
      signature += " " + utf8(items_of(a.keywords)[index - a.positional()]) + "=";
    if (!is_list_or_tuple(a[index])) {
      signature += guards::is_tensor(argument) ? 't' : 'n';
    } else if (std::ranges::all_of(items_of(argument), guards::is_tensor)) {
      signature += 'L';
    } else {
      signature += std::ranges::none_of(items_of(argument), guards::is_tensor) ? 'N' : '?';
    }
  }
  return signature;
}

// Only the operator on one tensor can take such a number.
bool passes_varying_number(Tracer& t, const Arguments& a) {
  const auto varies = [&](Value value) {
    return is_number(value) && t.values.keep_varying(value) && !t.values.withdraw_guess(value);
  };
  return std::ranges::any_of(a.values, [&](Value argument) {
    return is_list_or_tuple(argument) ? std::ranges::any_of(t.heap.items(argument), varies)
                                      : varies(argument);
  });
}

Outcome model_foreach(Tracer& t, Value callee, const Arguments& a) {
  t.values.guard_thread_state();
  PyObject* forms = PyDict_GetItem(known_object("FOREACH_FORMS"), callee.object);
  PyObject* form = PyDict_GetItemString(forms, signature_of(a).c_str());
  if (form == nullptr || !(t.values.options().fuse || has_backend(t)) ||
      !guards::operators_are_plain() || guards::is_autocasting() || !is_plain_call(t, a) ||
      (has_backend(t) && !passes_varying_number(t, a))) {
    return call_torch(t, Kind::kTensorOperation, callee, a);
  }
  const Value known = t.values.constant(form);
  return stand_in(t, "standins.for_each_tensor", Arguments(a.values).after(t.heap.items(known)));
}

}  // namespace

void add_foreach_models(Rules& rules) { rules.add("tuple(FOREACH_FORMS)", model_foreach); }

}  // namespace framejit::tracer
