"""`explain`: the extension's description of a compiled callable, as a report."""

from __future__ import annotations

import textwrap
import types
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import framejit._C as _C
from framejit._hook import roots_for
from framejit._module import ModuleWrapper, call_of

_GUARDS_SHOWN = 12


class Report(str):
    """Text that an interactive prompt shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def explain(fast: Callable[..., Any]) -> Report:
    """Report on a compiled callable: its traces, guards, exits, residual calls and kernels.

    Given a plain function, module or optimizer, report on what the hook has compiled for it.
    """
    compiled = fast.__func__ if isinstance(fast, types.MethodType) else call_of(fast)
    if not isinstance(compiled, _C.Compiled):
        if roots := roots_for(fast):
            return Report("\n".join(_hook_lines(roots)))
        raise TypeError(
            f"framejit.explain needs a result of framejit.compile, not {type(fast).__name__} "
            "(with disable=True or FRAMEJIT_DISABLE=1, nothing is compiled)"
        )
    target = compiled._framejit_target
    name = getattr(target, "__qualname__", type(target).__qualname__)
    backend = compiled._framejit_options["backend"]
    report = "\n".join(_report_lines(name, _C.describe(compiled), backend))
    if isinstance(fast, ModuleWrapper) and fast._framejit_forward is not None:
        report += f"\n\n{explain(fast._framejit_forward)}"
    return Report(report)


def _hook_lines(roots: list[tuple[str, str | None, _C.Description | None]]) -> Iterator[str]:
    if not any(description for _, _, description in roots):
        yield "The hook has not compiled it on its own.\n"
    for name, verdict, description in roots:
        if description and verdict:
            yield f"{name}: given up, as {verdict}"
            yield from _section("Handed to CPython", _events(description["fallbacks"]))
        elif description:
            yield from _report_lines(name, description)
        if description:
            yield ""
    others = Counter(name for name, verdict, description in roots if not (verdict or description))
    yield from _section("Also compiled by the hook", [n + _times(c) for n, c in others.items()])


def _report_lines(name: str, description: _C.Description, backend: Any = None) -> Iterator[str]:
    traces, fallbacks = description["traces"], description["fallbacks"]
    totals = (
        _counted(len(traces), "trace"),
        _counted(sum(trace["replays"] for trace in traces), "replay"),
        _counted(sum(count for _, _, count in fallbacks), "fallback"),
    )
    yield f"{name}: {', '.join(totals)}"
    if backend is not None:
        yield f"Backend: {backend.__name__}"
    if not traces and not fallbacks:
        yield "Nothing is recorded until it is called."
    for trace in traces:
        yield ""
        yield f"{trace['name']} ({trace['origin']}): {_counted(trace['replays'], 'replay')}"
        yield from (textwrap.indent(line, "  ") for line in _trace_lines(trace))
    if fallbacks:
        yield ""
        yield from _section("Handed to CPython", _events(fallbacks))


def _trace_lines(trace: _C.TraceDescription) -> Iterator[str]:
    yield from _section(_counted(len(trace["guards"]), "guard"), _summarised(trace["guards"]))
    yield from _section("Shape guards", trace["shape_guards"])
    yield from _section("Exits", _events(trace["exits"]))
    calls = Counter(trace["residual_calls"]).items()
    yield from _section(
        "Residual calls",
        _events((where, f"{callee}: {reason}", n) for (where, callee, reason), n in calls),
    )
    for index, graph in enumerate(trace["graphs"]):
        yield from _section(f"Graph {index}", graph.splitlines())


def _summarised(guards: list[str]) -> list[str]:
    """A model has thousands of guards. The first are those on its arguments, which say most."""
    distinct = Counter(guards)
    shown = list(distinct.items())[:_GUARDS_SHOWN]
    lines = [guard + _times(count) for guard, count in shown]
    if hidden := len(guards) - sum(count for _, count in shown):
        lines.append(f"... and {hidden} more")
    return lines


def _events(events: Iterable[tuple[str, str, int]]) -> list[str]:
    """Most frequent first."""
    ordered = sorted(events, key=lambda event: -event[2])
    return [f"{where}: {what}{_times(count)}" for where, what, count in ordered]


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else []


def _times(count: int) -> str:
    return "" if count == 1 else f" ({count} times)"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
