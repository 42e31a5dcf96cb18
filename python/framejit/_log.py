"""The loggers `framejit.TOPIC`, and FRAMEJIT_LOG, which switches them on."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable

import framejit._C as _C
from framejit._report.wording import change, counted, section


def _summary(trace: _C.TraceDescription) -> list[str]:
    counts = (
        counted(len(trace["operators"]), "operator"),
        counted(sum(step["is_kernel"] for step in trace["steps"]), "kernel"),
        counted(len(trace["guards"]) + len(trace["shape_guards"]), "guard"),
        counted(len(trace["residual_calls"]), "residual call"),
    )
    return [f"recorded {trace['name']} ({trace['origin']}): {', '.join(counts)}"]


def _recompiles(trace: _C.TraceDescription) -> list[str]:
    cause = trace["cause"]
    return [f"{cause[1]}: recorded {change(cause)}"] if cause else []


def _residual_calls(trace: _C.TraceDescription) -> list[str]:
    notes = dict.fromkeys(trace["notes"])
    return [f"{where}: {text}" for where, kind, text, _ in notes if kind == "residual call"]


def _listing(trace: _C.TraceDescription, lines: Iterable[str]) -> list[str]:
    listing = section(trace["name"], list(lines))
    return ["\n".join(listing)] if listing else []


# What each topic says about a new trace.
_MESSAGES: dict[str, Callable[[_C.TraceDescription], list[str]]] = {
    "traces": _summary,
    "recompiles": _recompiles,
    "residuals": _residual_calls,
    "guards": lambda trace: _listing(trace, trace["shape_guards"] + trace["guards"]),
    "kernels": lambda trace: _listing(trace, "\n".join(trace["graphs"]).splitlines()),
    "ir": lambda trace: _listing(trace, trace["ir"].splitlines()),
}
_LOGGERS = {topic: logging.getLogger(f"framejit.{topic}") for topic in (*_MESSAGES, "fallbacks")}


def _log_trace(name: str, trace: _C.TraceDescription) -> None:
    for topic, messages in _MESSAGES.items():
        if _LOGGERS[topic].isEnabledFor(logging.DEBUG):
            for message in messages(trace):
                _LOGGERS[topic].debug("%s: %s", name, message)


def _log_fallback(name: str, where: str, reason: str) -> None:
    _LOGGERS["fallbacks"].debug("%s: %s: %s", name, where, reason)


def _switch_on(setting: str) -> None:
    topics = [topic.strip() for topic in setting.split(",") if topic.strip()]
    valid = (*_LOGGERS, "all")
    for topic in topics:
        if topic not in valid:
            raise ValueError(
                f"invalid topic {topic!r} in FRAMEJIT_LOG; valid values: {', '.join(valid)}"
            )
    for topic in _LOGGERS if "all" in topics else topics:
        _LOGGERS[topic].setLevel(logging.DEBUG)
    if topics:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("[%(name)s] %(message)s"))
        # A program that has set logging up gets the records there, and not twice.
        handler.addFilter(lambda _: not logging.root.handlers)
        logging.getLogger("framejit").addHandler(handler)


_switch_on(os.environ.get("FRAMEJIT_LOG", ""))
_C.set_log(tuple(_LOGGERS.values()), _log_trace, _log_fallback)
