"""Moves floats that vary to where AOTAutograd can take them without compiling for each value."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

_aten = torch.ops.aten
# The keyword by which each scales its second argument.
_FACTORS: dict[Any, str] = {
    **dict.fromkeys([_aten.add.Tensor, _aten.add_.Tensor], "alpha"),
    **dict.fromkeys([_aten.sub.Tensor, _aten.sub_.Tensor], "alpha"),
    **dict.fromkeys([_aten.addcmul.default, _aten.addcmul_.default], "value"),
    **dict.fromkeys([_aten.addcdiv.default, _aten.addcdiv_.default], "value"),
}
_WITH_TENSOR_WEIGHT: dict[Any, Any] = {
    _aten.lerp.Scalar: _aten.lerp.Tensor,
    _aten.lerp_.Scalar: _aten.lerp_.Tensor,
}


def separate_factors(gm: fx.GraphModule) -> None:
    """Makes `x.add(y * f)` of `x.add(y, alpha=f)`, and so on for what optimizers call."""
    for node in gm.graph.nodes:
        keyword = _FACTORS.get(node.target)
        if keyword is not None and _can_move(node, factor := node.kwargs.get(keyword)):
            node.update_arg(1, _call_before(node, _aten.mul.Tensor, node.args[1], factor))
            node.kwargs = {}
        elif node.target in _WITH_TENSOR_WEIGHT and _can_move(node, node.args[2]):
            one = _call_before(node, _aten.new_ones.default, node.args[1], [])
            node.update_arg(2, _call_before(node, _aten.mul.Tensor, one, node.args[2]))
            node.target = _WITH_TENSOR_WEIGHT[node.target]
    gm.recompile()


def _call_before(node: fx.Node, operator: Any, *args: Any) -> fx.Node:
    with node.graph.inserting_before(node):
        made = node.graph.call_function(operator, args)
    with _example(node).fake_mode:
        made.meta = node.meta | {"example_value": operator(*map(_example, args))}
    return made


def _can_move(node: fx.Node, factor: object) -> bool:
    """In a narrower dtype than float32, the product would be rounded once more than in eager."""
    dtype = _example(node).dtype
    return (
        isinstance(_example(factor), torch.SymFloat)
        and dtype in (torch.float32, torch.float64)
        and getattr(_example(node.args[1]), "dtype", None) == dtype
    )


def _example(argument: object) -> Any:
    return argument.meta["example_value"] if isinstance(argument, fx.Node) else argument
