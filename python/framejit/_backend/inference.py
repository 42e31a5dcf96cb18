"""The sizes of an operator's results according to its fake kernel, in the trace's symbols."""

from __future__ import annotations

from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod

from framejit._backend.fakes import Fakes, hint_of
from framejit._backend.forms import Formula, Graph, Operand, TensorType

type Inferred = tuple[list[tuple[torch.Tensor, list[str], list[str]]], list[str]]


def infer_results(graph: Graph, returned: object) -> Inferred | None:
    """Each real result with its sizes and strides, and the conditions under which those hold.

    `graph` has one call, which gave `returned`. None if the kernel cannot tell.
    """
    (call,) = graph.calls
    reals = _listed(returned)
    if len(reals) != len(call.results) or not all(map(_is_strided, reals)):
        return None
    fakes = Fakes(graph, [symbol.hint for symbol in graph.symbols])
    known_guards = len(fakes.env.guards)
    operands = [fakes.tensor(t, is_leaf=False) for t in graph.inputs if isinstance(t, TensorType)]

    def convert(argument: Formula | Operand) -> Any:
        is_size = isinstance(argument, Formula)
        return fakes.evaluate(argument) if is_size else operands[argument.value]

    args, kwargs = call.bind(convert)
    try:
        with fakes.mode:
            results = _listed(call.operator(*args, **kwargs))
        if len(results) != len(reals) or not all(map(_agrees, results, reals)):
            return None
        if len({each.untyped_storage() for each in [*operands, *results]}) < len(
            operands + results
        ):
            return None  # The graph would not know that it is a view.
        if any(number.node.expr.is_number for number in fakes.numbers.values()):
            return None  # Each size would need a trace.
        writer = _Writer(fakes)
        return (
            [(real, *writer.geometry(fake, real)) for fake, real in zip(results, reals)],
            [writer.condition(guard.expr) for guard in fakes.env.guards[known_guards:]],
        )
    except Exception:  # A missing kernel, a read of data and the user's own errors have many types.
        return None


def _listed(returned: Any) -> list[Any]:
    return [*returned] if isinstance(returned, (list, tuple)) else [returned]


def _is_strided(value: object) -> bool:
    return (
        type(value) is torch.Tensor
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
    )


def _agrees(fake: torch.Tensor, real: torch.Tensor) -> bool:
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
