"""A trace's tensor operators as an SVG picture, coloured by what runs them."""

from __future__ import annotations

import dataclasses
import os
import re
import statistics
from collections import defaultdict
from html import escape

import framejit._C as _C
from framejit._report.kernels import Kernel, Kernels
from framejit._report.source_lines import Place
from framejit._report.wording import short_name, shortened

_WIDTH, _HEIGHT = 250, 54  # of a box
_GUTTER, _GAP = 40, 26  # between columns, and between rows
_CHARACTERS = 35  # in a line of a box
_LANES = 4  # in a gutter
_GOLDEN_ANGLE = 137


@dataclasses.dataclass
class _Cell:
    row: int
    column: int = 0

    @property
    def left(self) -> int:
        return _GUTTER + self.column * (_WIDTH + _GUTTER)

    @property
    def top(self) -> int:
        return _GAP // 2 + self.row * (_HEIGHT + _GAP)


def colour_of(kernel: Kernel) -> str:
    return f"hsl({(200 + kernel.number * _GOLDEN_ANGLE) % 360} 70% 86%)"


def draw(trace: _C.TraceDescription, kernels: Kernels) -> str:
    operators = trace["operators"]
    cells = _lay_out(operators)
    width = max(cell.left for cell in cells.values()) + _WIDTH + _GUTTER
    height = max(cell.top for cell in cells.values()) + _HEIGHT + _GAP
    edges = [
        _edge(cells[producer], cells[operator["id"]])
        for operator in operators
        for producer in dict.fromkeys(operator["producers"])
    ]
    boxes = [_box(trace, operator, cells[operator["id"]], kernels) for operator in operators]
    return f'<svg width="{width}" height="{height}" role="img">{"".join(edges + boxes)}</svg>'


def _lay_out(operators: list[_C.Operator]) -> dict[int, _Cell]:
    """Each goes below its producers, and as near to their columns as there is room."""
    cells: dict[int, _Cell] = {}
    consumers = defaultdict(list)
    for operator in operators:
        rows = [cells[producer].row for producer in operator["producers"]]
        cells[operator["id"]] = _Cell(max(rows, default=-1) + 1)
        for producer in operator["producers"]:
            consumers[producer].append(cells[operator["id"]])
    for operator in reversed(operators):  # What is needed late, such as a weight's view, goes down.
        if readers := consumers[operator["id"]]:
            cells[operator["id"]].row = min(reader.row for reader in readers) - 1
    taken: dict[int, set[int]] = defaultdict(set)
    for operator in operators:
        cell = cells[operator["id"]]
        columns = [cells[producer].column for producer in operator["producers"]]
        cell.column = statistics.median_low(columns or [0])
        while cell.column in taken[cell.row]:
            cell.column += 1
        taken[cell.row].add(cell.column)
    return cells


def _edge(start: _Cell, end: _Cell) -> str:
    """One that skips rows runs down a gutter, where no box hides it."""
    x0, y0 = start.left + _WIDTH // 2, start.top + _HEIGHT
    x1, y1 = end.left + _WIDTH // 2, end.top
    if end.row == start.row + 1:
        route = f"M{x0} {y0}C{x0} {y1 - 8} {x1} {y0 + 2} {x1} {y1 - 4}"
    else:
        lane = start.left - (1 + start.row % _LANES) * _GUTTER // (_LANES + 1)
        x0, x1 = start.left + _GUTTER, end.left + _GUTTER
        route = f"M{x0} {y0}v7H{lane}V{y1 - 12}H{x1}v8"
    return f'<path d="{route}"/><path class="head" d="M{x1} {y1}l-4 -7h8z"/>'


def _box(trace: _C.TraceDescription, operator: _C.Operator, cell: _Cell, kernels: Kernels) -> str:
    holders = [kernel for kernel in kernels.holding(trace, operator) if not kernel.is_backward]
    runner = kernels.other_runner(trace, operator)
    if runner is None:
        runner = "kernel " + ", ".join(str(kernel.number) for kernel in holders)
        look = f'style="fill: {colour_of(holders[0])}"'
    else:
        look = f'class="{runner.replace(" ", "-")}"'
    names = (
        re.sub(r"_(parameters|buffers)\['(\w+)'\]", r"\2", name) for name in operator["inputs"]
    )
    inputs = f"reads {', '.join(names)}" if operator["inputs"] else ""
    lines = (
        f"{short_name(operator['name'])}  {operator['type'].removesuffix(' requires_grad')}",
        f"{runner}, {os.path.basename(operator['where'])}",
        inputs,
    )
    hint = (operator["where"], Place.parse(operator["where"]).source, operator["name"], *lines)
    texts = (
        f'<text x="8" y="{16 + 15 * index}">{escape(shortened(line, _CHARACTERS))}</text>'
        for index, line in enumerate(lines)
    )
    title = escape("\n".join(hint))
    return (
        f'<g transform="translate({cell.left} {cell.top})"><title>{title}</title>'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" {look}/>{"".join(texts)}</g>'
    )
