"""Holds what a backend's callable returns to what the graph's metadata promises."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from framejit._backend.examples import type_of


class Outputs:
    """Make it before the backend runs, since that may change the graph."""

    def __init__(self, gm: fx.GraphModule, backend_name: str) -> None:
        self._backend_name = backend_name
        inputs = [node.meta["example_value"] for node in gm.graph.find_nodes(op="placeholder")]
        fakes = gm.graph.output_node().meta["example_value"]
        self._kinds = [torch.Tensor if isinstance(x, torch.Tensor) else object for x in fakes]
        owners = Counter(
            each.untyped_storage() for each in (*inputs, *fakes) if isinstance(each, torch.Tensor)
        )
        # A copy of any other would lose its aliases.
        self._orders = {
            index: order
            for index, fake in enumerate(fakes)
            if isinstance(fake, torch.Tensor) and owners[fake.untyped_storage()] == 1
            if (order := _dense_order(fake))
        }

    def conform(self, outputs: Sequence[Any]) -> tuple[Any, ...]:
        """Gives tensors eager's layout, which what runs next may have been compiled for."""
        if not (
            isinstance(outputs, (tuple, list))
            and len(outputs) == len(self._kinds)
            and all(map(isinstance, outputs, self._kinds))
        ):
            given = [*map(type, outputs)] if isinstance(outputs, (tuple, list)) else type(outputs)
            raise TypeError(
                f"the callable from backend {self._backend_name} must return a tuple of the "
                f"graph's {len(self._kinds)} outputs, not {given}"
            )
        outputs = [*outputs]
        for index, order in self._orders.items():
            output = outputs[index]
            # The type of a custom operator's result may be that of one run only.
            is_comparable = output.dim() == len(order) and output.layout == torch.strided
            if is_comparable and not _is_dense(output.shape, output.stride(), order):
                laid_out = torch.empty_permuted(
                    output.shape, order[::-1], dtype=output.dtype, device=output.device
                )
                outputs[index] = laid_out.copy_(output)
        return tuple(outputs)


def _dense_order(fake: torch.Tensor) -> list[int] | None:
    """Its dimensions from the innermost, if it has no gaps and no overlap."""
    sizes: Any
    strides: Any
    _, _, sizes, strides, _ = type_of(fake)
    order = sorted(range(len(sizes)), key=strides.__getitem__)
    return order if 0 not in sizes and _is_dense(sizes, strides, order) else None


def _is_dense(sizes: Sequence[int], strides: Sequence[int], order: list[int]) -> bool:
    extent = 1
    for dim in order:
        if strides[dim] != extent and sizes[dim] != 1:
            return False
        extent *= sizes[dim]
    return True
