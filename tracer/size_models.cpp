// What Python code can do with sizes that vary: read them, compute with them and compare them.
#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>

#include "ir/layout.h"
#include "ir/shapes/infer.h"
#include "tracer/protocols.h"

namespace framejit::tracer {
namespace {

using ir::Size;

// Past this many factors, as in an unrolled hash function, an int is left to Python's arithmetic.
constexpr int kMostFactors = 48;
constexpr int64_t kHighestPower = 8;
constexpr int64_t kLongestShift = 32;

bool fits(const Size& size, int& factors_left) {
  if (size.is_constant()) return true;
  for (const ir::Term& term : size.terms()) {
    for (const ir::Factor& factor : term.factors) {
      const auto* quotient = std::get_if<ir::Quotient>(&factor);
      if (--factors_left < 0) return false;
      if (quotient != nullptr &&
          !(fits(quotient->dividend, factors_left) && fits(quotient->divisor, factors_left)))
        return false;
    }
  }
  return true;
}

// The name under which a dict of framejit._known lists a callee; empty if it does not.
std::string name_in(const char* table, Value callee) {
  PyObject* name = PyDict_GetItem(known_object(table), callee.object);
  return name == nullptr ? "" : utf8(name);
}

Builder::Arithmetic ring_operation(const std::string& name) {
  if (name == "add") return [](const Size& a, const Size& b) { return a + b; };
  if (name == "sub") return [](const Size& a, const Size& b) { return a - b; };
  if (name == "mul") return [](const Size& a, const Size& b) { return a * b; };
  return nullptr;
}

std::optional<ir::Condition> comparison(const std::string& name, const Size& a, const Size& b) {
  if (name == "lt") return a < b;
  if (name == "le") return a <= b;
  if (name == "gt") return a > b;
  if (name == "ge") return a >= b;
  if (name == "eq") return equal(a, b);
  if (name == "ne") return !equal(a, b);
  return std::nullopt;
}

std::optional<Size> binary(Builder& values, const std::string& name, const Size& a, const Size& b) {
  if (const Builder::Arithmetic operation = ring_operation(name)) return operation(a, b);
  if (name == "min") return values.decide(a <= b) ? a : b;
  if (name == "max") return values.decide(a >= b) ? a : b;
  if (name == "floordiv" || name == "mod") {
    if (values.decide(equal(b, 0))) return std::nullopt;
    return name == "mod" ? floor_mod(a, b) : floor_div(a, b);
  }
  if (!b.is_constant() || b.hint() < 0) return std::nullopt;
  if (name == "pow" && b.hint() <= kHighestPower) return ir::element_count(ir::Shape(b.hint(), a));
  if (b.hint() > kLongestShift) return std::nullopt;
  if (name == "lshift") return a * (int64_t{1} << b.hint());
  if (name == "rshift") return floor_div(a, int64_t{1} << b.hint());
  return std::nullopt;
}

std::optional<Size> unary(Builder& values, const std::string& name, const Size& a) {
  if (name == "pos") return a;
  if (name == "neg" || (name == "abs" && values.decide(a < 0))) return -a;
  return name == "abs" ? std::optional(a) : std::nullopt;
}

Value compute(Tracer& t, const std::string& name, const ir::Shape& operands) {
  const bool is_unary = operands.size() == 1;
  std::optional<ir::Condition> condition;
  if (!is_unary) condition = comparison(name, operands[0], operands[1]);
  if (is_unary && name == "truth") condition = !equal(operands[0], 0);
  if (condition) {
    t.frames.note(&Activation::last_comparison);
    return t.values.boolean(t.values.decide(*condition));
  }
  const std::optional<Size> result = is_unary ? unary(t.values, name, operands[0])
                                              : binary(t.values, name, operands[0], operands[1]);
  int factors_left = kMostFactors;
  return result && fits(*result, factors_left) ? t.values.box(*result) : Value{};
}

Values box_all(Tracer& t, const ir::Shape& sizes) {
  Values items;
  for (const Size& size : sizes) items.push_back(t.values.box(size));
  return items;
}

Value new_size(Tracer& t, const Values& items) {
  const Value size = t.values.allocate(t.values.known("torch.Size"), {t.heap.new_tuple(items)});
  t.heap.remember_items(size, items);
  return size;
}

Outcome model_size(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  a.expect(1);
  t.values.guard_type(a[0]);
  if (!is_list_or_tuple(a[0])) throw Decline{"it is passed " + label_of(a[0].object)};
  const Values items = t.heap.items(a[0]);
  for (const Value item : items) {
    if (t.values.guard_type(item) != &PyLong_Type)
      throw Decline{"it is passed " + label_of(item.object)};
  }
  return new_size(t, items);
}

Outcome model_size_method(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  const bool is_subscript = is_known(callee.object, "torch.Size.__getitem__");
  return stand_in(t, is_subscript ? "standins.size_item" : "standins.size_product", a);
}

Outcome model_product(Tracer& t, Value callee, const Arguments& a) {
  if (const Value result = fold(t, callee, a)) return result;
  return stand_in(t, "standins.product", a);
}

}  // namespace

Value compute_with_sizes(Tracer& t, Value callee, const Arguments& arguments) {
  const auto is_sized = [&](Value value) { return t.values.is_sized(value); };
  const auto is_int = [](Value value) { return PyLong_CheckExact(value.object); };
  if (arguments.keywords != nullptr || arguments.size() > 2 ||
      std::ranges::none_of(arguments.values, is_sized) ||
      !std::ranges::all_of(arguments.values, is_int)) {
    return {};
  }
  const std::string name = name_in("INTEGER_OPERATIONS", callee);
  if (name.empty()) return {};
  try {
    ir::Shape operands;
    for (const Value argument : arguments.values) {
      const std::optional<Size> size = t.values.size_of(argument);
      if (!size) return {};
      operands.push_back(*size);
    }
    return compute(t, name, operands);
  } catch (const std::overflow_error&) {
    return {};
  }
}

void note_integer_arithmetic(Tracer& t, Value result, Value callee, const Arguments& arguments) {
  if (arguments.size() != 2 || !PyLong_CheckExact(result.object)) return;
  if (const Builder::Arithmetic operation = ring_operation(name_in("INTEGER_OPERATIONS", callee))) {
    t.values.note_arithmetic(result, operation, arguments[0], arguments[1]);
  }
}

bool decide_contiguity(Tracer& t, const ir::TensorType& type, const Arguments& arguments) {
  PyObject* format = arguments.size() > 1 ? arguments[1].object : Py_None;
  const int64_t number = PyLong_AsLong(PyDict_GetItem(known_object("MEMORY_FORMATS"), format));
  const bool answer = ir::is_contiguous(type, number, t.values.assumptions());
  t.values.guard_assumptions();
  return answer;
}

Value answer_with_sizes(Tracer& t, Value callee, const Arguments& arguments, PyObject* answer) {
  const auto is_symbolic = [&](Value value) { return t.tensors.symbolic_type(value) != nullptr; };
  const auto tensor = std::ranges::find_if(arguments.values, is_symbolic);
  if (tensor == arguments.values.end()) return {};
  const std::string question = name_in("SIZE_QUESTIONS", callee);
  if (question.empty()) return {};
  const ir::TensorType type = *t.tensors.symbolic_type(*tensor);
  if (question == "is_contiguous") return t.values.boolean(decide_contiguity(t, type, arguments));
  if (question == "is_same_size") throw Decline{"its tensors' sizes vary"};
  if (question == "__len__") return t.values.box(type.sizes[0]);
  if (question == "numel" || question == "nbytes") {
    const Size count = ir::element_count(type.sizes);
    return t.values.box(count.hint() == 0 ? 0 : count * (PyLong_AsLong(answer) / count.hint()));
  }
  const ir::Shape& shape = question == "stride" ? type.strides : type.sizes;
  if (PyLong_Check(answer)) {
    const Py_ssize_t dim = constant_index(t, arguments[1]);
    return t.values.box(shape[dim < 0 ? dim + std::ssize(shape) : dim]);
  }
  const Values items = box_all(t, shape);
  if (std::ranges::none_of(items, [&](Value item) { return t.values.is_sized(item); })) return {};
  return question == "stride" ? t.heap.new_tuple(items) : new_size(t, items);
}

void add_size_models(Rules& rules) {
  rules.add("torch.Size", model_size);
  rules.add("torch.Size.__getitem__, torch.Size.numel", model_size_method);
  rules.add("math.prod", model_product);
}

}  // namespace framejit::tracer
