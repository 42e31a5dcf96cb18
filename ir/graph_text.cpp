#include "ir/graph_text.h"

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>
#include <utility>

#include "ir/layout.h"

namespace framejit::ir {
namespace {

using Names = std::span<const std::string>;

constexpr int64_t kUsualLeast = 2;
constexpr int kDeepestList = 200;

constexpr auto kCallFlags = std::to_array<std::pair<std::string_view, bool Call::*>>({
    {"grad", &Call::grad_enabled},
    {"random", &Call::is_random},
    {"may_raise", &Call::may_raise},
    {"opaque", &Call::is_opaque},
    {"tf32", &Call::may_use_tf32},
});

template <typename Items, typename Print>
std::string joined(const Items& items, Print print_item) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + print_item(item);
  return text;
}

// Reads `item, item` and the closing symbol.
template <typename Parse>
auto parse_until(Lexer& lexer, std::string_view close, Parse parse_item) {
  std::vector<decltype(parse_item())> items;
  while (!lexer.accept(close)) {
    if (!items.empty()) lexer.expect(",");
    items.push_back(parse_item());
  }
  return items;
}

std::string print_sizes(const Shape& shape) {
  return joined(shape, [](const Size& size) { return print(size); });
}

struct ArgumentPrinter {
  Names names;

  std::string operator()(const Argument& argument) const {
    return std::visit(*this, argument.value);
  }
  std::string operator()(std::monostate /*none*/) const { return "None"; }
  std::string operator()(bool value) const { return value ? "True" : "False"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(const Size& size) const { return print(size); }
  std::string operator()(double value) const { return print_float(value); }
  std::string operator()(const std::string& value) const { return quote(value); }
  std::string operator()(Device device) const { return "@" + print(device); }
  std::string operator()(Operand operand) const { return names[operand.position]; }
  std::string operator()(const Argument::List& list) const {
    return "[" + joined(list, *this) + "]";
  }
};

Argument parse_argument(Lexer& lexer, const OperandResolver& resolve,
                        const DeclaredSymbols& symbols, int depth = 0) {
  if (depth > kDeepestList) lexer.fail("expected less nesting");
  if (lexer.accept("None")) return {};
  if (lexer.accept("True")) return {true};
  if (lexer.accept("False")) return {false};
  if (lexer.accept("@")) return {parse_device(lexer)};
  if (lexer.accept("[")) {
    return {parse_until(lexer, "]",
                        [&] { return parse_argument(lexer, resolve, symbols, depth + 1); })};
  }
  if (is_at_size(lexer)) {
    const Size size = parse_size(lexer, symbols);
    return size.is_constant() ? Argument{size.hint()} : Argument{size};
  }
  if (lexer.at(TokenKind::kFloat)) return {lexer.expect_float()};
  if (lexer.at(TokenKind::kString)) return {lexer.expect_string()};
  if (!lexer.at(TokenKind::kValue)) lexer.fail("expected an argument");
  return {Operand{resolve(lexer.expect_value())}};
}

std::string print_result(const Result& result, Names names) {
  std::string text = result.type ? print(*result.type) : "?";
  if (!result.alias) return text;
  text += (result.alias->is_same_tensor ? " same " : " view ") + names[result.alias->operand];
  if (result.alias->offset != 0) text += " + " + print(result.alias->offset);
  return text;
}

Result parse_result(Lexer& lexer, const OperandResolver& resolve, const DeclaredSymbols& symbols) {
  Result result;
  if (!lexer.accept("?")) result.type = parse_tensor_type(lexer, symbols);
  const bool is_same_tensor = lexer.accept("same");
  if (is_same_tensor || lexer.accept("view")) {
    const uint32_t operand = resolve(lexer.expect_value());
    result.alias =
        Alias{operand, lexer.accept("+") ? parse_size(lexer, symbols) : 0, is_same_tensor};
  }
  return result;
}

std::string value_name(GraphValue value) { return "%" + std::to_string(value); }

std::string print_symbols_and_facts(const Graph& graph) {
  DeclaredSymbols symbols;
  const auto declare = [&](const Size& size) {
    for_each_symbol(size, [&](const Symbol& symbol) { symbols[symbol.id] = symbol; });
  };
  for_each_size(graph, declare);
  for (const Condition& fact : graph.facts) declare(fact.value);
  std::string text;
  for (const auto& [id, symbol] : symbols) {
    text += "symbol " + print(Size(symbol)) + " = " + std::to_string(symbol.hint);
    text += symbol.least == kUsualLeast ? "\n" : " least " + std::to_string(symbol.least) + "\n";
  }
  for (const Condition& fact : graph.facts) text += "fact " + print(fact) + "\n";
  return text;
}

class GraphParser {
 public:
  explicit GraphParser(std::string_view text) : lexer_(text) {}

  Graph parse() && {
    while (lexer_.accept("symbol")) parse_symbol();
    while (lexer_.accept("fact")) {
      graph_.facts.push_back(parse_condition(lexer_, symbols_));
      lexer_.expect_line_end();
    }
    while (!lexer_.accept("return")) parse_definition();
    while (lexer_.at(TokenKind::kValue)) {
      graph_.outputs.push_back(look_up(lexer_.expect_value()));
      lexer_.accept(",");
    }
    lexer_.expect_line_end();
    if (!lexer_.at(TokenKind::kEnd)) lexer_.fail("expected nothing after the return");
    return std::move(graph_);
  }

 private:
  void parse_symbol() {
    Symbol symbol{parse_symbol_name(lexer_)};
    lexer_.expect("=");
    symbol.hint = lexer_.expect_int();
    symbol.least = lexer_.accept("least") ? lexer_.expect_int() : kUsualLeast;
    if (symbol.least < 0 || symbol.hint < symbol.least) {
      lexer_.fail("expected a least value from 0 up to the hint");
    }
    symbols_[symbol.id] = symbol;
    lexer_.expect_line_end();
  }

  void parse_definition() {
    std::vector<std::string_view> names;
    if (lexer_.at(TokenKind::kValue)) {
      names = parse_until(lexer_, "=", [&] { return lexer_.expect_value(); });
    }
    const size_t count = graph_.nodes.empty() && lexer_.accept("input") ? input() : node();
    if (count != names.size()) lexer_.fail("expected one name for each result");
    for (const std::string_view name : names) {
      if (!values_.emplace(name, values_.size()).second) {
        lexer_.fail(std::string(name) + " is defined twice");
      }
    }
    lexer_.expect_line_end();
  }

  size_t input() {
    if (lexer_.accept("int")) {
      graph_.inputs.emplace_back(NumberKind::kInt);
    } else if (lexer_.accept("float")) {
      graph_.inputs.emplace_back(NumberKind::kFloat);
    } else {
      graph_.inputs.emplace_back(parse_tensor_type(lexer_, symbols_));
    }
    return 1;
  }

  size_t node() {
    Graph::Node& node = graph_.nodes.emplace_back();
    node.call = parse_call(
        lexer_,
        [&](std::string_view name) {
          const GraphValue value = look_up(name);
          const auto position = std::ranges::find(node.operands, value) - node.operands.begin();
          if (std::cmp_equal(position, node.operands.size())) node.operands.push_back(value);
          return static_cast<uint32_t>(position);
        },
        symbols_);
    return node.call.results.size();
  }

  GraphValue look_up(std::string_view name) {
    const auto found = values_.find(name);
    if (found == values_.end()) lexer_.fail(std::string(name) + " is not defined");
    return found->second;
  }

  Lexer lexer_;
  Graph graph_;
  DeclaredSymbols symbols_;
  std::map<std::string_view, GraphValue> values_;
};

}  // namespace

std::string print(const Device& device) {
  std::string text = "device(" + std::to_string(static_cast<int>(device.kind)) + ")";
  if (device.kind == DeviceKind::kCpu) text = "cpu";
  if (device.kind == DeviceKind::kCuda) text = "cuda";
  return device.index < 0 ? text : text + ":" + std::to_string(device.index);
}

Device parse_device(Lexer& lexer) {
  Device device;
  if (lexer.accept("cuda")) {
    device.kind = DeviceKind::kCuda;
  } else if (lexer.accept("device")) {
    lexer.expect("(");
    device.kind = static_cast<DeviceKind>(lexer.expect_int());
    lexer.expect(")");
  } else if (!lexer.accept("cpu")) {
    lexer.fail("expected a device");
  }
  if (lexer.accept(":")) device.index = static_cast<int8_t>(lexer.expect_int());
  return device;
}

std::string print(const TensorType& type) {
  std::string text = is_known(type.dtype)
                         ? std::string(name_of(type.dtype))
                         : "dtype(" + std::to_string(static_cast<int>(type.dtype)) + ")";
  text += "[" + print_sizes(type.sizes) + "]";
  if (type.strides != contiguous_strides(type.sizes)) text += "{" + print_sizes(type.strides) + "}";
  if (type.device != Device{}) text += "@" + print(type.device);
  return type.requires_grad ? text + " requires_grad" : text;
}

TensorType parse_tensor_type(Lexer& lexer, const DeclaredSymbols& symbols) {
  TensorType type;
  if (lexer.accept("dtype")) {
    lexer.expect("(");
    type.dtype = static_cast<DType>(lexer.expect_int());
    lexer.expect(")");
  } else if (const auto dtype = dtype_named(lexer.peek().text)) {
    type.dtype = *dtype;
    lexer.next();
  } else {
    lexer.fail("expected a dtype");
  }
  const auto size = [&] { return parse_size(lexer, symbols); };
  lexer.expect("[");
  type.sizes = parse_until(lexer, "]", size);
  try {
    type.strides = contiguous_strides(type.sizes);
  } catch (const std::overflow_error&) {
    lexer.fail("expected sizes whose product fits in 64 bits");
  }
  if (lexer.accept("{")) type.strides = parse_until(lexer, "}", size);
  if (lexer.accept("@")) type.device = parse_device(lexer);
  type.requires_grad = lexer.accept("requires_grad");
  return type;
}

std::string print(const Call& call, Names operand_names) {
  const auto result = [&](const Result& item) { return print_result(item, operand_names); };
  const auto operand = [&](uint32_t position) { return operand_names[position]; };
  std::string text = call.name + "(" + joined(call.arguments, ArgumentPrinter{operand_names}) +
                     ") -> (" + joined(call.results, result) + ")";
  if (!call.writes.empty()) text += " writes(" + joined(call.writes, operand) + ")";
  for (const auto& [name, flag] : kCallFlags) {
    if (call.*flag) text += " " + std::string(name);
  }
  return text;
}

Call parse_call(Lexer& lexer, const OperandResolver& operand_position,
                const DeclaredSymbols& symbols) {
  Call call;
  call.name = lexer.expect_word();
  lexer.expect("(");
  call.arguments =
      parse_until(lexer, ")", [&] { return parse_argument(lexer, operand_position, symbols); });
  lexer.expect("->");
  lexer.expect("(");
  call.results =
      parse_until(lexer, ")", [&] { return parse_result(lexer, operand_position, symbols); });
  if (lexer.accept("writes")) {
    lexer.expect("(");
    call.writes = parse_until(lexer, ")", [&] { return operand_position(lexer.expect_value()); });
  }
  for (const auto& [name, flag] : kCallFlags) call.*flag = lexer.accept(name);
  return call;
}

std::string print(const Graph& graph) {
  std::string text = print_symbols_and_facts(graph);
  GraphValue next = 0;
  for (const Graph::Input& input : graph.inputs) {
    text += value_name(next++) + " = input ";
    if (const auto* type = std::get_if<TensorType>(&input)) {
      text += print(*type) + "\n";
    } else {
      text += std::get<NumberKind>(input) == NumberKind::kInt ? "int\n" : "float\n";
    }
  }
  for (const Graph::Node& node : graph.nodes) {
    std::vector<std::string> names(node.operands.size());
    std::ranges::transform(node.operands, names.begin(), value_name);
    text += joined(node.call.results, [&](const Result&) { return value_name(next++); });
    text += (node.call.results.empty() ? "" : " = ") + print(node.call, names) + "\n";
  }
  return text + (graph.outputs.empty() ? "return" : "return ") + joined(graph.outputs, value_name) +
         "\n";
}

Graph parse_graph(std::string_view text) { return GraphParser(text).parse(); }

}  // namespace framejit::ir
