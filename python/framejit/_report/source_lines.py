"""Gathers all that is known about a callable under the source lines that it stems from."""

from __future__ import annotations

import dataclasses
import linecache
from collections import Counter, defaultdict
from collections.abc import Iterator

import framejit._C as _C
from framejit._report.kernels import Kernel, Kernels
from framejit._report.wording import change, short_name, times


@dataclasses.dataclass(frozen=True, order=True)
class Place:
    file: str
    line: int  # 0 if the place is in no file

    @classmethod
    def parse(cls, where: str) -> Place:
        file, _, line = where.rpartition(":")
        return cls(file, int(line)) if line.isdecimal() else cls(where, 0)

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()


@dataclasses.dataclass
class Fact:
    kind: str
    text: str
    kernel: Kernel | None = None


@dataclasses.dataclass
class SourceLine:
    place: Place
    facts: list[Fact] = dataclasses.field(default_factory=list)
    guards: list[str] = dataclasses.field(default_factory=list)


def gather(description: _C.Description, kernels: Kernels) -> list[SourceLine]:
    """In the order of files and lines. Files that have only guards come last."""
    lines: dict[str, SourceLine] = {}

    def at(where: str) -> SourceLine:
        if where not in lines:
            lines[where] = SourceLine(Place.parse(where))
        return lines[where]

    for where, fact in (*_operator_facts(description, kernels), *_events(description)):
        at(where).facts.append(fact)
    for where, kind, text in _notes(description):
        if kind == "guard":
            at(where).guards.append(text)
    files = list(dict.fromkeys(line.place.file for line in lines.values()))
    return sorted(lines.values(), key=lambda line: (files.index(line.place.file), line.place))


def _operator_facts(description: _C.Description, kernels: Kernels) -> Iterator[tuple[str, Fact]]:
    most: Counter[tuple[str, Kernel | str, str]] = Counter()
    for trace in description["traces"]:
        most |= Counter(
            (operator["where"], runner, short_name(operator["name"]))
            for operator in trace["operators"]
            for runner in (*kernels.holding(trace, operator), kernels.other_runner(trace, operator))
            if runner is not None
        )
    names = defaultdict(list)
    for (where, runner, name), count in most.items():
        names[where, runner].append(name + times(count))
    for where, runner in sorted(names, key=lambda key: getattr(key[1], "is_backward", False)):
        text = ", ".join(names[where, runner])
        if isinstance(runner, Kernel):
            yield where, Fact(runner.label, text, runner)
        else:
            yield where, Fact(runner, text)


def _events(description: _C.Description) -> Iterator[tuple[str, Fact]]:
    for (where, kind, text), count in _notes(description).items():
        if kind != "guard":
            yield where, Fact(kind, text + times(count))
    for recompile in description["recompiles"]:
        yield recompile[1], Fact("recompile", change(recompile))
    for where, reason, count in description["fallbacks"]:
        yield where, Fact("fallback", reason + times(count))


def _notes(description: _C.Description) -> Counter[tuple[str, str, str]]:
    """Each with the highest count that any trace has for it."""
    most: Counter[tuple[str, str, str]] = Counter()
    for trace in description["traces"]:
        counts: Counter[tuple[str, str, str]] = Counter()
        for where, kind, text, count in trace["notes"]:
            counts[where, kind, text] += count
        most |= counts
    return most
