"""Numbers a callable's kernels, and says what runs each operator."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict

import framejit._C as _C


@dataclasses.dataclass(eq=False)
class Kernel:
    """The launches that do the same work for the same lines, as in each layer of a model."""

    number: int
    name: str
    is_backward: bool
    places: tuple[str, ...]
    launches: Counter[str] = dataclasses.field(default_factory=Counter)  # by trace
    codes: list[str] = dataclasses.field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{'backward ' if self.is_backward else ''}kernel {self.number}"


class Kernels:
    def __init__(self, description: _C.Description) -> None:
        self._by_work: dict[tuple[str, bool, tuple[str, ...]], Kernel] = {}
        self._holding: dict[tuple[str, int], list[Kernel]] = defaultdict(list)
        self._dispatched: set[tuple[str, int]] = set()
        for trace in description["traces"]:
            places = {operator["id"]: operator["where"] for operator in trace["operators"]}
            for step in trace["steps"]:
                self._add(trace["name"], step, places)

    def all(self) -> list[Kernel]:
        return list(self._by_work.values())

    def holding(self, trace: _C.TraceDescription, operator: _C.Operator) -> list[Kernel]:
        """An operator that is cheap may be computed again in each kernel that needs it."""
        return self._holding.get((trace["name"], operator["id"]), [])

    def other_runner(self, trace: _C.TraceDescription, operator: _C.Operator) -> str | None:
        """What becomes of it in the forward pass, unless that is all left to kernels."""
        if (trace["name"], operator["id"]) in self._dispatched:
            return "dispatcher"
        if any(not kernel.is_backward for kernel in self.holding(trace, operator)):
            return None
        is_backends = any(graph.startswith("compiled by backend") for graph in trace["graphs"])
        return "backend" if is_backends else "no work"

    def _add(self, trace: str, step: _C.Step, places: dict[int, str]) -> None:
        # A change of layout, for one, stems from no operator of the program.
        operators = [each for each in dict.fromkeys(step["operators"]) if each in places]
        if not step["is_kernel"]:
            if not step["is_backward"]:
                self._dispatched.update((trace, each) for each in operators)
            return
        lines = tuple(dict.fromkeys(places[each] for each in operators))
        work = (step["name"], step["is_backward"], lines)
        kernel = self._by_work.setdefault(work, Kernel(len(self._by_work), *work))
        kernel.launches[trace] += 1
        if step["code"] and step["code"] not in kernel.codes:
            kernel.codes.append(step["code"])
        for each in operators:
            if kernel not in self._holding[trace, each]:
                self._holding[trace, each].append(kernel)
