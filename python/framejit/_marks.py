"""`mark_dynamic`, and the reading of its marks and of torch's."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch

_OWN_MARK = "_framejit_dynamic_dims"
_DYNAMIC_MARKS = (
    _OWN_MARK,
    "_dynamo_dynamic_indices",
    "_dynamo_weak_dynamic_indices",
    "_dynamo_unbacked_indices",
)
_STATIC_MARKS = ("_dynamo_static_indices",)


def mark_dynamic(tensor: torch.Tensor, dim: int | Iterable[int]) -> None:
    """Make traces that are recorded with `tensor` serve any size in `dim`, or in several."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"framejit.mark_dynamic needs a tensor, not {type(tensor).__name__}")
    marked = set(vars(tensor).get(_OWN_MARK, ()))
    rank = tensor.dim()
    for each in map(operator.index, dim if isinstance(dim, Iterable) else [dim]):
        if not -rank <= each < rank:
            raise IndexError(f"cannot mark dimension {each} of a tensor with {rank} dimensions")
        marked.add(each % rank)
    vars(tensor)[_OWN_MARK] = marked


def marked_dims(attributes: Mapping[str, Any], rank: int) -> tuple[int, int]:
    """The dimensions that a tensor's attributes mark as dynamic and as static, as bits."""

    def bits(marks: Iterable[str]) -> int:
        dims = {dim % rank for mark in marks for dim in attributes.get(mark, ()) if rank}
        return sum(1 << dim for dim in dims)

    return bits(_DYNAMIC_MARKS), bits(_STATIC_MARKS)
