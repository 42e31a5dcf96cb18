"""Fake tensors and symbolic numbers for the types that a trace recorded."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.source import LocalSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from framejit._backend.forms import Formula, Graph, Result, Size, TensorType


class Fakes:
    """A fake mode whose ShapeEnv knows what the graph does about its symbols."""

    def __init__(self, graph: Graph, hints: Sequence[int]) -> None:
        self.env = ShapeEnv(duck_shape=False, tracked_fakes=[])  # which torch.export needs
        self.mode = FakeTensorMode(shape_env=self.env)
        self.numbers: dict[str, Any] = {}  # a SymInt or a SymFloat for each name
        self.symbols: dict[Any, str] = {}  # sympy's, which stay when the numbers are simplified
        self._sizes: dict[Formula, Any] = {}
        for symbol, hint in zip(graph.symbols, hints, strict=True):
            self.add_number(symbol.name, hint, symbol.least)
        for fact in graph.facts:
            torch._check(self.evaluate(fact))
        results = [result.type for call in graph.calls for result in call.results]
        for each in [*graph.inputs, *results]:
            for size in each.sizes if isinstance(each, TensorType) else ():
                if isinstance(size, Formula) and size not in self._sizes:
                    torch._check(self.evaluate(size) >= 2)

    def add_number(self, name: str, hint: int | float, least: int | None = None) -> Any:
        env, source = self.env, LocalSource(name)
        if least == 2:
            symbol = env.create_symbol(hint, source, DimDynamic.DYNAMIC)
        else:
            symbol = env.create_unspecified_symbol(hint, source, DimDynamic.DYNAMIC)
        number: Any
        if isinstance(hint, float):
            number = env.create_symfloatnode(symbol, hint=hint, source=source)
        else:
            number = env.create_symintnode(symbol, hint=hint, source=source)
        if least is not None:
            torch._check(number >= least)
        self.numbers[name], self.symbols[symbol] = number, name
        return number

    def evaluate(self, size: Size) -> Any:
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            self._sizes[size] = eval(size.text, {}, self.numbers)
        return self._sizes[size]

    def tensor(self, type_: TensorType, *, is_leaf: bool = True) -> torch.Tensor:
        with self._making():
            made = torch.empty_strided(
                *self._geometry(type_), dtype=type_.dtype, device=type_.device
            )
            return require_grad(made, is_leaf=is_leaf) if type_.requires_grad else made

    def result(self, result: Result, values: Sequence[Any]) -> torch.Tensor | None:
        type_, alias = result
        if type_ is None:
            return None
        if alias is None:
            return self.tensor(type_, is_leaf=False)
        base: torch.Tensor = values[alias.value]
        if alias.is_same_tensor and base.requires_grad == type_.requires_grad:
            return base
        with self._making():
            offset = base.storage_offset() + self.evaluate(alias.offset)
            if base.dtype == type_.dtype and base.requires_grad >= type_.requires_grad:
                base = base if base.requires_grad == type_.requires_grad else base.detach()
                return base.as_strided(*self._geometry(type_), offset)
            view = base.new_empty(0, dtype=type_.dtype)
            view.set_(base.untyped_storage(), offset, *self._geometry(type_))
            return view.requires_grad_(type_.requires_grad)

    def _geometry(self, type_: TensorType) -> tuple[list[Any], list[Any]]:
        return [*map(self.evaluate, type_.sizes)], [*map(self.evaluate, type_.strides)]

    @contextlib.contextmanager
    def _making(self) -> Iterator[None]:
        # The trace has guarded all that these types rely on.
        with self.env.suppress_guards(), torch.inference_mode(False), self.mode:
            yield


def require_grad(tensor: torch.Tensor, *, is_leaf: bool) -> torch.Tensor:
    """Autograd lets only a tensor that is no leaf be written. Needs grad mode."""
    return (
        tensor.requires_grad_() if is_leaf else tensor.add_(tensor.new_zeros(()).requires_grad_())
    )


def hint_of(number: Any) -> Any:
    return number.node.hint if isinstance(number, (torch.SymInt, torch.SymFloat)) else number
