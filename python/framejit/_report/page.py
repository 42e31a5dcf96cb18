"""The report as one HTML page, which has no scripts and loads nothing."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from html import escape

import framejit._C as _C
from framejit._report.drawing import colour_of, draw
from framejit._report.kernels import Kernel, Kernels
from framejit._report.source_lines import SourceLine, gather
from framejit._report.text import kernel_line
from framejit._report.wording import counted, totals

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
       max-width: 76em; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 }
h1 + p { margin-top: 0; color: #57606a }
code, pre, svg { font-family: ui-monospace, "DejaVu Sans Mono", monospace; font-size: 13px }
pre, .picture { overflow: auto; max-height: 85vh; border: 1px solid #d0d7de; border-radius: 6px }
pre { padding: 1em }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3em .6em; overflow-wrap: anywhere;
         border-bottom: 1px solid #e4e8ec }
th { background: #f3f5f7 }
td:first-child { color: #57606a; text-align: right; white-space: nowrap; width: 3em }
td:nth-child(2) { width: 42% }
summary { cursor: pointer; color: #57606a }
ul { margin: .3em 0 }
.tag { padding: 0 .45em; border-radius: 4px; white-space: nowrap; background: #e4e8ec }
.tag.residual-call, .tag.exit, .tag.recompile { background: #8a5a00; color: #fff }
.tag.fallback { background: #b3261e; color: #fff }
svg { display: block; font-size: 11px }
rect { fill: #e4e8ec; stroke: #57606a }
rect.no-work { fill: #fff; stroke-dasharray: 4 3 }
path { fill: none; stroke: #57606a }
path.head { fill: #57606a }
text:first-of-type { font-weight: bold }
</style>"""


def page(subjects: list[tuple[str, _C.Description]], text: str) -> str:
    """Gives each callable's lines and graphs, and then the whole report as text."""
    title = f"<title>framejit: {escape(', '.join(name for name, _ in subjects))}</title>"
    parts = (part for subject in subjects for part in _subject(*subject))
    whole = _folded("The report as text", f"<pre>{escape(text)}</pre>")
    html = "\n".join((_HEAD, title, *parts, whole, "</html>\n"))
    # Pure ASCII survives being written in any encoding.
    return html.encode("ascii", "xmlcharrefreplace").decode()


def _subject(name: str, description: _C.Description) -> Iterator[str]:
    kernels = Kernels(description)
    yield f"<h1>{escape(name)}</h1><p>{totals(description)}</p>"
    lines = gather(description, kernels)
    if active := [line for line in lines if line.facts]:
        yield f"<h2>By source line</h2>{_table(active)}"
    if guarded := [line for line in lines if not line.facts]:
        yield _folded(f"{counted(len(guarded), 'line')} with nothing but guards", _table(guarded))
    if kernels.all():
        yield "<h2>Kernels</h2>"
    for kernel in kernels.all():
        label, _, rest = kernel_line(kernel).partition(": ")
        yield f"<div>{_tag(label, kernel)} {escape(rest)}</div>"
    for trace in description["traces"]:
        yield f"<h2>{trace['name'].capitalize()}</h2>"
        yield f"<p>{escape(trace['origin'])}; {counted(trace['replays'], 'replay')}</p>"
        if trace["operators"]:
            yield f'<div class="picture">{draw(trace, kernels)}</div>'
        yield _folded("IR", f"<pre>{escape(trace['ir'])}</pre>")


def _table(lines: list[SourceLine]) -> str:
    rows = []
    for file, group in itertools.groupby(lines, key=lambda line: line.place.file):
        rows.append(f'<tr><th colspan="3">{escape(file)}</th></tr>')
        rows.extend(map(_row, group))
    return f"<table>{''.join(rows)}</table>"


def _row(line: SourceLine) -> str:
    facts = [
        f"<div>{_tag(fact.kind, fact.kernel)} {escape(fact.text)}</div>" for fact in line.facts
    ]
    if line.guards:
        facts.append(_folded(counted(len(line.guards), "guard"), _list(line.guards)))
    cells = (line.place.line or "", f"<code>{escape(line.place.source)}</code>", "".join(facts))
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _tag(label: str, kernel: Kernel | None) -> str:
    if kernel is not None:
        return f'<span class="tag" style="background: {colour_of(kernel)}">{label}</span>'
    return f'<span class="tag {label.replace(" ", "-")}">{label}</span>'


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li><code>{escape(item)}</code></li>' for item in items)}</ul>"


def _folded(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>{content}</details>"
