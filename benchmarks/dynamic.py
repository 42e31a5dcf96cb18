"""framejit with every dimension dynamic, for functions whose arguments are all tensors."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

import framejit


def recorded_at_other_sizes(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles `fn` at half the sizes of its first call. That one trace must serve all calls."""
    compiled = framejit.compile(fn, dynamic=True)
    is_recorded = False

    def call(*args: Tensor) -> Any:
        nonlocal is_recorded
        if is_recorded:
            return compiled(*args)
        compiled(*map(_halved, args))
        before = framejit.stats()
        result = compiled(*args)
        assert framejit.stats()["replays"] == before["replays"] + 1, framejit.explain(compiled)
        assert framejit.stats()["recordings"] == before["recordings"], framejit.explain(compiled)
        is_recorded = True
        return result

    return call


def _halved(tensor: Tensor) -> Tensor:
    """Zeros, which are valid as indices too."""
    return tensor.new_zeros([size if size < 4 else size // 2 for size in tensor.shape])
