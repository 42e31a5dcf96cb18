// Calls of torch's C functions.
#include <algorithm>

#include "guards/function_modes.h"
#include "guards/tensors.h"
#include "ir/layout.h"
#include "tracer/backend_capture.h"
#include "tracer/cpython/interrupts.h"
#include "tracer/cpython/layout.h"
#include "tracer/faults.h"
#include "tracer/function_modes.h"
#include "tracer/operator_capture.h"
#include "tracer/protocols.h"
#include "tracer/symbolic_calls.h"
#include "tracer/varying_arguments.h"

namespace framejit::tracer {
namespace {

constexpr int kDeepestNesting = 16;
constexpr size_t kManyUnknowns = 3;

// The arguments of a call into torch, with everything but tensors and varying numbers guarded.
struct TorchArguments {
  Values tensors;
  std::vector<size_t> varying;  // which of the arguments themselves
  Values nested_varying;
  size_t nested_unknowns = 0;  // tensors and ints in lists, whose sizes no guard has yet looked at

  TorchArguments(Tracer& t, const Arguments& arguments) {
    for (size_t index = 0; index < arguments.size(); ++index) {
      const Value argument = arguments[index];
      if (is_number(argument) && t.values.keep_varying(argument)) {
        varying.push_back(index);
      } else {
        add(t, argument, 0);
      }
    }
  }

 private:
  static bool is_numpy_scalar(Value value) {
    const std::string_view name = value.type()->tp_name;
    return name == "numpy.float64" || name.starts_with("numpy.int");
  }

  void add(Tracer& t, Value value, int depth) {
    if (is_number(value) && t.values.keep_varying(value)) {
      nested_unknowns += t.values.is_sized(value) ? 0 : 1;
      return nested_varying.push_back(value);
    }
    if (PyRange_Check(value.object) && t.values.is_varying(value))
      throw Decline{"it is passed a range that varies"};
    if (is_plain(value.object)) return t.values.specialize(value);
    if (is_listed(value.object, "bool, int, float") ||
        (is_enum_member(value.object) && PyLong_Check(value.object))) {
      return t.values.guard_identity(value);
    }
    if (is_numpy_scalar(value) && !t.values.has_many_values(value))
      return t.values.specialize(value);
    t.values.guard_type(value);
    if (guards::is_tensor(value.object)) {
      nested_unknowns +=
          depth > 0 && !t.values.is_fresh(value) && t.tensors.needs_guard(value) ? 1 : 0;
      return tensors.push_back(value);
    }
    if (PySlice_Check(value.object)) {
      for (const Value bound : t.heap.slice_bounds(value)) add(t, bound, depth + 1);
    } else if (is_list_or_tuple(value) && depth < kDeepestNesting) {
      if (t.heap.has_many_sizes(value)) throw Decline{"it is passed a list whose length varies"};
      for (const Value item : t.heap.items(value)) add(t, item, depth + 1);
    } else {
      throw Decline{"it is passed " + label_of(value.object)};
    }
  }
};

bool overrides_torch_functions(Tracer& t, Value tensor) {
  return !guards::is_exact_tensor(tensor.object) && guards::subclasses_intercept_calls() &&
         !is_known(find_special(t, tensor, "__torch_function__"),
                   "torch._C._disabled_torch_function_impl");
}

// What a subclass's `__torch_function__` is given as `func`; nothing if that is not known.
Value public_function(Tracer& t, Value callee) {
  if (PyCFunction_Check(callee.object))
    return Rules::instance().find(callee.object) != nullptr ? callee : Value{};
  if (!Py_IS_TYPE(callee.object, &PyMethodDescr_Type) &&
      !Py_IS_TYPE(callee.object, &PyWrapperDescr_Type))
    return {};
  PyObject* name = PyDescr_NAME(callee.object);
  if (utf8(name).starts_with("__")) name = PyDict_GetItem(known_object("OPERATOR_METHODS"), name);
  PyTypeObject* tensor_class = t.values.guard_class(t.values.known("torch.Tensor"));
  return name == nullptr ? Value{} : class_attribute(t, tensor_class, name);
}

Outcome call_override(Tracer& t, Kind kind, Value callee, const Arguments& arguments,
                      const Values& overriding) {
  const auto has_other_class = [&](Value tensor) { return tensor.type() != overriding[0].type(); };
  // Torch does not consult a tensor that is passed as a factory's data.
  const bool is_consulted = (kind == Kind::kTensorOperation || kind == Kind::kTensorMetadata) &&
                            arguments.positional() > 0 && guards::is_tensor(arguments[0].object);
  const Value function = public_function(t, callee);
  if (!is_consulted || !function || guards::has_function_modes() ||
      std::ranges::any_of(overriding, has_other_class)) {
    throw Decline{"a tensor subclass overrides it"};
  }
  return stand_in(t, "standins.torch_function", arguments.after({function, overriding[0]}));
}

// Why the call's operators cannot serve for other sizes and numbers; empty if they can.
std::string generalize(Tracer& t, Value callee, const Arguments& arguments,
                       const TorchArguments& scanned, OperatorCapture& capture,
                       std::vector<ObservedCall>& calls) {
  const bool is_subscript = is_listed(callee.object, "TENSOR_SUBSCRIPTS");
  const bool has_varying = !scanned.varying.empty() || !scanned.nested_varying.empty();
  const ir::TensorType* first_type =
      arguments.size() > 0 ? t.tensors.symbolic_type(arguments[0]) : nullptr;
  std::optional<Values> unmatched = Values{};
  if (is_subscript && (has_varying || first_type != nullptr)) {
    unmatched = pass_varying_subscript(t, arguments, calls);
  } else if (has_varying) {
    unmatched = pass_varying_arguments(t, arguments, calls, capture.numbers());
  } else if (first_type != nullptr && calls.empty() &&
             is_known(callee.object, "torch._C.TensorBase.contiguous")) {
    decide_contiguity(t, ir::TensorType(*first_type), arguments);
  }
  if (!unmatched) return "its index is unusual, and sizes vary";
  for (const Value number : *unmatched) {
    if (!t.values.withdraw_guess(number)) return "it is passed a number that varies";
  }
  return infer_symbolic_types(t, scanned.tensors, is_subscript, capture.numbers().size(), calls);
}

Outcome run_and_capture(Tracer& t, Kind kind, Value callee, const Arguments& arguments,
                        const TorchArguments& scanned) {
  ResidualCall residual{callee, arguments, Reach::kAnything, "it raises"};
  PyRef result;
  std::optional<DispatchObserver> observer;
  {
    cpython::ShadowStack shadow;
    t.frames.show(shadow, false);
    observer.emplace(DispatchObserver::Mode::kRecord);
    result = arguments.pass_to(callee.object);
    observer->stop();
  }
  if (result.get() == Py_NotImplemented && observer->count() == 0) {
    return t.values.constant(Py_NotImplemented);
  }
  const auto try_to_capture = [&] {
    OperatorCapture capture(t, scanned.tensors, observer->calls());
    residual.reason = capture.find_obstacle(result.get());
    if (observer->count() == 0 && kind != Kind::kTensorIdentity)
      residual.reason = "it reaches no operator";
    if (residual.reason.empty()) {
      residual.reason = capture.infer_for_backend(
          result.get(), generalize(t, callee, arguments, scanned, capture, observer->calls()));
    }
    if (guards::has_function_modes() &&
        std::ranges::any_of(observer->calls(), &ObservedCall::may_run_python))
      residual.reason = "it calls Python, which must not see the default device";
    return residual.reason.empty() ? capture.commit(result.get()) : Value{};
  };
  if (result) {
    if (const Value captured = record_finished_call(ir::Resume::kDeliver, result, try_to_capture))
      return captured;
  }
  t.values.recording().missed_ops += observer->count();
  return record_residual(t, residual, std::move(result));
}

// Among the guards, as it only reads. Copying from another device would let other threads run.
Outcome model_tolist(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  expect_no_interception(t, a[0]);
  if (t.values.segment_has_operators()) t.values.flush();
  t.tensors.guard(a[0]);
  if (observed_type(a[0]).device.kind != ir::DeviceKind::kCpu) {
    return run_residual(t, {callee, a, Reach::kNothing, "it waits for a device"});
  }
  const Value items = query_tensor(t, callee, a[0]);
  t.values.mark_varying(items);
  return items;
}

// An index that is one integer in a tensor selects, as an int does.
Outcome model_subscript(Tracer& t, Value callee, const Arguments& a) {
  if (a.size() < 2 || !guards::is_exact_tensor(a[0].object))
    return call_torch(t, Kind::kTensorOperation, callee, a);
  const Values index =
      t.values.guard_type(a[1]) == &PyTuple_Type ? t.heap.items(a[1]) : Values{a[1]};
  for (Py_ssize_t place = 0; place < std::ssize(index); ++place) {
    if (!guards::is_exact_tensor(index[place].object)) continue;
    const ir::TensorType type = observed_type(index[place]);
    if (!type.sizes.empty() || type.dtype != ir::DType::kInt64 ||
        type.device.kind != ir::DeviceKind::kCpu)
      continue;
    expect_no_interception(t, index[place]);
    t.tensors.guard(index[place]);
    return stand_in(t, "standins.subscript_by_item",
                    a.after({callee, t.heap.new_tuple(index), t.values.integer(place)}));
  }
  return call_torch(t, Kind::kTensorOperation, callee, a);
}

// Whether `standins.call_with_sizes_read` would replace a tensor in this argument by its number.
bool has_size_to_read(Value argument) {
  const auto is_number = [](PyObject* object) {
    if (!is_exactly(object, "torch.Tensor")) return false;
    const ir::TensorType type = observed_type({ir::kNoValue, object});
    return type.sizes.empty() && type.dtype == ir::DType::kInt64;
  };
  PyObject* object = argument.object;
  return PyList_CheckExact(object) || PyTuple_CheckExact(object)
             ? std::ranges::any_of(items_of(object), is_number)
             : is_number(object);
}

// Where torch wants a size, it reads one that is given as a tensor.
Outcome model_size_taker(Tracer& t, Value callee, const Arguments& a) {
  const size_t first = PyCFunction_Check(callee.object) ? 0 : 1;
  const auto sizes = std::span(a.values).first(a.positional()).subspan(first);
  if (std::ranges::none_of(sizes, has_size_to_read))
    return call_torch(t, Kind::kTensorOperation, callee, a);
  t.values.guard_thread_state();
  if (!guards::operators_are_plain() || (first == 1 && overrides_torch_functions(t, a[0])))
    throw Decline{"a mode or subclass may intercept it"};
  return stand_in(t, "standins.call_with_sizes_read",
                  a.after({callee, t.values.integer(static_cast<Py_ssize_t>(first))}));
}

Outcome model_item(Tracer& t, Value callee, const Arguments& a) {
  if (a.size() == 1 && guards::is_exact_tensor(a[0].object)) {
    expect_no_interception(t, a[0]);
    t.tensors.guard(a[0]);
    if (const Value item = t.memory.read_item(a[0])) return item;
  }
  return call_torch(t, Kind::kTensorOperation, callee, a);
}

// Autograd has to make the node and run `forward` itself, so that is compiled on its own.
Outcome model_apply_function(Tracer& t, Value /*callee*/, const Arguments& a) {
  t.values.guard_thread_state();
  if (!guards::operators_are_plain()) throw Decline{"a torch mode or transform is active"};
  const RecordingOptions& options = t.values.options();
  const Value compiler = options.backend != nullptr ? t.values.constant(options.backend)
                                                    : t.values.boolean(options.fuse);
  return run_residual(t, {t.values.known("standins.apply_with_compiled_forward"),
                          a.after({compiler}), Reach::kAnything,
                          "it is a custom autograd Function, whose forward has traces of its own"});
}

// `int(x)` and `float(x)` are `x.item()` converted, unless they raise or warn.
Outcome model_conversion(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  const ir::TensorType type = observed_type(a[0]);
  if (!guards::is_exact_tensor(a[0].object) || type.requires_grad || !ir::is_known(type.dtype) ||
      ir::element_count(type.sizes) != 1) {
    return call_torch(t, Kind::kTensorOperation, callee, a);
  }
  expect_no_interception(t, a[0]);
  t.tensors.guard(a[0]);
  const bool is_int = is_known(callee.object, "torch._C.TensorBase.__int__");
  return stand_in(
      t, "standins.converted_item",
      {t.values.known(is_int ? "int" : "float"), t.values.known("torch._C.TensorBase.item"), a[0]});
}

// Torch may otherwise call a custom operator without the dispatcher, where it would not be seen.
Outcome model_call_overload(Tracer& t, Value /*callee*/, const Arguments& a) {
  return stand_in(t, "standins.call_through_dispatcher", a);
}

Outcome model_has_torch_function(Tracer& t, Value callee, const Arguments& a) {
  Values candidates = a.values;
  if (is_known(callee.object, "torch._C._has_torch_function")) {
    a.expect(1);
    t.values.guard_type(a[0]);
    if (!is_list_or_tuple(a[0])) throw Decline{"it is passed " + label_of(a[0].object)};
    candidates = t.heap.items(a[0]);
  }
  t.values.guard_thread_state();
  for (const Value candidate : candidates) {
    // Objects of other classes could have a `__torch_function__` of their own.
    const bool has_fixed_attributes = t.values.guard_type(candidate)->tp_dictoffset == 0 &&
                                      !find_special(t, candidate, "__getattr__");
    find_special(t, candidate, "__torch_function__");  // Torch is about to look.
    if (!has_fixed_attributes && !guards::is_tensor(candidate.object)) {
      throw Decline{"it is passed " + label_of(candidate.object)};
    }
  }
  return thaw(t, a.pass_or_decline(callee.object).get());
}

// Operators record the grad mode that they saw, so changing it need not end the graph.
Outcome model_set_grad_enabled(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  if (!PyBool_Check(a[0].object)) throw Decline{"it raises"};
  t.values.specialize(a[0]);
  t.values.guard_thread_state();
  if (!guards::operators_are_plain()) throw Decline{"a mode may intercept it"};
  t.values.write(callee, a);
  if (has_backend(t)) ++t.part.effects_at_start;  // Its graph does it too.
  return t.values.none();
}

}  // namespace

Outcome call_torch(Tracer& t, Kind kind, Value callee, const Arguments& arguments) {
  t.values.guard_thread_state();
  if (!guards::operators_are_plain()) throw Decline{"a torch mode or transform is active"};
  const TorchArguments scanned(t, arguments);
  Values overriding = scanned.tensors;
  std::erase_if(overriding, [&](Value tensor) { return !overrides_torch_functions(t, tensor); });
  if (!overriding.empty()) return call_override(t, kind, callee, arguments, overriding);

  if (kind == Kind::kTensorLiteral) {
    const size_t own = PyCFunction_Check(callee.object) ? 0 : 1;
    if (scanned.tensors.size() > own) throw Decline{"its data holds tensors"};
    if (!scanned.varying.empty() || !scanned.nested_varying.empty()) {
      return run_residual(t, {callee, arguments, Reach::kNothing, "its data varies"});
    }
  }
  // Each of them may be 0, 1 or more, and each combination would need a trace.
  if (scanned.nested_unknowns >= kManyUnknowns &&
      t.values.options().places.is_unsteady(t.frames.place())) {
    throw Decline{"it is passed many sizes that vary independently"};
  }
  for (const Value tensor : scanned.tensors) t.tensors.guard(tensor);
  for (const size_t index : scanned.varying) {
    if (kind == Kind::kTensorMetadata || !t.values.is_available(arguments[index])) {
      t.values.specialize(arguments[index]);
    }
  }
  if (kind != Kind::kTensorMetadata) return run_and_capture(t, kind, callee, arguments, scanned);
  for (const Value number : scanned.nested_varying) t.values.specialize(number);
  if (const PyRef answer = arguments.ask(callee.object)) {
    const Value symbolic = answer_with_sizes(t, callee, arguments, answer.get());
    return symbolic ? symbolic : thaw(t, answer.get());
  }
  dismiss_error();
  return run_residual(t, {callee, arguments, Reach::kNothing, "it raises"});
}

void expect_no_interception(Tracer& t, Value tensor) {
  t.values.guard_thread_state();
  if (!guards::operators_are_plain() || overrides_torch_functions(t, tensor)) {
    throw Decline{"a mode or subclass may intercept it"};
  }
}

Outcome get_tensor_property(Tracer& t, Value descriptor, Value tensor) {
  const Value getter = getter_of(t, descriptor);
  const Rule* rule = Rules::instance().find(descriptor.object);
  if (rule != nullptr && rule->kind != Kind::kQuery)
    return call_torch(t, rule->kind, getter, {tensor});
  expect_no_interception(t, tensor);
  if (rule != nullptr && !t.values.is_fresh(tensor) && guards::is_leaf(tensor.object)) {
    return query_tensor(t, getter, tensor);
  }
  return run_residual(
      t, {getter, {tensor}, Reach::kNothing, "it reads " + label_of(descriptor.object)});
}

void add_tensor_models(Rules& rules) {
  rules.add("torch._C.TensorBase.tolist", model_tolist);
  rules.add("torch._C.TensorBase.__int__, torch._C.TensorBase.__float__", model_conversion);
  rules.add("TENSOR_SUBSCRIPTS", model_subscript);
  rules.add("SIZE_TAKERS", model_size_taker);
  rules.add("torch._C.TensorBase.item", model_item);
  rules.add("APPLY_FUNCTION", model_apply_function);
  rules.add("torch._ops.OpOverload.__call__", model_call_overload);
  rules.add("HAS_TORCH_FUNCTION", model_has_torch_function);
  rules.add("torch._C._set_grad_enabled", model_set_grad_enabled);
}

}  // namespace framejit::tracer
