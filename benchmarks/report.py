"""The measurements as Markdown tables."""

from typing import Any

from benchmarks.figures import Results, geomeans
from benchmarks.timing import COUNTERS

type Titles = dict[str, str]  # of columns, by their key in a row

_COSTS = {
    "step_ms": "step ms",
    "cold_s": "cold s",
    "warm_s": "warm s",
    "rss_mb": "peak RSS MB",
    "device_mb": "peak device MB",
}
_RATIOS = {
    "over_eager": "speed-up over eager",
    "over_inductor": "speed-up over inductor",
    "over_best_mode": "speed-up over torch.compile's best mode",
    "cold_to_inductor": "cold time / inductor's",
    "warm_to_inductor": "warm start / inductor's",
    "rss_to_inductor": "peak RSS / inductor's",
    "to_static": "step time / static twin's",
}
_BANDWIDTH = {"streamed_mb": "MB moved", "gb_per_s": "GB/s", "percent_of_copy": "% of copy"}


def report(setup: dict[str, Any], results: Results) -> str:
    costs, ratios = dict(_COSTS), dict(_RATIOS)
    if "GPU" not in setup:
        del costs["device_mb"]
    if not any("reduce-overhead" in rows for rows in results.values()):
        del ratios["over_best_mode"]
    if not any("framejit-dynamic" in rows for rows in results.values()):
        del ratios["to_static"]
    if not any("warm_s" in row for rows in results.values() for row in rows.values()):
        del costs["warm_s"], ratios["warm_to_inductor"]
    tables = (
        _table(["set-up", ""], [[*item] for item in setup.items()]),
        _rows_with("verdict", "workload", results, costs | ratios | {"verdict": "verdict"}),
        _means(results, ratios),
        _rows_with("gb_per_s", "streaming kernel", results, _BANDWIDTH),
        _counters(results),
    )
    return "\n\n".join(filter(None, tables))


def _rows_with(key: str, heading: str, results: Results, titles: Titles) -> str:
    lines = [
        [name, compiler, *map(row.get, titles)]
        for name, rows in results.items()
        for compiler, row in rows.items()
        if key in row
    ]
    return _table([heading, "compiler", *titles.values()], lines)


def _means(results: Results, titles: Titles) -> str:
    lines = [
        [group, compiler, f"{row['correct']} of {row['workloads']}", *map(row.get, titles)]
        for group, rows in geomeans(results).items()
        for compiler, row in rows.items()
    ]
    return _table(["geomean of", "compiler", "correct", *titles.values()], lines)


def _counters(results: Results) -> str:
    lines = [
        [name if compiler == "framejit" else f"{name}, {compiler}", row["steps"]]
        + [row.get(counter) for counter in COUNTERS]
        for name, rows in results.items()
        for compiler, row in rows.items()
        if "calls" in row
    ]
    return _table(["framejit in steady state", "steps", *COUNTERS], lines)


def _table(header: list[str], lines: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *lines] if lines else []
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if value < 100 else f"{value:.0f}"
    return "-" if value is None else str(value).replace("|", "/")
