"""One compilation of a graph by a backend, with what it is valid for."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo.exc import BackendCompilerFailed, TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState

from framejit._backend.backend import Backend, Compiled
from framejit._backend.examples import private_copy
from framejit._backend.factors import separate_factors
from framejit._backend.fakes import Fakes
from framejit._backend.forms import Graph
from framejit._backend.fx_graph import Labels, number_name, write_module
from framejit._backend.shape_guards import ShapeGuards
from framejit._backend.untraceable import find_untraceable

# The values of a graph's symbols, and then its inputs.
type Arguments = tuple[Any, ...]


class Variant(NamedTuple):
    compiled: Compiled
    floats: list[int]  # the positions of those that come in tensors
    constants: dict[int, str]  # the other floats by position, in hexadecimal
    guards: ShapeGuards | None = None

    def accepts(self, args: Arguments) -> bool:
        for position, constant in self.constants.items():
            if args[position].hex() != constant:
                return False
        return self.guards is None or self.guards.hold_for(args)

    def run(self, args: Arguments) -> tuple[Any, ...]:
        if self.floats or self.constants:
            return self.compiled(*_for_placeholders(args, self.floats, self.constants))
        return self.compiled(*args)


def plain_variant(graph: Graph, labels: Labels, args: Arguments) -> Variant:
    """It calls each operator in turn, and is right for any arguments."""
    floats = _float_positions(graph)
    finite = tuple(1.0 if position in floats else each for position, each in enumerate(args))
    return Variant(_write(graph, labels, finite, set())[0].forward, floats, {})


def compile_variant(backend: Backend, graph: Graph, labels: Labels, args: Arguments) -> Variant:
    first = len(graph.symbols)
    written = {first + index for index in graph.written_inputs()}
    args = tuple(private_copy(each) if i in written else each for i, each in enumerate(args))
    positions = {symbol.name: position for position, symbol in enumerate(graph.symbols)}
    positions |= {number_name(index): first + index for index in range(len(graph.inputs))}
    fixed = {position for position in _float_positions(graph) if not math.isfinite(args[position])}
    skipped: set[str] = set()
    has_asked_for_constants = False
    while True:
        gm, fakes = _write(graph, labels, args, fixed)
        if has_asked_for_constants:
            separate_factors(gm)
        floats = [position for position in _float_positions(graph) if position not in fixed]
        constants = {position: args[position].hex() for position in fixed}
        guards = ShapeGuards(fakes, positions) if fakes.symbols else None
        examples = _for_placeholders(args, floats, constants)
        symbolic = {positions[name]: number for name, number in fakes.numbers.items()}
        kept = [position for position in range(len(args)) if position not in fixed]
        examples = [
            each if isinstance(each, torch.Tensor) else symbolic[position]
            for position, each in zip(kept, examples, strict=True)
        ]
        try:
            return Variant(backend.compile(gm, examples, fakes, skipped), floats, constants, guards)
        except TensorifyScalarRestartAnalysis:  # AOTAutograd asks for some floats as constants.
            if not floats:
                raise
            names = [
                n for s, n in fakes.symbols.items() if TensorifyState.should_specialize(str(s))
            ]
            if has_asked_for_constants:
                fixed |= {positions[name] for name in names} or {*floats}
            has_asked_for_constants = True
        except BackendCompilerFailed as failure:
            found = find_untraceable(*_write(graph, labels, args, fixed), failure.inner_exception)
            if found <= skipped:
                raise
            skipped |= found
        finally:
            TensorifyState.clear()


def _write(
    graph: Graph, labels: Labels, args: Arguments, fixed: set[int]
) -> tuple[fx.GraphModule, Fakes]:
    first = len(graph.symbols)
    fakes = Fakes(graph, args[:first])
    constants = {position - first for position in fixed}
    return write_module(graph, labels, fakes, args[first:], constants), fakes


def _float_positions(graph: Graph) -> list[int]:
    return [i for i, type_ in enumerate(graph.inputs, len(graph.symbols)) if type_ is float]


def _for_placeholders(args: Arguments, floats: list[int], constants: dict[int, str]) -> list[Any]:
    values = [*args]
    for position in floats:
        values[position] = torch.scalar_tensor(values[position], dtype=torch.float64)
    return [each for position, each in enumerate(values) if position not in constants]
