"""Draws the results of a run: each workload's speed, and the wait before it."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.figures import Results, with_figures

_OURS, _THEIRS, _LOST = "#1767b0", "#a9adb3", "#c62f2f"


def draw(results: Results, file: Path) -> None:
    """Shows the workloads that framejit and torch.compile both got right."""
    figures = {name: with_figures(rows, None) for name, rows in results.items()}
    shown = {
        name: rows for name, rows in figures.items() if "over_inductor" in rows.get("framejit", {})
    }
    if not shown:
        raise ValueError("a chart needs a workload that both framejit and inductor ran")
    figure = Figure(figsize=(11, 1.4 + 0.24 * len(shown)), layout="constrained")
    over_eager, over_inductor, cold = figure.subplots(1, 3, sharey=True, width_ratios=(4, 3, 3))
    ours = [rows["framejit"] for rows in shown.values()]

    for compiler, label, colour in (
        ("inductor", "torch.compile", _THEIRS),
        ("framejit",) * 2 + (_OURS,),
    ):
        ratios = [rows[compiler]["over_eager"] for rows in shown.values()]
        over_eager.scatter(ratios, list(shown), color=colour, label=label, zorder=2)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    over_eager.grid(axis="y", color="#ececec")
    over_eager.set_ylim(len(shown) - 0.4, -0.6)
    _finish(over_eager, "Speed-up over eager", [0.3, 1, 3, 10, 30])

    _bars(over_inductor, [row["over_inductor"] for row in ours], "{:.2f}x")
    _finish(over_inductor, "Speed-up over torch.compile", [1, 3, 10])
    _bars(cold, [1 / row["cold_to_inductor"] for row in ours], "{:.0f}x")
    _finish(cold, "Cold time, times shorter", [1, 10, 100])

    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "framejit"}):
        figure.savefig(file, metadata={"Date": None})


def _bars(axes: Axes, ratios: list[float], label: str) -> None:
    colours = [_OURS if ratio >= 1 else _LOST for ratio in ratios]
    axes.barh(range(len(ratios)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for row, ratio in enumerate(ratios):
        axes.text(1.05 * max(ratio, 1), row, label.format(ratio), va="center", fontsize=8)
    axes.set_xlim(min(0.9, *ratios), max(ratios) ** 1.25 + 1)
    axes.tick_params(left=False)


def _finish(axes: Axes, title: str, ticks: list[float]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_title(title, fontsize=11)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("json", type=Path, help="from `python -m benchmarks --json`")
    parser.add_argument("image", type=Path, help="an SVG or PNG file to write")
    args = parser.parse_args()
    draw(json.loads(args.json.read_text())["results"], args.image)
