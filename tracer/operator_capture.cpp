#include "tracer/operator_capture.h"

#include <algorithm>

#include <ranges>
#include <unordered_set>

#include "guards/objects.h"
#include "guards/tensors.h"
#include "ir/layout.h"
#include "tracer/backend_capture.h"
#include "tracer/symbolic_calls.h"

namespace framejit::tracer {
namespace {

using ir::Op;

constexpr double kLargestExactInteger = 0x1p53;
constexpr const char* kOpenStructure = "what it returns may differ in structure between calls";

bool has_untyped_result(const ObservedCall& observed) {
  return std::ranges::any_of(observed.call.results, [](const ir::Result& r) { return !r.type; });
}

bool only_returns_its_operand(const ObservedCall& observed) {
  const ir::Call& call = observed.call;
  return call.writes.empty() && call.results.size() == 1 && call.results[0].alias &&
         call.results[0].alias->is_same_tensor && !observed.may_run_python && !call.is_random;
}

}  // namespace

OperatorCapture::OperatorCapture(Tracer& t, const Values& tensors, std::vector<ObservedCall>& calls)
    : t_(t), calls_(calls), arguments_(tensors) {
  for (const Value tensor : tensors) tensors_[id_of_tensor(tensor.object)] = tensor;
}

std::string OperatorCapture::find_obstacle(PyObject* result) const {
  std::unordered_set<TensorId> made;
  for (const ObservedCall& observed : calls_) {
    if (!observed.obstacle.empty()) return observed.obstacle;
    if (observed.has_open_structure && !(has_backend(t_) && calls_.size() == 1))
      return kOpenStructure;
    if (has_untyped_result(observed) && &observed != &calls_.back()) return "it reads tensor data";
    for (const TensorId operand : observed.operands) {
      if (!tensors_.contains(operand) && !made.contains(operand) && !observed.literal) {
        return "it uses a tensor that was not passed to it";
      }
    }
    made.insert(observed.results.begin(), observed.results.end());
  }
  if (!is_accounted_for(result)) return "its result is not that of an operator";
  return {};
}

bool OperatorCapture::is_accounted_for(PyObject* result) const {
  if (result == Py_None) return true;
  if (PyList_CheckExact(result) || PyTuple_CheckExact(result) ||
      (PyTuple_Check(result) &&
       std::string_view(Py_TYPE(result)->tp_name).starts_with("torch.return_types."))) {
    return std::ranges::all_of(items_of(result), [&](PyObject* item) {
      return !is_plain(item) && is_accounted_for(item);
    });
  }
  if (!guards::is_tensor(result)) {
    return !calls_.empty() && calls_.back().number && calls_.back().results.size() == 1 &&
           guards::is_same_value(result, calls_.back().number.get());
  }
  const TensorId id = id_of_tensor(result);
  const auto actual = guards::describe(guards::unwrap(result));
  for (const ObservedCall& observed : calls_ | std::views::reverse) {
    const auto made = std::ranges::find(observed.results, id);
    if (made == observed.results.end()) continue;
    // A binding can go on after its operator: `requires_grad=True` is not an argument of any.
    const auto& type = observed.call.results[made - observed.results.begin()].type;
    const bool is_as_made = !type || (actual && actual->type == *type);
    return is_as_made && (tensors_.contains(id) || is_exactly(result, "torch.Tensor"));
  }
  return tensors_.contains(id);
}

std::string OperatorCapture::infer_for_backend(PyObject* result, std::string obstacle) {
  if (!has_backend(t_) || calls_.size() != 1) return obstacle;
  ObservedCall& observed = calls_[0];
  const bool lacks_types = obstacle.empty() ? observed.is_custom || has_untyped_result(observed)
                                            : obstacle.starts_with("no rule");
  if (!lacks_types) return obstacle;
  if (guards::has_saved_tensor_hooks() || !infer_with_fake_kernel(t_, observed, numbers_, result))
    return observed.has_open_structure ? kOpenStructure : obstacle;
  // As under torch.compile, its schema is taken to say all that it changes.
  observed.may_run_python = false;
  return {};
}

bool OperatorCapture::writes_outside_part(const ObservedCall& observed) const {
  if (observed.call.writes.empty()) return false;
  // What is written may be a view that this same call has made of any of its arguments.
  const auto is_outside = [&](const auto& tensor) {
    return !t_.part.own_memory.contains(tensor.second.id);
  };
  return std::ranges::any_of(observed.call.writes, [&](uint32_t position) {
    const auto known = tensors_.find(observed.operands[position]);
    return known != tensors_.end() ? is_outside(*known) : std::ranges::any_of(tensors_, is_outside);
  });
}

bool OperatorCapture::is_irreversible() const {
  return any_call([&](const ObservedCall& observed) {
    return observed.call.is_random || writes_outside_part(observed);
  });
}

void OperatorCapture::start_part(bool is_protected) {
  const ir::ValueId start =
      t_.values.emit(Op::kCheckpoint, t_.values.add_snapshot(t_.frames.before_instruction()), {});
  t_.part = {t_.values.segment(), t_.values.visible_effects(), is_protected, start};
}

// A backend wants one graph, so an error is raised at the graph's start unless that would miss a
// handler or a store. The stores before a checkpoint are done there.
bool OperatorCapture::needs_checkpoint_for_backend() {
  const GraphPart& part = t_.part;
  if (!t_.values.segment_has_operators() || !is_for_backend_) return true;
  const bool has_stores = part.effects_at_start != t_.values.visible_effects();
  if (has_stores && any_call(&ObservedCall::is_custom)) return true;  // It may read them.
  // A graph that presumes has to be one that eager can run again.
  if (part.is_committed ? any_call(is_presumed) : is_irreversible() && part_presumes(t_))
    return true;
  if (!part.is_committed && !is_irreversible()) return false;
  const bool may_raise = any_call([](const ObservedCall& each) { return each.call.may_raise; });
  return ((has_stores && may_raise) || part.is_protected_at_start || could_be_caught(t_)) &&
         needs_checkpoint();
}

// Once a part has done what cannot be done again, a failure cannot go back to its snapshot.
// Where guards can rule the failures out, the graph need not be cut.
bool OperatorCapture::needs_checkpoint() {
  // Autograd refuses writes to leaves and to some views, which the types of inputs do not show.
  // It never hears of a batch norm's writes to its statistics.
  const auto autograd_may_refuse = [&](const ObservedCall& observed) {
    return observed.call.grad_enabled && observed.call.name != "aten::batch_norm" &&
           writes_outside_part(observed) &&
           std::ranges::any_of(observed.operand_types, &ir::TensorType::requires_grad);
  };
  if (any_call(autograd_may_refuse)) return true;
  const bool is_single = calls_.size() == 1 && !calls_[0].literal;
  if (any_call([](const ObservedCall& observed) { return observed.call.may_raise; }) &&
      !(is_single && rule_out_large_numbers(calls_[0]))) {
    return true;
  }
  // Cutting the graph for an unlikely error pays only if the program could tell where it was
  // raised.
  const bool could_tell = t_.part.is_protected_at_start || t_.frames.is_protected() ||
                          t_.part.effects_at_start != t_.values.visible_effects();
  return could_tell && any_call(&ObservedCall::rarely_raises) &&
         !(is_single && calls_[0].raises_only_on_overlap &&
           t_.memory.rule_out_overlap(calls_[0], operands_of(calls_[0])));
}

bool OperatorCapture::rule_out_large_numbers(ObservedCall& observed) {
  if (!observed.raises_only_on_numbers) return false;
  double largest = kLargestExactInteger;
  for (const ir::TensorType& type : observed.operand_types) {
    if (!ir::is_known(type.dtype) || !ir::is_floating(type.dtype)) return false;
    largest = std::min(largest, ir::largest_finite(type.dtype));
  }
  // One object for the usual limit, so that a number is checked once.
  const Value limit = largest == kLargestExactInteger
                          ? t_.values.known("2.0**53")
                          : t_.values.constant(PyRef::check(PyFloat_FromDouble(largest)));
  const Value is_within = t_.values.known("natives.is_within");
  for (const Value number : numbers_) {
    const Value answer = t_.values.query_unless(Py_False, is_within, {number, limit});
    if (!answer) return false;
    t_.values.specialize(answer);
  }
  observed.call.may_raise = false;
  return true;
}

Values OperatorCapture::operands_of(const ObservedCall& observed) const {
  Values operands;
  for (const TensorId operand : observed.operands) operands.push_back(tensors_.at(operand));
  return operands;
}

Value OperatorCapture::commit(PyObject* result) {
  if (any_call(&ObservedCall::depends_on_backend)) {
    t_.values.specialize(t_.values.query(t_.values.known("natives.backend_settings"), {}));
  }
  if (any_call(&ObservedCall::depends_on_cuda_device)) {
    t_.values.specialize(t_.values.query(t_.values.known("natives.current_cuda_device"), {}));
  }
  if (any_call(&ObservedCall::depends_on_tf32)) {
    t_.values.specialize(t_.values.query(t_.values.known("natives.allows_tf32"), {}));
  }
  GraphPart& part = t_.part;
  const auto follow_segment = [&] {
    if (part.segment == t_.values.segment()) return;
    part = {t_.values.segment(), 0, t_.values.is_segment_protected()};
  };
  follow_segment();
  const bool is_barrier = any_call([&](const ObservedCall& observed) {
    return observed.may_run_python ||
           (observed.changes_requires_grad && writes_outside_part(observed));
  });
  if (has_backend(t_)) {
    // Left to torch: what reads data, as `item` and `nonzero` do, and what hooks see being saved.
    const bool calls_hooks = is_barrier && guards::has_saved_tensor_hooks();
    is_for_backend_ = !calls_hooks && !any_call([](const ObservedCall& observed) {
      return !observed.is_custom && has_untyped_result(observed);
    });
    if (calls_hooks) t_.values.flush();
    if (needs_checkpoint_for_backend()) start_part(could_be_caught(t_));
  } else if (is_barrier) {
    t_.values.flush();
    follow_segment();
  } else if ((part.is_committed || is_irreversible()) && needs_checkpoint()) {
    start_part(t_.frames.is_protected());
  }
  follow_segment();
  part.is_committed = part.is_committed || is_irreversible();
  ends_segment_ = is_barrier || any_call(has_untyped_result);

  t_.values.note_action();
  for (ObservedCall& observed : calls_) emit(observed, result);
  const Value value = define_result(result);
  if (ends_segment_) {
    if (is_barrier || any_call(&ObservedCall::may_return_operand)) {
      for (const Value tensor : arguments_) t_.values.escape(tensor);
    }
    end_segment_at_call(t_, is_barrier ? Reach::kAnything : Reach::kNothing);
    resume_after_call(t_, ir::Resume::kDeliver, value);
  }
  return value;
}

void OperatorCapture::emit(ObservedCall& observed, PyObject* call_result) {
  ++t_.values.recording().recorded_ops;
  if (only_returns_its_operand(observed)) return;
  if (observed.literal) tensors_[observed.operands[0]] = t_.values.constant(observed.literal);
  Values operands = operands_of(observed);
  t_.memory.note(observed, operands);
  ir::Operation operation{observed.call,
                          {observed.operand_types.begin(), observed.operand_types.end()}};
  for (const Value number : numbers_) {
    operands.push_back(number);
    operation.operand_types.emplace_back(PyFloat_Check(number.object) ? ir::NumberKind::kFloat
                                                                      : ir::NumberKind::kInt);
  }
  std::vector<ir::Operation>& operations = t_.values.recording().trace.operations;
  operations.push_back(std::move(operation));
  const Value made{t_.values.emit(Op::kOperator, std::ssize(operations) - 1, operands)};
  if (is_for_backend_)
    note_operator(t_, made.id, operands, &observed == &calls_.back() ? call_result : nullptr);

  for (size_t index = 0; index < observed.results.size(); ++index) {
    const ir::Result& result = observed.call.results[index];
    if (result.alias && result.alias->is_same_tensor) continue;
    const ir::ValueId id = t_.values.emit(Op::kResult, static_cast<int64_t>(index), {made});
    if (observed.results[index] == nullptr) {
      number_result_ = id;
      continue;
    }
    tensors_[observed.results[index]] = {id};
    is_linked_to_arguments_ = is_linked_to_arguments_ || result.alias || observed.call.is_opaque ||
                              (result.type && result.type->requires_grad);
    if (result.alias ? t_.part.own_memory.contains(operands[result.alias->operand].id)
                     : !observed.may_return_operand) {
      t_.part.own_memory.insert(id);
    }
    if (result.type)
      t_.bytes_since_release +=
          ir::element_count(result.type->sizes).hint() * int64_t{sizeof(float)};
  }
}

Value OperatorCapture::define_result(PyObject* result) {
  if (result == Py_None) return t_.values.none();
  if (is_plain(result)) return t_.values.define_late(number_result_, PyRef::borrow(result), false);
  if (guards::is_tensor(result)) {
    Value& tensor = tensors_.at(id_of_tensor(result));
    if (tensor) return tensor;
    // Any operator that is not ATen's might hand back a tensor that the trace knows by another
    // name.
    const ObservedCall& last = calls_.back();
    tensor = t_.values.define_late(tensor.id, PyRef::borrow(result),
                                   !last.may_run_python && !last.may_return_operand);
    if (has_untyped_result(last)) t_.tensors.presume(tensor, likely_varying_dims(last, result));
    if (is_linked_to_arguments_) {
      for (const Value argument : arguments_) t_.values.add_held(tensor, argument);
    }
    return tensor;
  }
  Values items;
  for (PyObject* item : items_of(result)) items.push_back(define_result(item));
  if (PyList_Check(result)) return t_.heap.new_list(items);
  const Value tuple = t_.heap.new_tuple(items);
  if (PyTuple_CheckExact(result)) return tuple;
  const Value named = t_.values.allocate(t_.values.constant(as_object(Py_TYPE(result))), {tuple});
  t_.heap.remember_items(named, items);
  return named;
}

}  // namespace framejit::tracer
