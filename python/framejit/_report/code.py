"""A callable's traces as IR, and its kernels as LLVM IR or PTX."""

from __future__ import annotations

from collections.abc import Iterator

import framejit._C as _C
from framejit._report.kernels import Kernels
from framejit._report.text import kernel_line


def trace_code(name: str, description: _C.Description) -> Iterator[str]:
    if not description["traces"]:
        yield f"# {name} has no traces."
    for trace in description["traces"]:
        yield f"# {name}: {trace['name']} ({trace['origin']})\n{trace['ir']}"


def kernel_code(name: str, description: _C.Description, comment: str, kind: str) -> Iterator[str]:
    kernels = [kernel for kernel in Kernels(description).all() if kernel.codes]
    if not kernels:
        yield f"{comment} {name} has no {kind}."
    for kernel in kernels:
        yield from (f"{comment} {name}: {kernel_line(kernel)}\n{code}" for code in kernel.codes)
