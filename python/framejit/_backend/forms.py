"""A tensor graph (ir/graph.h) as tracer/python_form.cpp gives it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload

# Numbered as in c10.
_LAYOUTS = "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged"
_MEMORY_FORMATS = "contiguous_format preserve_format channels_last channels_last_3d"


@functools.cache
def dtype_numbered(number: int) -> torch.dtype:
    dtype: torch.dtype = torch.ops.aten.empty([0], dtype=number, device="meta").dtype
    return dtype


_ENUMS: dict[str, Callable[[int], Any]] = {
    "ScalarType": dtype_numbered,
    "Layout": lambda number: getattr(torch, _LAYOUTS.split()[number]),
    "MemoryFormat": lambda number: getattr(torch, _MEMORY_FORMATS.split()[number]),
}


@dataclass(frozen=True)
class Formula:
    """A size or a condition, as a Python expression in symbols."""

    text: str


@dataclass(frozen=True)
class Operand:
    value: int


type Size = int | Formula


class Symbol(NamedTuple):
    name: str
    hint: int
    least: int


class TensorType(NamedTuple):
    dtype: torch.dtype
    device: torch.device
    sizes: list[Size]
    strides: list[Size]
    requires_grad: bool


class Alias(NamedTuple):
    value: int
    offset: Size
    is_same_tensor: bool


class Result(NamedTuple):
    type: TensorType | None
    alias: Alias | None


class Call(NamedTuple):
    name: str
    arguments: list[Any]  # all of them, in the schema's order
    results: list[Result]
    writes: list[int]
    grad_enabled: bool
    is_random: bool
    list_lengths: Sequence[int] = ()  # of the lists among several results

    @property
    def operator(self) -> OpOverload:
        namespace, _, name = self.name.partition("::")
        name, _, overload = name.partition(".")
        packet = getattr(getattr(torch.ops, namespace), name)
        found: OpOverload = getattr(packet, overload or "default")
        return found

    def bind(self, convert: Callable[[Formula | Operand], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as Python would pass them, without needless defaults."""

        def converted(argument: Any) -> Any:
            if isinstance(argument, list):
                return [converted(item) for item in argument]
            return convert(argument) if isinstance(argument, (Formula, Operand)) else argument

        args, kwargs, needed = [], {}, 0
        for formal, argument in zip(self.operator._schema.arguments, self.arguments, strict=True):
            is_default = formal.has_default_value() and repr(formal.default_value) == repr(argument)
            enum = _ENUMS.get(str(formal.real_type).removeprefix("Optional[").removesuffix("]"))
            value = enum(argument) if enum and argument is not None else converted(argument)
            if not formal.kwarg_only:
                args.append(value)
                needed = needed if is_default else len(args)
            elif not is_default:
                kwargs[formal.name] = value
        return args[:needed], kwargs


class Graph(NamedTuple):
    """Values are numbered in order of definition: the inputs, then each call's results."""

    symbols: list[Symbol]
    inputs: list[TensorType | type[int] | type[float]]
    calls: list[Call]
    outputs: list[int]
    facts: list[Formula]

    @property
    def grad_enabled(self) -> bool:
        """The mode in which it is entered, and which it leaves behind."""
        return any(call.grad_enabled for call in self.calls)

    def presumed_results(self) -> dict[int, tuple[str, TensorType | None]]:
        """By value, with their operators: see `is_presumed` in tracer/backend_capture.h."""
        results = [(call, result.type) for call in self.calls for result in call.results]
        return {
            value: (call.name, type_)
            for value, (call, type_) in enumerate(results, len(self.inputs))
            if not call.is_random and not call.name.startswith("aten::")
        }

    def written_inputs(self) -> set[int]:
        roots = list(range(len(self.inputs)))
        for call in self.calls:
            for result in call.results:
                roots.append(roots[result.alias.value] if result.alias else len(roots))
        written = {roots[value] for call in self.calls for value in call.writes}
        return {root for root in written if root < len(self.inputs)}
