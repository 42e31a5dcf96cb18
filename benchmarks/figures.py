"""What is derived from the measurements: speed-ups, their means, and bandwidths."""

from statistics import geometric_mean, median

from benchmarks.catalog import TORCH_COMPILE_MODES
from benchmarks.timing import Row

RATIOS = (
    "over_eager",
    "over_inductor",
    "over_best_mode",
    "cold_to_inductor",
    "warm_to_inductor",
    "rss_to_inductor",
    "to_static",
)

type Results = dict[str, dict[str, Row]]  # by workload or group, then by compiler


def with_figures(rows: dict[str, Row], copy_gb_per_s: float | None) -> dict[str, Row]:
    """Adds its figures to each row of one workload that is correct."""
    good = {compiler: row for compiler, row in rows.items() if row["verdict"] == "ok"}
    return rows | {
        compiler: row | _ratios(compiler, good) | _bandwidth(row, copy_gb_per_s)
        for compiler, row in good.items()
    }


def geomeans(results: Results) -> Results:
    """For each group of workloads, and then for all."""
    groups: dict[str, dict[str, list[Row]]] = {}
    for name, rows in results.items():
        for compiler in sorted(rows.keys() - {"eager"}):
            for group in (name.partition(".")[0], "all"):
                groups.setdefault(group, {}).setdefault(compiler, []).append(rows[compiler])
    return {
        group: {compiler: _mean_of(rows) for compiler, rows in groups[group].items()}
        for group in sorted(groups, key=lambda group: (group == "all", group))
    }


def _mean_of(rows: list[Row]) -> Row:
    columns = {ratio: [row[ratio] for row in rows if ratio in row] for ratio in RATIOS}
    means = {ratio: geometric_mean(column) for ratio, column in columns.items() if column}
    return {"correct": len(columns["over_eager"]), "workloads": len(rows), **means}


def _ratios(name: str, peers: dict[str, Row]) -> Row:
    """Pairing the rounds cancels the machine's drift."""
    row = peers[name]
    over = {
        compiler: median(a / b for a, b in zip(peer["rounds_s"], row["rounds_s"]))
        for compiler, peer in peers.items()
    }
    ratios = {"over_eager": over["eager"]}
    is_frozen = name.endswith("-freeze")  # and so compared only with its like
    inductor = "inductor-freeze" if is_frozen else "inductor"
    if inductor in over:
        ratios["over_inductor"] = over[inductor]
        for cost in sorted({"cold_s", "warm_s", "rss_mb"} & row.keys()):
            ratios[f"{cost.partition('_')[0]}_to_inductor"] = row[cost] / peers[inductor][cost]
    if not is_frozen and (modes := over.keys() & TORCH_COMPILE_MODES):
        ratios["over_best_mode"] = min(over[mode] for mode in modes)
    if name == "framejit-dynamic" and "framejit" in over:
        ratios["to_static"] = 1 / over["framejit"]
    return ratios


def _bandwidth(row: Row, copy_gb_per_s: float | None) -> Row:
    if copy_gb_per_s is None or "streamed_mb" not in row:
        return {}
    gb_per_s = row["streamed_mb"] / row["step_ms"]
    return {"gb_per_s": gb_per_s, "percent_of_copy": 100 * gb_per_s / copy_gb_per_s}
