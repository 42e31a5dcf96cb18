"""An FX graph as the dependency graph of partition/dependencies.h."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Collection

from torch.fx import GraphModule, Node

import framejit._C as _C
from framejit.partition._effects import Effects, Order, effects_of
from framejit.partition._operators import operator_name
from framejit.partition._values import find_static_sizes, holds_no_memory, known_shape, takes_item

_ALLOCATIONS = re.compile(r"aten::(new_)?empty.*")
_STATE = 0  # an input that stands for the tensors which modules hold


class _Role(enum.IntEnum):
    OPERATOR = 0
    ALLOCATION = 1
    UNPACKING = 2
    INPUT = 3
    CONSTANT = 4


class Dependencies:
    def __init__(self, gm: GraphModule) -> None:
        self.gm = gm
        self.static_sizes = find_static_sizes(gm)
        self._effects: dict[Node, Effects] = {}
        self._roles: dict[Node, _Role] = {}
        self._hosts: dict[Node, Node] = {}  # the operator that a moved shape query stays with
        for node in gm.graph.nodes:
            if node.op.startswith("call_") and node not in self.static_sizes:
                self._effects[node] = effects_of(node, gm)
        self._written = {each for effects in self._effects.values() for each in effects.writes}
        self._changed = {
            each
            for node, effects in self._effects.items()
            if effects.order == Order.BARRIER and operator_name(node) is not None
            for each in node.all_input_nodes
        }
        for node in gm.graph.nodes:
            self._roles[node] = self._role_of(node)

    @property
    def operators(self) -> list[Node]:
        """The nodes that decide where the graph is cut."""
        return [node for node, role in self._roles.items() if role <= _Role.ALLOCATION]

    @property
    def keeps_geometry(self) -> bool:
        """Whether no operator gives a tensor another shape in place."""
        return not self._changed

    def read_shapes_early(self, marked: Collection[Node]) -> None:
        """Moves each shape query up to its tensor's piece, or the first, unless that is marked.

        Then the tensor need not be kept for it, and an allocation of that shape counts as lone.
        """
        operators = self.operators
        for node in operators:
            if not self.keeps_geometry or node in marked or known_shape(node) is None:
                continue
            maker = node.all_input_nodes[0]
            while self._roles[maker] == _Role.UNPACKING:
                maker = maker.all_input_nodes[0]
            host = operators[0] if self._roles[maker] == _Role.INPUT else maker
            if host is not node and host not in marked:
                self._roles[node] = _Role.UNPACKING
                self._hosts[node] = host

    def assign_pieces(
        self, marked: Collection[Node], strategy: str, min_block_size: int = 1
    ) -> dict[Node, int]:
        """Pieces run in the order of their numbers; odd ones hold the marked operators."""
        number: Callable[[Node], int] = {n: i for i, n in enumerate(self._roles, 1)}.__getitem__
        described: list[tuple[int, int, bool, list[int], list[int], list[int]]]
        described = [(_Role.INPUT, Order.FREE, False, [], [], [])]
        for node, role in self._roles.items():
            if role >= _Role.INPUT:
                described.append((role, Order.FREE, False, [], [], []))
                continue
            effects = self._effects[node]
            sources = [self._hosts[node]] if node in self._hosts else node.all_input_nodes
            operands = [*map(number, sources), *[_STATE] * effects.reads_state]
            aliases = [*map(number, effects.aliases), *[_STATE] * effects.aliases_state]
            writes = [*map(number, effects.writes), *[_STATE] * effects.writes_state]
            described.append((role, effects.order, node in marked, operands, aliases, writes))
        pieces = _C.assign_pieces(described, strategy, min_block_size)[1:]
        return {node: piece for node, piece in zip(self._roles, pieces) if piece >= 0}

    def _role_of(self, node: Node) -> _Role:
        if node.op in ("placeholder", "get_attr"):
            return _Role.CONSTANT if holds_no_memory(node) else _Role.INPUT
        if node not in self._effects or self._checks_inputs(node):
            return _Role.CONSTANT
        if takes_item(node) and not (
            node.args[0] in self._written or node.args[0] in self._changed
        ):
            return _Role.UNPACKING
        if _ALLOCATIONS.fullmatch(operator_name(node) or "") and not self._effects[node].writes:
            return _Role.ALLOCATION
        return _Role.OPERATOR

    @staticmethod
    def _checks_inputs(node: Node) -> bool:
        """torch.export's check of the arguments, which is no part of the model."""
        return (
            node.op == "call_module"
            and node.target == "_guards_fn"
            and all(each.op == "placeholder" for each in node.all_input_nodes)
        )
