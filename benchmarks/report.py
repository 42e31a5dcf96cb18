"""The measurements as Markdown tables."""

from statistics import geometric_mean, median
from typing import Any

from benchmarks.timing import COUNTERS, Row

_COLUMNS = {"step_ms": "step ms", "cold_s": "cold s", "rss_mb": "peak RSS MB"}
_RATIOS = ("speed-up over eager", "speed-up over inductor", "cold time / inductor's")

type Results = dict[str, dict[str, Row]]  # by workload, then by compiler


def report(setup: dict[str, Any], results: Results) -> str:
    tables = (
        _table(["set-up", ""], [[*item] for item in setup.items()]),
        _workloads(results),
        _means(results),
        _counters(results),
    )
    return "\n\n".join(filter(None, tables))


def _workloads(results: Results) -> str:
    lines = [
        [name, compiler, *map(row.get, _COLUMNS), *_ratios(rows, compiler), row["verdict"]]
        for name, rows in results.items()
        for compiler, row in rows.items()
    ]
    return _table(["workload", "compiler", *_COLUMNS.values(), *_RATIOS, "verdict"], lines)


def _means(results: Results) -> str:
    groups: dict[tuple[bool, str, str], list[list[float | None]]] = {}
    for name, rows in results.items():
        for compiler in rows.keys() - {"eager"}:
            for group in (name.partition(".")[0], "all"):
                members = groups.setdefault((group == "all", group, compiler), [])
                members.append(_ratios(rows, compiler))
    lines = []
    for (_, group, compiler), members in sorted(groups.items()):
        known = [[value for value in column if value] for column in zip(*members)]
        means = [geometric_mean(column) if column else None for column in known]
        lines.append([group, compiler, f"{len(known[0])} of {len(members)}", *means])
    return _table(["geomean of", "compiler", "correct", *_RATIOS], lines)


def _counters(results: Results) -> str:
    lines = [
        [name, row["steps"], *map(row.get, COUNTERS)]
        for name, rows in results.items()
        for row in rows.values()
        if "calls" in row
    ]
    return _table(["framejit in steady state", "steps", *COUNTERS], lines)


def _ratios(rows: dict[str, Row], ours: str) -> list[float | None]:
    """`_RATIOS`, or None where a side failed. Pairing the rounds cancels the machine's drift."""
    good = {compiler: row for compiler, row in rows.items() if row["verdict"] == "ok"}

    def speed_up_over(peer: str) -> float | None:
        if not {peer, ours} <= good.keys():
            return None
        return float(median(a / b for a, b in zip(good[peer]["rounds_s"], good[ours]["rounds_s"])))

    over_inductor = speed_up_over("inductor")
    cold = over_inductor and good[ours]["cold_s"] / good["inductor"]["cold_s"]
    return [speed_up_over("eager"), over_inductor, cold]


def _table(header: list[str], lines: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *lines] if lines else []
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if value < 100 else f"{value:.0f}"
    return "-" if value is None else str(value).replace("|", "/")
