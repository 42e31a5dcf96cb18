"""The real tensors that a backend is shown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from framejit._backend.fakes import hint_of, require_grad
from framejit._backend.forms import Size, TensorType


def type_of(tensor: torch.Tensor) -> TensorType:
    """With hints in place of symbols. One that has no strides passes for contiguous."""
    sizes = [*map(hint_of, tensor.shape)]
    strided = tensor if tensor.layout == torch.strided else torch.empty(sizes, device="meta")
    strides = [*map(hint_of, strided.stride())]
    return TensorType(tensor.dtype, tensor.device, sizes, strides, tensor.requires_grad)


def with_values(type_: TensorType, symbols: Mapping[str, int]) -> TensorType:
    def value(size: Size) -> Any:
        return size if isinstance(size, int) else eval(size.text, {}, symbols)

    return type_._replace(sizes=[*map(value, type_.sizes)], strides=[*map(value, type_.strides)])


def make_tensor(
    type_: TensorType, *, is_leaf: bool, data: torch.Tensor | None = None
) -> torch.Tensor:
    """A tensor of a type without symbols. It holds zeros, or a copy of `data`."""
    sizes: Any = type_.sizes
    strides: Any = type_.strides
    with torch.inference_mode(False):
        made = torch.empty_strided(sizes, strides, dtype=type_.dtype, device=type_.device)
        made.untyped_storage().fill_(0)  # type: ignore[attr-defined]
        if data is not None:
            # An expanded dimension can be written only through one of its copies.
            once = tuple(slice(None if stride else 1) for stride in strides)
            made[once].copy_(data.detach()[once])
        if isinstance(data, nn.Parameter):
            return nn.Parameter(made, type_.requires_grad)
        return require_grad(made, is_leaf=is_leaf) if type_.requires_grad else made


def private_copy(tensor: torch.Tensor) -> torch.Tensor:
    return make_tensor(type_of(tensor), is_leaf=tensor.is_leaf, data=tensor)
