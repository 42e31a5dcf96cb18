"""Phrases that reports and logs share."""

from __future__ import annotations

import framejit._C as _C


def section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else []


def times(count: int) -> str:
    return "" if count == 1 else f" ({count} times)"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def short_name(operator: str) -> str:
    """As a program would call it: "aten::add.Tensor" gives "add"."""
    return operator.removeprefix("aten::").partition(".")[0]


def change(recompile: _C.Recompile) -> str:
    trace, _, subject, old, new = recompile
    return f"{trace}, as {subject} changed from {old} to {new}"


def totals(description: _C.Description) -> str:
    traces = description["traces"]
    return ", ".join(
        (
            counted(len(traces), "trace"),
            counted(sum(trace["replays"] for trace in traces), "replay"),
            counted(sum(count for _, _, count in description["fallbacks"]), "fallback"),
        )
    )
