"""Runs one graph of a trace through whichever of its variants fits the call."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from framejit._backend.backend import Backend
from framejit._backend.examples import type_of
from framejit._backend.forms import Graph, TensorType
from framejit._backend.fx_graph import Labels
from framejit._backend.variant import Arguments, Variant, compile_variant, plain_variant

_MOST_VARIANTS = 8  # as torch.compile's limit on recompilations
_OVERLAP = "an input that it writes overlaps another"
_LIMIT = f"the backend has compiled it for {_MOST_VARIANTS} other sets of sizes or numbers"


class GraphRunner:
    def __init__(self, backend: Backend, graph: Graph, labels: Labels, examples: Arguments) -> None:
        # Results whose types are only presumed become outputs too, so that they can be checked.
        presumed = graph.presumed_results()
        self._output_count = len(graph.outputs)
        graph = graph._replace(outputs=[*dict.fromkeys([*graph.outputs, *presumed])])
        self._presumed = [(graph.outputs.index(value), *each) for value, each in presumed.items()]
        self._backend, self._graph, self._labels = backend, graph, labels
        self._grad_enabled = graph.grad_enabled
        first = len(graph.symbols)
        self._written = {first + index for index in graph.written_inputs()}
        self._tensors = [i for i, t in enumerate(graph.inputs, first) if isinstance(t, TensorType)]
        self._can_repeat = not self._written and not any(call.is_random for call in graph.calls)
        self._variants = [compile_variant(backend, graph, labels, examples)]
        self._plain: Variant | None = None
        self._plain_runs: Counter[str] = Counter()

    def __call__(self, *args: Any) -> tuple[torch.Tensor, ...] | None:
        """None if eager is to run the same code again, as it must to raise its own error."""
        grad_enabled = torch.is_grad_enabled()
        torch._C._set_grad_enabled(self._grad_enabled)
        try:
            variant = self._variant_for(args)
            try:
                outputs = variant.run(args)
            except Exception:
                if self._can_repeat and self._fails_in_eager(args):
                    return None
                raise
        finally:
            torch._C._set_grad_enabled(grad_enabled)
        if self._presumed:
            return outputs[: self._output_count] if self._is_as_presumed(outputs) else None
        return outputs

    def describe(self) -> str:
        lines = [f"compiled by backend {self._backend.__name__}"]
        for variant in self._variants:
            conditions = [f"a float is {float.fromhex(x)}" for x in variant.constants.values()]
            conditions += [str(variant.guards)] if str(variant.guards or True) != "True" else []
            lines += [f"  once if {' and '.join(conditions)}"] if conditions else []
        for reason, count in self._plain_runs.items():
            lines.append(f"  {count} of its runs went without the backend: {reason}")
        return "\n".join([*lines, *(f"call {call.name}" for call in self._graph.calls)])

    def _variant_for(self, args: Arguments) -> Variant:
        # The backend has seen inputs that lie apart, and may have reordered reads and writes.
        if self._written and self._has_overlap(args):
            self._plain_runs[_OVERLAP] += 1
            return self._plain_variant(args)
        for variant in self._variants:
            if variant.accepts(args):
                return variant
        if len(self._variants) < _MOST_VARIANTS:
            variant = compile_variant(self._backend, self._graph, self._labels, args)
            self._variants.append(variant)
            return variant
        self._plain_runs[_LIMIT] += 1
        if self._plain_runs[_LIMIT] == 1:
            message = f"framejit: a graph runs without backend {self._backend.__name__}: {_LIMIT}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return self._plain_variant(args)

    def _plain_variant(self, args: Arguments) -> Variant:
        if self._plain is None:
            self._plain = plain_variant(self._graph, self._labels, args)
        return self._plain

    def _fails_in_eager(self, args: Arguments) -> bool:
        plain = self._plain_variant(args)
        torch._C._set_grad_enabled(self._grad_enabled)
        try:
            return not self._is_as_presumed(plain.run(args))
        except Exception:
            self._backend.refuted.update(name for _, name, _ in self._presumed)
            return True

    def _is_as_presumed(self, outputs: Sequence[torch.Tensor]) -> bool:
        wrong = {name for i, name, type_ in self._presumed if type_of(outputs[i]) != type_}
        self._backend.refuted |= wrong
        return not wrong

    def _has_overlap(self, args: Arguments) -> bool:
        spans = sorted((*_span(args[i]), i in self._written) for i in self._tensors)
        end_of_any = end_of_written = 0
        for start, end, is_written in spans:
            if start < min(end, end_of_any if is_written else end_of_written):
                return True
            end_of_any = max(end_of_any, end)
            end_of_written = max(end_of_written, end if is_written else 0)
        return False


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """The first byte of its elements, and the one after the last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return start, start + (last + 1) * tensor.itemsize
