"""Writes a tensor graph as the FX graph that Dynamo would hand to a backend."""

from __future__ import annotations

import ast
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from framejit._backend.fakes import Fakes
from framejit._backend.forms import Call, Formula, Graph, Operand, TensorType

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_FLOAT_HOLDER = TensorType(torch.float64, torch.device("cpu"), [], [], False)


class Labels(NamedTuple):
    input_names: list[str]  # the user's variables; may be empty
    stack_traces: list[str]  # by call


def number_name(index: int) -> str:
    """The name among `Fakes.numbers` of an input that is a number."""
    return f"number{index}"


def write_module(
    graph: Graph, labels: Labels, fakes: Fakes, inputs: Sequence[Any], constants: Collection[int]
) -> fx.GraphModule:
    """Its placeholders are the symbols, then the inputs but for the floats among `constants`.

    As in Dynamo's graphs, any other float comes in a tensor. `inputs` are real ones.
    """
    writer = _Writer(graph, fakes)
    writer.stack_trace = labels.stack_traces[0]
    for symbol in graph.symbols:
        writer.add_symbol(symbol.name)
    written = graph.written_inputs()
    first_users = dict(reversed(_uses(graph, labels)))
    for index, (name, real) in enumerate(zip(labels.input_names, inputs, strict=True)):
        writer.stack_trace = first_users.get(index, writer.stack_trace)
        if index in constants:
            writer.define(real, real)
        else:
            writer.add_input(f"l_{name}" if name else "arg", real, is_written=index in written)
    used = {*first_users, *graph.outputs}
    for call, stack_trace in zip(graph.calls, labels.stack_traces, strict=True):
        writer.stack_trace = stack_trace
        writer.add_call(call, used)
    return writer.finish()


def _uses(graph: Graph, labels: Labels) -> list[tuple[int, str]]:
    return [
        (item.value, stack_trace)
        for call, stack_trace in zip(graph.calls, labels.stack_traces)
        for argument in call.arguments
        for item in (argument if isinstance(argument, list) else [argument])
        if isinstance(item, Operand)
    ]


class _Writer:
    def __init__(self, graph: Graph, fakes: Fakes) -> None:
        self.stack_trace = ""
        self._source = graph
        self._fakes = fakes
        self._graph = fx.Graph()
        self._nodes: list[Any] = []  # by value
        self._examples: list[Any] = []
        self._sizes: dict[str, fx.Node] = {}
        self._grad_enabled = graph.grad_enabled

    def define(self, node: Any, example: Any) -> None:
        self._nodes.append(node)
        self._examples.append(example)

    def add_symbol(self, name: str) -> None:
        self._sizes[name] = self._placeholder(name, self._fakes.numbers[name])

    def add_input(self, name: str, real: Any, *, is_written: bool) -> None:
        index = len(self._nodes)
        type_ = self._source.inputs[index]
        example: Any
        if isinstance(type_, TensorType):
            example = self._fakes.tensor(type_, is_leaf=real.is_leaf or not is_written)
            if isinstance(real, nn.Parameter):
                example._is_param = True
        elif type_ is float:
            example = self._fakes.tensor(_FLOAT_HOLDER)
            example.item_memo = self._fakes.add_number(number_name(index), real)
        else:
            example = self._fakes.add_number(number_name(index), real)
        self.define(self._placeholder(name, example), example)

    def add_call(self, call: Call, used: Collection[int]) -> None:
        self._switch_grad_mode(call.grad_enabled)
        args, kwargs = call.bind(self._argument)
        examples = [self._fakes.result(result, self._examples) for result in call.results]
        whole, paths = _arranged(call, examples)
        node = self._call(call.operator, args, whole, kwargs)
        for path, example in zip(paths, examples, strict=True):
            item = node
            for index in path if len(self._nodes) in used else ():
                item = self._call(operator.getitem, [item, index], _example(item)[index])
            self.define(item, example)

    def finish(self) -> fx.GraphModule:
        self._switch_grad_mode(self._source.grad_enabled)
        outputs = tuple(self._nodes[value] for value in self._source.outputs)
        self._annotated(self._graph.output(outputs), tuple(map(_example, outputs)))
        return fx.GraphModule(nn.Module(), self._graph)

    def _switch_grad_mode(self, enabled: bool) -> None:
        if enabled != self._grad_enabled:
            self._grad_enabled = enabled
            self._call(torch._C._set_grad_enabled, [enabled], None)

    def _argument(self, argument: Formula | Operand) -> Any:
        if isinstance(argument, Formula):
            return self._size(ast.parse(argument.text, mode="eval").body)
        node = self._nodes[argument.value]
        number = self._fakes.numbers.get(number_name(argument.value))
        if isinstance(number, torch.SymFloat):
            return self._annotated(self._graph.call_method("item", (node,)), number)
        return node

    def _size(self, tree: ast.expr) -> Any:
        text = ast.unparse(tree)
        if text in self._sizes:
            return self._sizes[text]
        if isinstance(tree, ast.BinOp):
            function, args = _ARITHMETIC[type(tree.op)], [*map(self._size, (tree.left, tree.right))]
        elif isinstance(tree, ast.UnaryOp) and not isinstance(tree.operand, ast.Constant):
            function, args = operator.neg, [self._size(tree.operand)]
        else:
            return int(text)
        self._sizes[text] = self._call(function, args, self._fakes.evaluate(Formula(text)))
        return self._sizes[text]

    def _placeholder(self, name: str, example: Any) -> fx.Node:
        kinds = (nn.Parameter, torch.Tensor, torch.SymInt)
        node = self._graph.placeholder(name, next(k for k in kinds if isinstance(example, k)))
        node.target = node.name  # which is unique
        return self._annotated(node, example)

    def _call(
        self, function: Any, args: list[Any], example: Any, kwargs: dict[str, Any] | None = None
    ) -> fx.Node:
        return self._annotated(self._graph.call_function(function, tuple(args), kwargs), example)

    def _annotated(self, node: fx.Node, example: Any) -> fx.Node:
        node.meta["example_value"] = example
        node.stack_trace = self.stack_trace
        return node


def _example(node: fx.Node) -> Any:
    return node.meta["example_value"]


def _arranged(call: Call, results: list[Any]) -> tuple[Any, list[tuple[int, ...]]]:
    """The results as the operator returns them, and the indices that lead to each."""
    are_lists = [isinstance(each.type, torch.ListType) for each in call.operator._schema.returns]
    lengths = iter(call.list_lengths or [len(results) - len(are_lists) + 1])
    items: list[Any] = []
    paths: list[tuple[int, ...]] = []
    for index, is_list in enumerate(are_lists):
        first, length = len(paths), next(lengths) if is_list else 1
        items.append(results[first : first + length] if is_list else results[first])
        paths += [(index, each) for each in range(length)] if is_list else [(index,)]
    if len(items) == 1:
        return items[0], [path[1:] for path in paths]
    return tuple(items) or None, paths
