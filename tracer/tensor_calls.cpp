// Calls of torch's C functions.
#include <algorithm>

#include "guards/tensors.h"
#include "tracer/cpython/layout.h"
#include "tracer/operator_capture.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

constexpr int kDeepestNesting = 16;

// The arguments of a call into torch, with everything but tensors and varying numbers guarded.
struct TorchArguments {
  Values tensors;
  std::vector<size_t> varying;  // which of the arguments themselves
  Values nested_varying;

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
  static bool is_number(Value value) {
    return PyLong_CheckExact(value.object) || PyFloat_CheckExact(value.object);
  }

  static bool is_numpy_scalar(Value value) {
    const std::string_view name = value.type()->tp_name;
    return name == "numpy.float64" || name.starts_with("numpy.int");
  }

  void add(Tracer& t, Value value, int depth) {
    if (is_number(value) && t.values.keep_varying(value)) return nested_varying.push_back(value);
    if (is_plain(value.object)) return t.values.specialize(value);
    if (is_listed(value.object, "bool, int, float") ||
        (is_enum_member(value.object) && PyLong_Check(value.object))) {
      return t.values.guard_identity(value);
    }
    if (is_numpy_scalar(value) && !t.values.has_many_values(value))
      return t.values.specialize(value);
    t.values.guard_type(value);
    if (guards::is_tensor(value.object)) return tensors.push_back(value);
    if (PySlice_Check(value.object)) {
      for (const Py_ssize_t offset :
           {cpython::kSliceStart, cpython::kSliceStop, cpython::kSliceStep}) {
        add(t, t.heap.fixed_field(value, offset), depth + 1);
      }
    } else if (is_list_or_tuple(value) && depth < kDeepestNesting) {
      for (const Value item : t.heap.items(value)) add(t, item, depth + 1);
    } else {
      throw Decline{"it is passed " + label_of(value.object)};
    }
  }
};

void guard_tensor(Tracer& t, Value tensor) {
  const bool is_made_here = t.values.is_fresh(tensor) && !t.values.is_available(tensor);
  if (is_made_here || t.guarded_tensors.contains(tensor.id)) return;
  const auto description = guards::describe(guards::unwrap(tensor.object));
  if (!description) throw Decline{"it is passed a tensor that is not plain and strided"};
  std::vector<ir::TensorGuard>& all = t.values.recording().trace.tensor_guards;
  all.push_back(*description);
  t.values.guard(ir::Op::kGuardTensor, std::ssize(all) - 1, {tensor});
  t.guarded_tensors.insert(tensor.id);
}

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
  if (!is_consulted || !function || std::ranges::any_of(overriding, has_other_class)) {
    throw Decline{"a tensor subclass overrides it"};
  }
  return stand_in(t, "standins.torch_function", arguments.after({function, overriding[0]}));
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
  if (result) {
    OperatorCapture capture(t, scanned.tensors, observer->calls());
    residual.reason = capture.find_obstacle(result.get());
    if (observer->count() == 0 && kind != Kind::kTensorIdentity)
      residual.reason = "it reaches no operator";
    Values unmatched = scanned.nested_varying;
    for (const size_t index : scanned.varying) {
      if (residual.reason.empty() && !capture.pass_number(arguments, index)) {
        unmatched.push_back(arguments[index]);
      }
    }
    // An int here is mostly a size or an index, whose every value needs its own kernels anyway.
    if (residual.reason.empty() &&
        std::ranges::any_of(unmatched, [](Value number) { return PyFloat_Check(number.object); })) {
      residual.reason = "it is passed a float that varies";
    }
    const auto has_many_values = [&](Value number) { return t.values.has_many_values(number); };
    if (residual.reason.empty() && std::ranges::count_if(unmatched, has_many_values) > 0) {
      residual.reason = "it is passed an int that has had many values";
    }
    if (residual.reason.empty()) {
      for (const Value number : unmatched) t.values.specialize(number);
      return capture.commit(result.get());
    }
  }
  t.values.recording().missed_ops += observer->count();
  return record_residual(t, residual, std::move(result));
}

// The dimension that the first varying int of a basic index selects in, and its place in the index.
std::optional<std::pair<Py_ssize_t, Py_ssize_t>> find_varying_index(Tracer& t,
                                                                    const Values& index) {
  const auto is_basic = [](Value part) {
    return PyLong_CheckExact(part.object) || PySlice_Check(part.object);
  };
  const bool counts_from_end = !index.empty() && index[0].object == Py_Ellipsis;
  if (!std::all_of(index.begin() + (counts_from_end ? 1 : 0), index.end(), is_basic))
    return std::nullopt;
  for (Py_ssize_t place = 0; place < std::ssize(index); ++place) {
    if (!PyLong_CheckExact(index[place].object) || !t.values.keep_varying(index[place])) continue;
    for (const Value part : index) t.values.guard_type(part);
    return std::pair{counts_from_end ? place - std::ssize(index) : place, place};
  }
  return std::nullopt;
}

// `x[i]` and `x[i] = y` become a `select`, which takes `i` at run time.
Outcome model_subscript(Tracer& t, Value callee, const Arguments& a) {
  if (a.size() > 1 && guards::is_exact_tensor(a[0].object)) {
    const Values index =
        t.values.guard_type(a[1]) == &PyTuple_Type ? t.heap.items(a[1]) : Values{a[1]};
    if (const auto found = find_varying_index(t, index)) {
      Values rest = index;
      rest.erase(rest.begin() + found->second);
      return stand_in(t, "standins.subscript_by_select",
                      a.after({callee, t.values.integer(found->first), index[found->second],
                               t.heap.new_tuple(rest)}));
    }
  }
  return call_torch(t, Kind::kTensorOperation, callee, a);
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
  if (const PyRef answer = a.pass_to(callee.object)) return thaw(t, answer.get());
  PyErr_Clear();
  throw Decline{"it raises"};
}

// Operators record the grad mode that they saw, so changing it need not end the graph.
Outcome model_set_grad_enabled(Tracer& t, Value callee, const Arguments& a) {
  a.expect(1);
  if (!PyBool_Check(a[0].object)) throw Decline{"it raises"};
  t.values.specialize(a[0]);
  t.values.guard_thread_state();
  if (!guards::operators_are_plain()) throw Decline{"a mode may intercept it"};
  t.values.write(callee, a);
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
  for (const Value tensor : scanned.tensors) guard_tensor(t, tensor);
  for (const size_t index : scanned.varying) {
    if (kind == Kind::kTensorMetadata || !t.values.is_available(arguments[index])) {
      t.values.specialize(arguments[index]);
    }
  }
  if (kind != Kind::kTensorMetadata) return run_and_capture(t, kind, callee, arguments, scanned);
  for (const Value number : scanned.nested_varying) t.values.specialize(number);
  if (const PyRef answer = arguments.pass_to(callee.object)) return thaw(t, answer.get());
  PyErr_Clear();
  return run_residual(t, {callee, arguments, Reach::kNothing, "it raises"});
}

void expect_no_interception(Tracer& t, Value tensor) {
  t.values.guard_thread_state();
  if (!guards::operators_are_plain() || overrides_torch_functions(t, tensor)) {
    throw Decline{"a mode or subclass may intercept it"};
  }
}

Outcome get_tensor_property(Tracer& t, Value descriptor, Value tensor) {
  const Value getter =
      t.values.constant(PyRef::check(PyObject_GetAttr(descriptor.object, intern("__get__"))));
  const Rule* rule = Rules::instance().find(descriptor.object);
  if (rule != nullptr && rule->kind != Kind::kQuery)
    return call_torch(t, rule->kind, getter, {tensor});
  expect_no_interception(t, tensor);
  if (rule != nullptr && !t.values.is_fresh(tensor) && guards::is_leaf(tensor.object)) {
    return t.values.query(getter, {tensor}, Builder::Reuse::kNever);
  }
  return run_residual(
      t, {getter, {tensor}, Reach::kNothing, "it reads " + label_of(descriptor.object)});
}

void add_tensor_models(Rules& rules) {
  rules.add("torch._C.TensorBase.__getitem__, torch._C.TensorBase.__setitem__", model_subscript);
  rules.add("HAS_TORCH_FUNCTION", model_has_torch_function);
  rules.add("torch._C._set_grad_enabled", model_set_grad_enabled);
}

}  // namespace framejit::tracer
