"""Finds the operators that make a backend fail because torch cannot trace them."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.utils._pytree import tree_map_only

from framejit._backend.fakes import Fakes


def find_untraceable(gm: fx.GraphModule, fakes: Fakes, error: BaseException) -> set[str]:
    """Those that fake or functional tensors cannot run, if `error` is what one of them raises."""
    names, is_cause = set(), False
    for node in gm.graph.nodes:
        if not isinstance(node.target, OpOverload):
            continue
        arguments = fx.map_arg((node.args, node.kwargs), lambda n: n.meta["example_value"])
        for call in (_call, _call_functionally):
            try:
                with fakes.mode, torch.no_grad():
                    call(node.target, *arguments)
            except Exception as refusal:  # Torch has several ways to say so.
                names.add(node.target.name())
                is_cause = is_cause or _is_like(error, refusal)
    return names if is_cause else set()


def _call(operator: OpOverload, args: Any, kwargs: Any) -> None:
    operator(*args, **kwargs)


def _call_functionally(operator: OpOverload, *arguments: Any) -> None:
    with FunctionalTensorMode():
        _call(operator, *tree_map_only(torch.Tensor, FunctionalTensor.to_functional, arguments))


def _is_like(error: BaseException, refusal: Exception) -> bool:
    kind, message = type(refusal), str(refusal).partition("\n")[0]
    return isinstance(error, kind) and (kind is not RuntimeError or message in str(error))
