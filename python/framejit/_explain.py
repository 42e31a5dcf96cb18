"""`explain`: finds what was compiled for a callable, and reports on it."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from typing import Any, Literal

import framejit._C as _C
from framejit._hook import roots_for
from framejit._module import ModuleWrapper, call_of
from framejit._report.code import kernel_code, trace_code
from framejit._report.page import page
from framejit._report.text import hook_lines, report_lines

type Format = Literal["text", "html", "ir", "llvm", "ptx"]
type _Subjects = list[tuple[str, _C.Description]]

# The kernels' code that each format needs, numbered as runtime::CodeForm.
_CODE_FORMS = {"text": 0, "html": 0, "ir": 0, "llvm": 1, "ptx": 2}


class Report(str):
    """Text that an interactive prompt shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def explain(fast: Callable[..., Any], *, format: Format = "text") -> Report:
    """Report on a compiled callable, by source line and by trace.

    Given a plain function, module or optimizer, report on what the hook has compiled for it.

    Args:
        format: "text" gives kernels, residual calls, fallbacks, guards and recompiles. "html" is a
            page that also draws the graphs. "ir" gives the traces' code, and "llvm" and "ptx" the
            kernels'.
    """
    if not isinstance(format, str) or format not in _CODE_FORMS:
        valid = ", ".join(map(repr, _CODE_FORMS))
        raise ValueError(f"invalid format {format!r}; valid values: {valid}")
    subjects, text = _describe(fast, _CODE_FORMS[format])
    if format == "text":
        return Report(text)
    if format == "html":
        return Report(page(subjects, text))
    code = [block for subject in subjects for block in _code(format, *subject)]
    return Report("\n".join(code) if subjects else text)


def _describe(fast: Callable[..., Any], code_form: int) -> tuple[_Subjects, str]:
    compiled = fast.__func__ if isinstance(fast, types.MethodType) else call_of(fast)
    if not isinstance(compiled, _C.Compiled):
        if roots := roots_for(fast, code_form):
            subjects = [(name, description) for name, _, description in roots if description]
            return subjects, "\n".join(hook_lines(roots))
        raise TypeError(
            f"framejit.explain needs a result of framejit.compile, not {type(fast).__name__} "
            "(with disable=True or FRAMEJIT_DISABLE=1, nothing is compiled)"
        )
    target = compiled._framejit_target
    name: str = getattr(target, "__qualname__", type(target).__qualname__)
    description = _C.describe(compiled, code_form)
    text = "\n".join(report_lines(name, description, compiled._framejit_options["backend"]))
    if isinstance(fast, ModuleWrapper) and fast._framejit_forward is not None:
        others, more = _describe(fast._framejit_forward, code_form)
        return [(name, description), *others], f"{text}\n\n{more}"
    return [(name, description)], text


def _code(format: Format, name: str, description: _C.Description) -> Iterator[str]:
    if format == "ir":
        return trace_code(name, description)
    if format == "llvm":
        return kernel_code(name, description, ";", "kernels")
    return kernel_code(name, description, "//", "CUDA kernels")
