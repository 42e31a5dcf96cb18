#include "tracer/dispatch_observer.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>
#include <set>

#include "guards/tensors.h"
#include "tracer/operator_traits.h"

namespace framejit::tracer {

// It has no kernels of its own, and lies above functorch, autocast and autograd.
constexpr auto kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

struct DispatchObserver::State {
  Mode mode = Mode::kCount;
  State* outer = nullptr;
  bool was_included = false;
  bool was_excluded = false;
  bool is_active = true;
  int64_t count = 0;
  std::vector<ObservedCall> calls;
  // Weak, since torch acts on how many owners a tensor has.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> addresses;
};

namespace {

thread_local DispatchObserver::State* active = nullptr;

// Python has to show an operator's warnings, so it has to be the one that calls it.
class WarningDetector final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    has_warned_ = true;
    outer_->process(warning);
  }
  [[nodiscard]] bool has_warned() const { return has_warned_; }

 private:
  c10::WarningHandler* outer_ = c10::WarningUtils::get_warning_handler();
  bool has_warned_ = false;
};

bool is_integral(const ir::TensorType& type) {
  return c10::isIntegralType(static_cast<c10::ScalarType>(type.dtype), /*includeBool=*/true);
}

// Turns one boxed call into an ObservedCall.
class CallReader {
 public:
  CallReader(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments)
      : op_(op), schema_(op.schema()), arguments_(arguments.vec()), name_(schema_.name()) {
    is_aten_ = name_.starts_with("aten::");
    name_.erase(0, is_aten_ ? name_.find("::") + 2 : 0);
    if (name_.ends_with('_') && !name_.ends_with("__")) name_.pop_back();
    call().name = c10::toString(op.operator_name());
    call().grad_enabled = c10::GradMode::is_enabled();
    for (size_t index = 0; index < arguments.size(); ++index) read_argument(index);
    if (has_hidden_effects(name_) || op.hasTag(at::Tag::inplace_view)) {
      observed_.obstacle = "it changes a tensor's metadata";
    }
  }

  ObservedCall finish(c10::ArrayRef<c10::IValue> results, bool has_warned) {
    if (has_warned) observed_.obstacle = "it warns";
    observed_.has_sizes_from_data = has_sizes_from_data();
    if (observed_.has_sizes_from_data && !call().writes.empty()) {
      observed_.obstacle = "it may resize a tensor";  // Its `out` happened to fit this time.
    }
    const bool is_typed = is_aten_ && !depends_on_data();
    const auto is_one_tensor = [](const c10::Argument& result) {
      return result.type()->kind() == c10::TypeKind::TensorType && result.alias_info() == nullptr;
    };
    observed_.is_custom = !is_aten_;
    observed_.has_open_structure =
        !is_aten_ && !std::ranges::all_of(schema_.returns(), is_one_tensor);
    for (const c10::IValue& result : results) read_result(result, is_typed);
    for (const uint32_t written : call().writes) compare_after_write(written);
    classify();
    return std::move(observed_);
  }

  [[nodiscard]] const std::vector<at::Tensor>& tensors() const { return tensors_; }

 private:
  ir::Call& call() { return observed_.call; }

  [[nodiscard]] const c10::IValue* argument(std::string_view name) const {
    const std::optional<int> index = schema_.argumentIndexWithName(name);
    return index ? &arguments_[*index] : nullptr;
  }

  [[nodiscard]] bool is_false(std::string_view name) const {
    const c10::IValue* value = argument(name);
    return value != nullptr &&
           ((value->isBool() && !value->toBool()) || (value->isDouble() && value->toDouble() == 0));
  }

  void read_argument(size_t index) {
    const c10::Argument& formal = schema_.arguments()[index];
    // The schemas of the normalisations do not mention that they update their statistics.
    const bool is_written = (formal.alias_info() != nullptr && formal.alias_info()->isWrite()) ||
                            (formal.name().starts_with("running_") && !is_false("training") &&
                             !is_false("use_input_stats"));
    call().arguments.push_back(convert(arguments_[index], is_written));
    c10::TypePtr type = formal.real_type();
    if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
    const bool is_value = type->kind() == c10::TypeKind::NumberType ||
                          type->kind() == c10::TypeKind::TensorType ||
                          type->kind() == c10::TypeKind::FloatType;
    const bool may_vary =
        is_aten_ && (op_.hasTag(at::Tag::pointwise) || takes_varying_numbers(name_));
    if (const auto list = type->cast<c10::ListType>()) type = list->getElementType();
    const bool is_int =
        type->kind() == c10::TypeKind::IntType || type->kind() == c10::TypeKind::SymIntType;
    const bool takes_size =
        (is_int && !names_dimension(name_, formal.name())) ||
        (is_aten_ && name_ == "arange" && type->kind() == c10::TypeKind::NumberType);
    observed_.parameters.push_back({formal.name(), is_value && may_vary, takes_size,
                                    formal.kwarg_only(), is_int && !takes_size});
  }

  ir::Argument convert(const c10::IValue& value, bool is_written) {
    if (value.isNone()) return {};
    if (value.isBool()) return {value.toBool()};
    if (value.isInt()) return {value.toInt()};
    if (value.isDouble()) return {value.toDouble()};
    if (value.isString()) return {value.toStringRef()};
    if (value.isTensor()) return convert_tensor(value.toTensor(), is_written);
    if (value.isDevice()) {
      observed_.depends_on_cuda_device |= value.toDevice() == c10::Device(c10::kCUDA);
      return {ir::Device{static_cast<ir::DeviceKind>(value.toDevice().type()),
                         value.toDevice().index()}};
    }
    if (!value.isList()) {
      observed_.obstacle = "it takes a " + value.tagKind();
      return {};
    }
    ir::Argument::List items;
    for (const c10::IValue& item : value.toListRef()) items.push_back(convert(item, is_written));
    return {std::move(items)};
  }

  ir::Argument convert_tensor(const at::Tensor& tensor, bool is_written) {
    if (!tensor.defined()) return {};
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return convert(tensor.item(), false);
    const auto known = std::ranges::find(observed_.operands, tensor.unsafeGetTensorImpl());
    const auto position = static_cast<uint32_t>(known - observed_.operands.begin());
    if (known == observed_.operands.end()) {
      const std::optional<ir::TensorGuard> description = guards::describe(tensor);
      if (!description) observed_.obstacle = "it takes a tensor that is not plain";
      observed_.operands.push_back(tensor.unsafeGetTensorImpl());
      observed_.operand_types.push_back(description ? description->type : ir::TensorType{});
      tensors_.push_back(tensor);
    }
    if (is_written && std::ranges::count(call().writes, position) == 0)
      call().writes.push_back(position);
    return {ir::Operand{position}};
  }

  [[nodiscard]] bool has_sizes_from_data() const {
    if (observed_.call.name == "aten::repeat_interleave.self_int") return false;
    if (name_ == "index") {  // Only masks give a size of their own.
      return std::ranges::any_of(arguments_[1].toListRef(), [](const c10::IValue& index) {
        return index.isTensor() && index.toTensor().defined() &&
               index.toTensor().element_size() == 1;
      });
    }
    return op_.hasTag(at::Tag::dynamic_output_shape) || has_untagged_dynamic_shape(name_) ||
           observed_.call.name == "aten::where" ||
           observed_.call.name.starts_with("aten::repeat_interleave");
  }

  [[nodiscard]] bool depends_on_data() const {
    if (observed_.has_sizes_from_data || op_.hasTag(at::Tag::data_dependent_output)) return true;
    // Composite operators carry no tags, and some of them read sizes from integer tensors.
    return op_.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
           std::ranges::any_of(observed_.operand_types, is_integral) &&
           !op_.hasTag(at::Tag::pointwise) && !is_total(name_) && !only_indexes(name_) &&
           observed_.call.name != "aten::repeat_interleave.self_int";
  }

  void read_result(const c10::IValue& value, bool is_typed) {
    if (value.isList()) {
      observed_.returns_list = true;
      for (const c10::IValue& item : value.toListRef()) read_result(item, is_typed);
      return;
    }
    ir::Result& result = call().results.emplace_back();
    observed_.results.push_back(nullptr);
    if (value.isBool()) {
      observed_.number = PyRef::borrow(value.toBool() ? Py_True : Py_False);
    } else if (value.isInt()) {
      observed_.number = PyRef::check(PyLong_FromLongLong(value.toInt()));
    } else if (value.isDouble()) {
      observed_.number = PyRef::check(PyFloat_FromDouble(value.toDouble()));
    } else if (value.isTensor() && value.toTensor().defined()) {
      read_tensor_result(value.toTensor(), is_typed, result);
    } else if (!value.isTensor() && !value.isNone()) {
      observed_.obstacle = "it returns a " + value.tagKind();
    }
  }

  void read_tensor_result(const at::Tensor& tensor, bool is_typed, ir::Result& result) {
    observed_.results.back() = tensor.unsafeGetTensorImpl();
    const std::optional<ir::TensorGuard> description = guards::describe(tensor);
    const size_t operand_count = observed_.operands.size();
    tensors_.push_back(tensor);
    if (!description) return;
    for (uint32_t position = 0; position < operand_count; ++position) {
      const at::Tensor& operand = tensors_[position];
      const bool is_same = operand.is_same(tensor);
      if (!is_same && (result.alias || !operand.has_storage() || !operand.is_alias_of(tensor)))
        continue;
      result.alias = {position, tensor.storage_offset() - operand.storage_offset(), is_same};
      if (is_same) break;
    }
    const bool is_operand = result.alias && result.alias->is_same_tensor;
    if (is_operand && !is_aten_ && !observed_.has_open_structure)
      observed_.obstacle = "it returns its argument";
    // Such an offset is counted from the storage, not from the operand.
    const bool has_own_offset =
        argument("storage_offset") != nullptr && !argument("storage_offset")->isNone();
    result.type = description->type;
    if (!is_operand && (!is_typed || has_own_offset)) observed_.leave_untyped(result);
  }

  void compare_after_write(uint32_t position) {
    const std::optional<ir::TensorGuard> after = guards::describe(tensors_[position]);
    ir::TensorType before = observed_.operand_types[position];
    if (after && after->type.requires_grad != before.requires_grad) {
      observed_.changes_requires_grad = true;
      before.requires_grad = after->type.requires_grad;
    }
    if (!after || after->type != before) observed_.obstacle = "it resizes a tensor";
  }

  // Autodiff then goes by the results' types to tell whether the call builds an autograd graph.
  [[nodiscard]] bool may_be_differentiated() const {
    const std::vector<ir::Result>& results = observed_.call.results;
    const auto is_typed = [](const ir::Result& result) { return result.type.has_value(); };
    // It takes attention for the flash kernel wherever the arguments allow that.
    const bool avoids_flash =
        name_ == "scaled_dot_product_attention" && !at::globalContext().userEnabledFlashSDP();
    return !results.empty() && std::ranges::all_of(results, is_typed) && !avoids_flash &&
           (observed_.call.writes.empty() || results[0].type->requires_grad) &&
           !guards::has_saved_tensor_hooks();
  }

  // Such a call is left to autocast, which alone knows its casts and keeps those of weights.
  [[nodiscard]] bool may_be_autocast() const {
    std::set<c10::ScalarType> dtypes;
    for (const at::Tensor& tensor : tensors_) {
      if (tensor.is_floating_point()) dtypes.insert(tensor.scalar_type());
    }
    const c10::DispatchKeySet active_keys =
        c10::autocast_dispatch_keyset - c10::impl::tls_local_dispatch_key_set().excluded_;
    if (op_.hasKernelForAnyDispatchKey(active_keys)) return dtypes.size() > 1;
    if (!op_.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
        reaches_no_autocast(name_)) {
      return false;
    }
    return dtypes.size() > 1 ||
           !(op_.hasTag(at::Tag::pointwise) || shows_autocast_in_result(name_));
  }

  void classify() {
    ir::Call& made = call();
    const auto& types = observed_.operand_types;
    const bool builds_graph =
        made.grad_enabled && std::ranges::any_of(types, &ir::TensorType::requires_grad);
    const bool is_silent = is_false("train") || is_false("dropout_p") || is_false("dropout") ||
                           (name_.ends_with("dropout") && is_false("p"));
    made.is_opaque = made.is_opaque || (builds_graph && !may_be_differentiated()) ||
                     (guards::is_autocasting() && may_be_autocast()) || !is_aten_;
    observed_.may_run_python = !is_aten_ || (builds_graph && guards::has_saved_tensor_hooks());
    // Python may draw random numbers too, and must never be run twice.
    made.is_random =
        (op_.hasTag(at::Tag::nondeterministic_seeded) && !is_silent) || observed_.may_run_python;
    observed_.rarely_raises =
        builds_graph || (types.size() > 1 && (!made.writes.empty() || name_.ends_with("fill")));
    observed_.raises_only_on_overlap = !builds_graph && !name_.ends_with("fill");
    observed_.depends_on_backend = !op_.hasTag(at::Tag::pointwise);
    observed_.depends_on_tf32 = is_product(name_) && !types.empty() && types[0].device.is_cuda() &&
                                types[0].dtype == ir::DType::kFloat32;
    made.may_use_tf32 = observed_.depends_on_tf32 && guards::allows_tf32();
    const bool is_arithmetic =
        divides(name_) ? std::ranges::none_of(types, is_integral) : op_.hasTag(at::Tag::pointwise);
    made.may_raise = !(is_arithmetic || is_total(name_)) || observed_.may_run_python;
    observed_.raises_only_on_numbers = !made.may_raise && accepts_any_finite_number(name_);
  }

  const c10::OperatorHandle& op_;
  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue> arguments_;
  std::string name_;
  bool is_aten_ = false;
  std::vector<at::Tensor> tensors_;  // the operands, then the results
  ObservedCall observed_;
};

// `torch.tensor(data)` and index lists fill a tensor by hand, and then announce it like this.
ObservedCall literal_from(const at::Tensor& tensor) {
  ObservedCall observed;
  const std::optional<ir::TensorGuard> description = guards::describe(tensor);
  if (!description) {
    observed.obstacle = "it makes a tensor that is not plain";
    return observed;
  }
  observed.call = {.name = "aten::clone",
                   .arguments = {{ir::Operand{0}}, {}},
                   .results = {{description->type}},
                   .grad_enabled = c10::GradMode::is_enabled()};
  observed.literal = PyRef::check(guards::wrap(tensor.clone()));
  observed.operands = {id_of_tensor(observed.literal.get())};
  observed.operand_types = {description->type};
  observed.results = {tensor.unsafeGetTensorImpl()};
  return observed;
}

// Bindings release the GIL around operators, and the record holds Python objects.
class GilHolder {
 public:
  GilHolder() = default;
  GilHolder(const GilHolder&) = delete;
  GilHolder& operator=(const GilHolder&) = delete;
  ~GilHolder() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
};

void observe(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard hide(kKey);
  const auto run = [&] {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
  };
  DispatchObserver::State* state = active;
  if (state != nullptr) ++state->count;
  if (state == nullptr || state->mode == DispatchObserver::Mode::kCount) return run();

  const c10::FunctionSchema& schema = op.schema();
  if (schema.name() == "aten::lift_fresh") {
    run();
    const GilHolder gil;
    state->addresses.emplace_back(stack->back().toTensor().getIntrusivePtr());
    state->calls.push_back(literal_from(stack->back().toTensor()));
    return;
  }
  if (schema.name() == "aten::detach_" && !state->calls.empty() && state->calls.back().literal) {
    return run();  // The last step of making a literal, which has no history.
  }
  CallReader reader(op, torch::jit::last(*stack, schema.arguments().size()));
  WarningDetector warnings;
  {
    const c10::WarningUtils::WarningHandlerGuard detect(&warnings);
    run();
  }
  const GilHolder gil;
  state->calls.push_back(
      reader.finish(torch::jit::last(*stack, schema.returns().size()), warnings.has_warned()));
  for (const at::Tensor& tensor : reader.tensors())
    state->addresses.emplace_back(tensor.getIntrusivePtr());
}

}  // namespace

TensorId id_of_tensor(PyObject* tensor) { return guards::unwrap(tensor).unsafeGetTensorImpl(); }

DispatchObserver::DispatchObserver(Mode mode)
    : state_(new State{mode, active, c10::impl::tls_is_dispatch_key_included(kKey),
                       c10::impl::tls_is_dispatch_key_excluded(kKey)}) {
  active = state_.get();
  c10::impl::tls_set_dispatch_key_included(kKey, true);
  c10::impl::tls_set_dispatch_key_excluded(kKey, false);
}

DispatchObserver::~DispatchObserver() { stop(); }

void DispatchObserver::stop() {
  if (!std::exchange(state_->is_active, false)) return;
  active = state_->outer;
  c10::impl::tls_set_dispatch_key_included(kKey, state_->was_included);
  c10::impl::tls_set_dispatch_key_excluded(kKey, state_->was_excluded);
}

int64_t DispatchObserver::count() const { return state_->count; }

std::vector<ObservedCall>& DispatchObserver::calls() { return state_->calls; }

}  // namespace framejit::tracer

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&framejit::tracer::observe>());
}
