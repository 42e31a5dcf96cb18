"""Tells handlers that may catch an exception from those that only clean up."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
from collections.abc import Iterable
from types import CodeType, MethodType

# A `finally` has none of these before it raises the exception again, unless it returns or raises.
_CATCHING = frozenset({"CHECK_EXC_MATCH", "CHECK_EG_MATCH", "POP_EXCEPT", "RAISE_VARARGS"})


def could_be_caught(frames: Iterable[tuple[CodeType, int, list[object]]]) -> bool:
    """Each frame is its code, its instruction's offset in bytes, and its stack."""
    return any(
        _has_except(code, offset) or any(map(_suppresses, stack)) for code, offset, stack in frames
    )


def _suppresses(item: object) -> bool:
    manager = item.__self__ if type(item) is MethodType else item
    return issubclass(type(manager), contextlib.suppress)


@functools.lru_cache(maxsize=1024)
def _has_except(code: CodeType, offset: int) -> bool:
    bytecode = dis.Bytecode(code)
    for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
        if entry.start <= offset < entry.end:
            names = [each.opname for each in bytecode if each.offset >= entry.target]
            is_try = names[0] == "PUSH_EXC_INFO" and names[1] != "WITH_EXCEPT_START"
            body = itertools.takewhile(lambda name: name != "RERAISE", names)
            return (is_try and not _CATCHING.isdisjoint(body)) or _has_except(code, entry.target)
    return False
