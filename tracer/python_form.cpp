#include "tracer/python_form.h"

#include <c10/core/Device.h>

#include "guards/function_modes.h"

namespace framejit::tracer {
namespace {

PyRef none() { return PyRef::borrow(Py_None); }
PyRef integer(int64_t number) { return PyRef::check(PyLong_FromLongLong(number)); }
PyRef boolean(bool truth) { return PyRef::borrow(truth ? Py_True : Py_False); }
PyRef text(const std::string& utf8) {
  return PyRef::check(PyUnicode_FromStringAndSize(utf8.data(), std::ssize(utf8)));
}

template <class... Fields>
PyRef make(const char* form, const Fields&... fields) {
  return call_bridge(form, PyRef::check(PyTuple_Pack(sizeof...(fields), fields.get()...)));
}

PyRef size_form(const ir::Size& size) {
  return size.is_constant() ? integer(size.hint()) : make("Formula", text(print(size)));
}

PyRef device_form(ir::Device device) {
  const c10::Device named(static_cast<c10::DeviceType>(device.kind), device.index);
  return make("device", text(named.str()));
}

PyRef type_form(const ir::TensorType& type) {
  return make("TensorType", integer(static_cast<int64_t>(type.dtype)), device_form(type.device),
              list_of(type.sizes, size_form), list_of(type.strides, size_form),
              boolean(type.requires_grad));
}

PyRef input_form(const ir::Graph::Input& input) {
  if (const auto* type = std::get_if<ir::TensorType>(&input)) return type_form(*type);
  const bool is_int = std::get<ir::NumberKind>(input) == ir::NumberKind::kInt;
  return PyRef::borrow(as_object(is_int ? &PyLong_Type : &PyFloat_Type));
}

// Operands are given as the graph's values, rather than by position.
struct NodeWriter {
  const ir::Graph::Node& node;

  PyRef operator()(std::monostate /*none*/) const { return none(); }
  PyRef operator()(bool value) const { return boolean(value); }
  PyRef operator()(int64_t value) const { return integer(value); }
  PyRef operator()(double value) const { return PyRef::check(PyFloat_FromDouble(value)); }
  PyRef operator()(const std::string& value) const { return text(value); }
  PyRef operator()(ir::Device value) const { return device_form(value); }
  PyRef operator()(const ir::Size& value) const { return size_form(value); }
  PyRef operator()(ir::Operand operand) const { return make("Operand", value(operand.position)); }
  PyRef operator()(const ir::Argument::List& items) const {
    return list_of(items, [&](const ir::Argument& item) { return std::visit(*this, item.value); });
  }

  [[nodiscard]] PyRef value(uint32_t position) const { return integer(node.operands[position]); }

  [[nodiscard]] PyRef result(const ir::Result& result) const {
    const auto& alias = result.alias;
    return make("Result", result.type ? type_form(*result.type) : none(),
                alias ? make("Alias", value(alias->operand), size_form(alias->offset),
                             boolean(alias->is_same_tensor))
                      : none());
  }

  [[nodiscard]] PyRef whole() const {
    const ir::Call& call = node.call;
    return make("Call", text(call.name), (*this)(call.arguments),
                list_of(call.results, [&](const ir::Result& each) { return result(each); }),
                list_of(call.writes, [&](uint32_t position) { return value(position); }),
                boolean(call.grad_enabled), boolean(call.is_random));
  }
};

}  // namespace

PyRef call_bridge(const char* function, const PyRef& arguments) {
  const guards::WithoutDeviceMode popped;
  const PyRef bridge = PyRef::check(PyImport_ImportModule("framejit._backend.bridge"));
  const PyRef callee = PyRef::check(PyObject_GetAttrString(bridge.get(), function));
  return PyRef::check(PyObject_CallObject(callee.get(), arguments.get()));
}

ir::DeclaredSymbols symbols_of(const ir::Graph& graph) {
  ir::DeclaredSymbols symbols;
  for_each_size(graph, [&](const ir::Size& size) {
    for_each_symbol(size, [&](const ir::Symbol& symbol) { symbols.emplace(symbol.id, symbol); });
  });
  return symbols;
}

PyRef python_form(const ir::Graph& graph) {
  const auto symbol_form = [](const auto& entry) {
    const ir::Symbol& symbol = entry.second;
    return make("Symbol", text(print(ir::Size(symbol))), integer(symbol.hint),
                integer(symbol.least));
  };
  return make(
      "Graph", list_of(symbols_of(graph), symbol_form), list_of(graph.inputs, input_form),
      list_of(graph.nodes, [](const ir::Graph::Node& node) { return NodeWriter{node}.whole(); }),
      list_of(graph.outputs, integer), list_of(graph.facts, [](const ir::Condition& fact) {
        return make("Formula", text(print(fact)));
      }));
}

}  // namespace framejit::tracer
