#include "runtime/boxed_call.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/cuda/device_scope.h"

namespace framejit::runtime {
namespace {

// How to box one argument.
struct Recipe {
  enum class Kind : uint8_t { kConstant, kTensor, kInt, kFloat, kSize, kList };

  Kind kind = Kind::kConstant;
  c10::IValue constant;
  uint32_t value = 0;  // a graph value, or a size's slot
  c10::TypePtr type;   // of a run-time number, or of a list's items
  std::vector<Recipe> items;
};

c10::TypePtr without_optional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

c10::IValue box_number(const c10::Scalar& number, const c10::Type& type) {
  if (type.kind() == c10::TypeKind::FloatType) return number.toDouble();
  if (type.kind() != c10::TypeKind::TensorType) return number;
  at::Tensor wrapped = at::detail::scalar_tensor_static(number, number.type(), at::kCPU);
  wrapped.unsafeGetTensorImpl()->set_wrapped_number(true);
  return wrapped;
}

c10::IValue box(const Recipe& recipe, const GraphInput* values, const int64_t* sizes) {
  switch (recipe.kind) {
    case Recipe::Kind::kConstant:
      return recipe.constant;
    case Recipe::Kind::kTensor:
      return *values[recipe.value].tensor;
    case Recipe::Kind::kInt:
      return box_number(values[recipe.value].integer, *recipe.type);
    case Recipe::Kind::kFloat:
      return box_number(values[recipe.value].real, *recipe.type);
    case Recipe::Kind::kSize:
      return box_number(sizes[recipe.value], *recipe.type);
    case Recipe::Kind::kList:
      break;
  }
  c10::impl::GenericList list(recipe.type);
  list.reserve(recipe.items.size());
  for (const Recipe& item : recipe.items) list.push_back(box(item, values, sizes));
  return list;
}

Recipe constant(c10::IValue value) { return {.constant = std::move(value)}; }

struct RecipeWriter {
  const ir::Graph::Node& node;
  const std::vector<ir::Graph::Input>& inputs;
  ir::SizeProgram& sizes;
  c10::TypePtr declared;

  [[nodiscard]] Recipe number(const c10::Scalar& value) const {
    return constant(box_number(value, *without_optional(declared)));
  }

  Recipe operator()(std::monostate /*none*/) const {
    return declared->kind() == c10::TypeKind::TensorType ? constant(at::Tensor()) : Recipe{};
  }
  Recipe operator()(bool value) const { return number(value); }
  Recipe operator()(int64_t value) const { return number(value); }
  Recipe operator()(const ir::Size& size) const {
    return {
        .kind = Recipe::Kind::kSize, .value = sizes.add(size), .type = without_optional(declared)};
  }
  Recipe operator()(double value) const { return number(value); }
  Recipe operator()(const std::string& value) const { return constant(value); }
  Recipe operator()(ir::Device device) const { return constant(cuda::torch_device(device)); }

  Recipe operator()(ir::Operand operand) const {
    const ir::GraphValue value = node.operands[operand.position];
    const auto* kind =
        value < inputs.size() ? std::get_if<ir::NumberKind>(&inputs[value]) : nullptr;
    if (kind == nullptr) return {.kind = Recipe::Kind::kTensor, .value = value};
    return {.kind = *kind == ir::NumberKind::kInt ? Recipe::Kind::kInt : Recipe::Kind::kFloat,
            .value = value,
            .type = without_optional(declared)};
  }

  Recipe operator()(const ir::Argument::List& items) const {
    const auto list_type = without_optional(declared)->cast<c10::ListType>();
    if (!list_type) throw std::logic_error("framejit: " + node.call.name + " takes no list here");
    Recipe list{.kind = Recipe::Kind::kList, .type = list_type->getElementType()};
    for (const ir::Argument& item : items) {
      list.items.push_back(std::visit(RecipeWriter{node, inputs, sizes, list.type}, item.value));
    }
    const bool is_constant = std::ranges::all_of(
        list.items, [](const Recipe& item) { return item.kind == Recipe::Kind::kConstant; });
    // Another library's operator may change the list that it is given.
    return is_constant && node.call.name.starts_with("aten::")
               ? constant(box(list, nullptr, nullptr))
               : list;
  }
};

c10::OperatorHandle find_operator(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.substr(0, dot).c_str(),
                                                        overload.c_str());
}

bool is_tensor_list(const c10::IValue& value) { return value.isTensorList(); }

void flatten_tensor_lists(BoxedCall::Stack& stack) {
  BoxedCall::Stack flat;
  for (c10::IValue& item : stack) {
    if (item.isTensorList()) {
      flat.insert(flat.end(), item.toListRef().begin(), item.toListRef().end());
    } else {
      flat.push_back(std::move(item));
    }
  }
  stack.swap(flat);
}

}  // namespace

struct BoxedCall::Prepared {
  c10::OperatorHandle handle;
  std::vector<Recipe> arguments;
  size_t result_count;
  bool grad_enabled;
};

BoxedCall::BoxedCall(const ir::Graph::Node& node, const std::vector<ir::Graph::Input>& inputs,
                     ir::SizeProgram& sizes)
    : prepared_(new Prepared{
          find_operator(node.call.name), {}, node.call.results.size(), node.call.grad_enabled}) {
  // Autograd may save a wrapped constant, which it refuses to do with an inference tensor.
  const c10::InferenceMode ordinary_tensors(false);
  const auto& declared = prepared_->handle.schema().arguments();
  if (declared.size() != node.call.arguments.size()) {
    throw std::logic_error("framejit: wrong number of arguments for " + node.call.name);
  }
  for (size_t i = 0; i < declared.size(); ++i) {
    const RecipeWriter writer{node, inputs, sizes, declared[i].type()};
    prepared_->arguments.push_back(std::visit(writer, node.call.arguments[i].value));
  }
}

BoxedCall::BoxedCall(BoxedCall&&) noexcept = default;
BoxedCall& BoxedCall::operator=(BoxedCall&&) noexcept = default;
BoxedCall::~BoxedCall() = default;

void BoxedCall::run(const GraphInput* values, const int64_t* sizes, Stack& stack) const {
  stack.clear();
  stack.reserve(prepared_->arguments.size());
  for (const Recipe& recipe : prepared_->arguments) stack.push_back(box(recipe, values, sizes));
  const c10::AutoGradMode grad_mode(prepared_->grad_enabled);
  prepared_->handle.callBoxed(stack);
  if (std::ranges::any_of(stack, is_tensor_list)) flatten_tensor_lists(stack);
  TORCH_CHECK(stack.size() == prepared_->result_count,
              "framejit: ", prepared_->handle.schema().name(), " gave ", stack.size(),
              " results, but ", prepared_->result_count, " when it was recorded");
}

}  // namespace framejit::runtime
