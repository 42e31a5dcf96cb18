"""The sizes of an operator's results according to its fake kernel, in the trace's symbols."""

from __future__ import annotations

from typing import Any, NamedTuple

import sympy
import torch
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod

from framejit._backend.backend import Backend
from framejit._backend.fakes import Fakes, hint_of
from framejit._backend.forms import Formula, Graph, Operand, TensorType


class Inferred(NamedTuple):
    results: list[tuple[torch.Tensor, list[str], list[str]]]  # each real one, sizes and strides
    conditions: list[str]
    refuted: set[str] | None = None  # If set, they hold only while it lacks the operator's name.


def infer_results(backend: Backend, graph: Graph, returned: object) -> Inferred | None:
    """`graph` has one call, which gave `returned`. None if nothing can be said."""
    (call,) = graph.calls
    reals = tree_leaves(returned)
    if len(reals) != len(call.results) or not all(map(_is_strided, reals)):
        return None
    fakes = Fakes(graph, [symbol.hint for symbol in graph.symbols])
    known_guards = len(fakes.env.guards)
    operands = [fakes.tensor(t, is_leaf=False) for t in graph.inputs if isinstance(t, TensorType)]

    def convert(argument: Formula | Operand) -> Any:
        if isinstance(argument, Formula):
            return fakes.evaluate(argument)
        return operands[argument.value]

    args, kwargs = call.bind(convert)
    try:
        with fakes.mode:
            results = tree_leaves(call.operator(*args, **kwargs))
    except Exception:  # Torch has several ways to say that there is no kernel, or it needs data.
        return _presume(backend, graph, reals)
    if len(results) != len(reals) or not all(map(_agrees, results, reals)):
        return None
    if len({each.untyped_storage() for each in operands + results}) < len(operands + results):
        return None  # The graph would not know that it is a view.
    if any(number.node.expr.is_number for number in fakes.numbers.values()):
        return None  # Each size would need a trace.
    writer = _Writer(fakes)
    try:
        return Inferred(
            [(real, *writer.geometry(fake, real)) for fake, real in zip(results, reals)],
            [writer.condition(guard.expr) for guard in fakes.env.guards[known_guards:]],
        )
    except ValueError:
        return None


def _presume(backend: Backend, graph: Graph, reals: list[torch.Tensor]) -> Inferred | None:
    (call,) = graph.calls
    returns = call.operator._schema.returns
    is_plain = all(str(each.type) == "Tensor" and not each.alias_info for each in returns)
    if (
        call.name.startswith("aten::")
        or call.name in backend.refuted
        or (graph.symbols or call.writes or not is_plain)
        or any(real._is_view() for real in reals)
    ):
        return None
    results = [(real, [*map(str, real.shape)], [*map(str, real.stride())]) for real in reals]
    return Inferred(results, [], backend.refuted)


def _is_strided(value: object) -> bool:
    return (
        type(value) is torch.Tensor
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
    )


def _agrees(fake: object, real: torch.Tensor) -> bool:
    if not isinstance(fake, torch.Tensor) or fake.layout != real.layout:
        return False
    return fake.dtype == real.dtype and [*map(hint_of, fake.shape)] == [*real.shape]


class _Writer:
    """Writes sympy's expressions as ir/size_parser.h reads them, or raises ValueError."""

    def __init__(self, fakes: Fakes) -> None:
        self._fakes = fakes

    def geometry(self, fake: torch.Tensor, real: torch.Tensor) -> tuple[list[str], list[str]]:
        is_static = not any(isinstance(size, torch.SymInt) for size in fake.shape + fake.stride())
        strides = []
        for size, stride, actual in zip(real.shape, fake.stride(), real.stride()):
            if hint_of(stride) != actual and size > 1 and not is_static:
                raise ValueError("the fake kernel has the strides wrong")
            strides.append(stride if hint_of(stride) == actual else actual)
        return [*map(self._size, fake.shape)], [*map(self._size, strides)]

    def condition(self, expression: Any) -> str:
        if not expression.is_Relational:
            raise ValueError(f"{expression} is no comparison")
        left, right = map(self._expression, expression.args)
        relation = expression.rel_op
        if relation in ("<", ">"):
            return f"{left} {relation}= {right} + ({-1 if relation == '<' else 1})"
        return f"{left} {relation} {right}"

    def _size(self, size: Any) -> str:
        if isinstance(size, int):
            return str(size)
        return self._expression(self._fakes.env.simplify(size.node.expr))

    def _expression(self, expression: Any) -> str:
        if expression.is_Integer:
            return f"({expression})"
        if expression in self._fakes.symbols:
            return self._fakes.symbols[expression]
        parts = [self._expression(part) for part in expression.args]
        if isinstance(expression, sympy.Pow) and expression.exp.is_Integer and expression.exp > 0:
            return f"({' * '.join(parts[:1] * int(expression.exp))})"
        if isinstance(expression, (Mod, PythonMod)):
            return "({0} - {1} * ({0} // {1}))".format(*parts)
        for kind, sign in ((sympy.Add, " + "), (sympy.Mul, " * "), (FloorDiv, " // ")):
            if isinstance(expression, kind):
                return f"({sign.join(parts)})"
        raise ValueError(f"{expression} is no size of the trace's")
