"""Builds the pieces of an FX graph, and the module that calls them in turn."""

from __future__ import annotations

import copy
import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.fx import Graph, GraphModule, Node, map_arg

from framejit.partition._dependencies import Dependencies
from framejit.partition._modes import Modes, switches_mode
from framejit.partition._values import EXAMPLE_KEYS, example_of, is_shape, known_shape


class _Piece:
    def __init__(self) -> None:
        self.graph = Graph()
        self.inputs: dict[Node, Node] = {}  # a node of another graph, and its placeholder here
        self.outputs: dict[Node, None] = {}
        self.repeated: dict[Node, Node] = {}  # a node of the original graph, and its copy here
        self._last_input: Node | None = None

    def add_input(self, source: Node) -> Node:
        graph, last = self.graph, self._last_input
        with graph.inserting_before(None) if last is None else graph.inserting_after(last):
            placeholder = graph.placeholder(source.name, source.type)
        placeholder.target = placeholder.name
        placeholder.meta = dict(source.meta)
        self.inputs[source] = self._last_input = placeholder
        return placeholder


class PieceBuilder:
    """Copies each node once, and leaves the original graph as it is.

    `holds_weights` makes pieces read attributes themselves, rather than take them as inputs.
    `returns_tuples` makes a piece with one result return it in a tuple too.
    A piece repeats the mode switches and shape queries of earlier ones, unless one is `refused`.
    """

    def __init__(
        self,
        graph: Dependencies,
        *,
        holds_weights: bool,
        returns_tuples: bool,
        refused: Sequence[Node] = (),
    ) -> None:
        self._gm = graph.gm
        self._holds_weights = holds_weights
        self._returns_tuples = returns_tuples
        self._repeats_modes = not any(map(switches_mode, refused))
        self._repeats_shapes = graph.keeps_geometry and not any(map(is_shape, refused))
        self._whole = Graph()
        self._attributes: dict[str, Any] = {}  # of the whole
        self._pieces: dict[Graph, _Piece] = {}
        # For each node of the original: its copy, a literal, or a tuple of those.
        self._values: dict[Node, Any] = dict(graph.static_sizes)
        self._shapes = {node for node, size in self._values.items() if isinstance(size, tuple)}
        self._items: dict[Node, Any] = {}  # of the copies whose tuples had to be taken apart
        self._symbols: dict[Any, Node] = {}  # the first copy that gives each

    def build(self, piece_of: dict[Node, int], names: dict[int, str]) -> GraphModule:
        """`names` has the pieces in the order in which they run."""
        members = defaultdict(list)
        for node in self._gm.graph.nodes:
            if node in piece_of:
                members[piece_of[node]].append(node)
            elif node.op not in ("get_attr", "output") and node not in self._values:
                self._define(node, self._copy_to_whole(node))
        modes = Modes()
        pieces = {name: self._fill_piece(members[piece], modes) for piece, name in names.items()}
        output = self._gm.graph.output_node()
        results = {node: self._carry(node, None) for node in output.all_input_nodes}

        seen: dict[Node, Node] = {}  # a piece's output, as the whole has it
        modules = {name: self._call_piece(name, piece, seen) for name, piece in pieces.items()}
        for node, result in results.items():
            result = map_arg(result, lambda leaf: seen.get(leaf, leaf))
            results[node] = self._with_own_type(node, result, self._whole)
        self._whole.node_copy(output, results.__getitem__)
        return self._make_whole(modules)

    def _copy_to_whole(self, node: Node) -> Node:
        if node.op == "placeholder":
            return self._whole.node_copy(node)
        # The names of pieces are taken, as when a whole is split again.
        target = str(node.target)
        name = f"original_{target}" if target.startswith("submod_") else target
        self._attributes[name] = _attribute(self._gm, node)
        copied = self._whole.node_copy(node, self._values.__getitem__)
        copied.target = name
        return copied

    def _define(self, node: Node, value: Node) -> None:
        self._values[node] = value
        self._note_symbol(value)

    def _note_symbol(self, value: Node) -> None:
        example = example_of(value)
        if isinstance(example, (torch.SymInt, torch.SymFloat)) and example.node.expr.is_Symbol:
            self._symbols.setdefault(example.node.expr, value)

    def _fill_piece(self, nodes: list[Node], modes: Modes) -> _Piece:
        piece = _Piece()
        self._pieces[piece.graph] = piece
        piece.repeated = modes.enter(piece.graph)
        for node in nodes:
            self._add(node, piece)
            if self._repeats_modes and switches_mode(node):
                modes.note(node)
                piece.repeated[node] = self._values[node]
        modes.leave(piece.graph, piece.repeated)
        return piece

    def _add(self, node: Node, piece: _Piece) -> None:
        if (shape := known_shape(node)) is not None:
            self._values[node] = tuple(self._size(node, *item, piece) for item in enumerate(shape))
            self._shapes.add(node)
        elif (
            node.target is operator.getitem
            and node.args[0] in self._shapes
            and len(node.all_input_nodes) == 1
        ):
            self._values[node] = self._values[node.all_input_nodes[0]][node.args[1]]
            if isinstance(node.args[1], slice):
                self._shapes.add(node)
        else:
            self._define(node, self._copy(node, piece))

    def _copy(self, node: Node, piece: _Piece) -> Node:
        return piece.graph.node_copy(node, lambda operand: self._use(operand, node, piece))

    def _size(self, query: Node, dim: int, size: int | torch.SymInt, piece: _Piece) -> int | Node:
        if isinstance(size, int):
            return size
        source = query.all_input_nodes[0]
        tensor = self._use(source, query, piece)
        made = piece.graph.call_function(torch.ops.aten.sym_size.int, (tensor, dim))
        made.meta = query.meta | {key: size for key in EXAMPLE_KEYS if key in source.meta}
        self._note_symbol(made)
        return made

    def _use(self, node: Node, user: Node, piece: _Piece) -> Any:
        """The argument that stands for a node of the original graph in a piece."""
        if node not in piece.repeated and self._must_repeat(node, piece):
            piece.repeated[node] = self._copy(node, piece)
        if node in piece.repeated:
            return piece.repeated[node]
        argument = self._carry(node, piece)
        # To an operator any tuple will do.
        is_receiver = (user.op == "call_method" or user.target is getattr) and user.args[0] is node
        if is_receiver or user.target == "new":
            return self._with_own_type(node, argument, piece.graph)
        return argument

    def _must_repeat(self, node: Node, piece: _Piece) -> bool:
        if node.op == "get_attr":
            return self._holds_weights or isinstance(_attribute(self._gm, node), nn.Module)
        value = self._values[node]
        is_elsewhere = isinstance(value, Node) and value.graph is not piece.graph
        # A shape of unknown length cannot cross as single sizes.
        return is_elsewhere and self._repeats_shapes and example_of(node) is None and is_shape(node)

    def _carry(self, node: Node, piece: _Piece | None) -> Any:
        if node not in self._values:  # Attributes are read when they are first needed.
            self._values[node] = self._copy_to_whole(node)
        return self._fetch(self._values[node], piece)

    def _with_own_type(self, node: Node, argument: Any, graph: Graph) -> Any:
        """Makes a torch.Size or a named tuple again of its items."""
        kind = torch.Size if node in self._shapes else type(example_of(node))
        is_special = kind is torch.Size or kind.__module__ == "torch.return_types"
        is_apart = isinstance(argument, tuple)
        return graph.call_function(kind, (argument,)) if is_special and is_apart else argument

    def _fetch(self, value: Any, piece: _Piece | None) -> Any:
        """Brings a value into a piece, or the whole, as single tensors and numbers."""
        if isinstance(value, (tuple, list)):
            items = [self._fetch(item, piece) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if not isinstance(value, Node) or (piece is not None and value.graph is piece.graph):
            return value
        if piece is not None and value in piece.inputs:
            return piece.inputs[value]
        if (owner := self._pieces.get(value.graph)) is not None:
            if isinstance(example_of(value), (tuple, list)):
                return self._fetch(self._take_apart(value), piece)
            owner.outputs[value] = None
        if piece is None:
            return value
        placeholder = piece.add_input(value)
        for symbol in _symbols_of(value):
            if symbol in self._symbols and self._symbols[symbol].graph is not piece.graph:
                self._fetch(self._symbols[symbol], piece)
        return placeholder

    def _take_apart(self, value: Node) -> Any:
        if value not in self._items:
            example = example_of(value)
            items = [_item(value, index, item) for index, item in enumerate(example)]
            self._items[value] = items if isinstance(example, list) else tuple(items)
        return self._items[value]

    def _call_piece(self, name: str, piece: _Piece, seen: dict[Node, Node]) -> GraphModule:
        outputs = tuple(piece.outputs)
        is_bare = len(outputs) == 1 and not self._returns_tuples
        piece.graph.output(outputs[0] if is_bare else outputs)
        call = self._whole.call_module(name, tuple(seen.get(node, node) for node in piece.inputs))
        for index, output in enumerate(outputs):
            result = call
            if not is_bare:
                result = self._whole.call_function(operator.getitem, (call, index))
            result.meta = dict(output.meta)
            seen[output] = result
        return GraphModule(self._gm, piece.graph)

    def _make_whole(self, modules: dict[str, GraphModule]) -> GraphModule:
        # It knows how arguments and results nest.
        self._whole.set_codegen(copy.copy(self._gm.graph._codegen))
        # A new GraphModule would generate its children's code again.
        whole = GraphModule(self._attributes | dict.fromkeys(modules, nn.Module()), self._whole)
        for name, module in modules.items():
            setattr(whole, name, module)
        whole.training = self._gm.training
        whole.meta.update(self._gm.meta)
        return whole


def _attribute(gm: GraphModule, node: Node) -> Any:
    return functools.reduce(getattr, str(node.target).split("."), gm)


def _item(sequence: Node, index: int, example: Any) -> Any:
    if isinstance(example_of(sequence), torch.Size) and isinstance(example, int):
        return example
    item = sequence.graph.call_function(operator.getitem, (sequence, index))
    item.meta = sequence.meta | {key: example for key in EXAMPLE_KEYS if key in sequence.meta}
    return item


def _symbols_of(value: Node) -> list[Any]:
    """Those that a compiler needs beside the value: it cannot solve `3*s0` for `s0`."""
    example = example_of(value)
    sizes = [example]
    if _is_strided(example):
        sizes = [*example.shape, *example.stride(), example.storage_offset()]
    expressions = [size.node.expr for size in sizes if isinstance(size, torch.SymInt)]
    symbols = {symbol for expression in expressions for symbol in expression.free_symbols}
    if "example_value" not in value.meta:  # Such graphs read a bare symbol from its tensor.
        symbols -= set(expressions)
    return sorted(symbols, key=str)


def _is_strided(example: Any) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.layout == torch.strided
        and not example.is_nested
    )
