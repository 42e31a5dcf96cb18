"""A user's program, for `mypy --strict`. An ignored error must be there, or mypy says so."""

from collections.abc import Callable
from typing import assert_type

import torch
from torch import Tensor, fx, nn

import framejit


@framejit.compile
def scale(x: Tensor, factor: float) -> Tensor:
    return x * factor


@framejit.compile(fullgraph=True, options={"splitting_ops": ["aten::add"]})
def count(x: Tensor) -> int:
    return len(x)


@framejit.disable
def label(x: Tensor) -> str:
    return str(x)


def use(x: Tensor, gm: fx.GraphModule) -> None:
    assert_type(scale(x, 2.0), Tensor)
    assert_type(count(x), int)
    assert_type(label(x), str)
    assert_type(framejit.compile(nn.Linear(4, 2), backend="eager").in_features, int)
    assert_type(framejit.stats()["replays"], int)
    _report: str = framejit.explain(scale)
    _error: type[RuntimeError] = framejit.TraceError
    _commands: list[Callable[[], None]] = [framejit.install, framejit.uninstall, framejit.reset]
    framejit.mark_dynamic(x, [0, 1])

    whole, pieces = framejit.partition.split_graph(gm, [torch.ops.aten.add])
    assert_type(whole, fx.GraphModule)
    assert_type(pieces[0].is_splitting_graph, bool)
    _, supported = framejit.partition.split_by_support(gm, lambda node: node.op == "call_function")
    assert_type(supported[0].is_supported, bool)


def misuse(x: Tensor) -> None:
    scale(x, "twice")  # type: ignore[arg-type]
    count()  # type: ignore[call-arg]
    framejit.compile(scale, fullgraph="yes")  # type: ignore[call-overload]
    framejit.mark_dynamic([1, 2], 0)  # type: ignore[arg-type]
    framejit.reset(x)  # type: ignore[call-arg]
