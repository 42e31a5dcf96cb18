"""The report as plain text."""

from __future__ import annotations

import itertools
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import framejit._C as _C
from framejit._report.kernels import Kernel, Kernels
from framejit._report.source_lines import SourceLine, gather
from framejit._report.wording import change, counted, section, shortened, times, totals

_GUARDS_SHOWN = 12
_PLACES_SHOWN = 6
_WIDTH = 100
# Those on what programs rarely change, or cannot name.
_ROUTINE_GUARD = re.compile(
    r"<field |\.__\w+__|\.cell_contents|unchanged$|as recorded$|^backend_settings"
)


def hook_lines(roots: list[tuple[str, str | None, _C.Description | None]]) -> Iterator[str]:
    if not any(description for _, _, description in roots):
        yield "The hook has not compiled it on its own.\n"
    for name, verdict, description in roots:
        if description and verdict:
            yield f"{name}: given up, as {verdict}"
            yield from section("Handed to CPython", _events(description["fallbacks"]))
        elif description:
            yield from report_lines(name, description)
        if description:
            yield ""
    others = Counter(name for name, verdict, description in roots if not (verdict or description))
    yield from section("Also compiled by the hook", [n + times(c) for n, c in others.items()])


def report_lines(name: str, description: _C.Description, backend: Any = None) -> Iterator[str]:
    traces, fallbacks = description["traces"], description["fallbacks"]
    yield f"{name}: {totals(description)}"
    if backend is not None:
        yield f"Backend: {backend.__name__}"
    if not traces and not fallbacks:
        yield "Nothing is recorded until it is called."
    kernels = Kernels(description)
    for lines in (
        section("By source line", list(_source_listing(gather(description, kernels)))),
        section("Kernels", [kernel_line(kernel) for kernel in kernels.all()]),
        section("Recompiles", [f"{each[1]}: {change(each)}" for each in description["recompiles"]]),
        *map(_trace_section, traces),
        section("Handed to CPython", _events(fallbacks)),
    ):
        if lines:
            yield from ("", *lines)


def kernel_line(kernel: Kernel) -> str:
    places = [os.path.basename(place) for place in kernel.places[:_PLACES_SHOWN]]
    if len(kernel.places) > _PLACES_SHOWN:
        places.append("...")
    origin = f", from {', '.join(places)}" if places else ""
    return f"{kernel.label}: {kernel.name}{times(max(kernel.launches.values()))}{origin}"


def _source_listing(lines: list[SourceLine]) -> Iterator[str]:
    """Lines that have nothing but guards would hide the others."""
    shown = (line for line in lines if line.facts)
    for file, group in itertools.groupby(shown, key=lambda line: line.place.file):
        yield file
        for line in group:
            if line.place.line:
                yield f"{line.place.line:6}  {shortened(line.place.source, _WIDTH)}".rstrip()
            yield from (f"{'':10}{fact.kind}: {fact.text}" for fact in line.facts)
            if line.guards:
                yield f"{'':10}{_guards_in_brief(line.guards)}"


def _guards_in_brief(guards: list[str]) -> str:
    telling = (guard for guard in guards if not _ROUTINE_GUARD.search(guard))
    first = next(telling, None)
    count = counted(len(guards), "guard")
    return f"{count}, such as {shortened(first, _WIDTH)}" if first else count


def _trace_section(trace: _C.TraceDescription) -> list[str]:
    title = f"{trace['name']} ({trace['origin']}): {counted(trace['replays'], 'replay')}"
    return [title, *(textwrap.indent(line, "  ") for line in _trace_lines(trace))]


def _trace_lines(trace: _C.TraceDescription) -> Iterator[str]:
    yield from section(counted(len(trace["guards"]), "guard"), _summarised(trace["guards"]))
    yield from section("Shape guards", trace["shape_guards"])
    yield from section("Exits", _events(trace["exits"]))
    calls = Counter(trace["residual_calls"]).items()
    yield from section(
        "Residual calls",
        _events((where, f"{callee}: {reason}", n) for (where, callee, reason), n in calls),
    )
    for index, graph in enumerate(trace["graphs"]):
        yield from section(f"Graph {index}", graph.splitlines())


def _summarised(guards: list[str]) -> list[str]:
    """A model has thousands of guards. The first are those on its arguments, which say most."""
    distinct = Counter(guards)
    shown = list(distinct.items())[:_GUARDS_SHOWN]
    lines = [guard + times(count) for guard, count in shown]
    if hidden := len(guards) - sum(count for _, count in shown):
        lines.append(f"... and {hidden} more")
    return lines


def _events(events: Iterable[tuple[str, str, int]]) -> list[str]:
    """Most frequent first."""
    ordered = sorted(events, key=lambda event: -event[2])
    return [f"{where}: {what}{times(count)}" for where, what, count in ordered]
