"""Prints docs/operators.md, from the compiler's tables of operators."""

import textwrap
from collections import defaultdict

from framejit import _C

INTRODUCTION = """\
# Operators

Every operator works under framejit. This page lists those that the compiler has a rule for, by
their ATen names, with the overloads in brackets unless there is only the default one. Any other is
called through torch's dispatcher and differentiated by eager autograd. So is a call that its rule
does not cover: see [Kernels](kernels.md#what-is-fused) and
[Training](training.md#what-stays-with-eager-autograd). `framejit.explain` says what became of each.

An operator's in-place form is fused too. Views need no rule, as kernels read through them.

To update this page, run `.venv/bin/python scripts/list_operators.py > docs/operators.md`.
"""


def entries(names: set[str]) -> list[str]:
    overloads = defaultdict(list)
    for name in sorted(names):
        operator, _, overload = name.removeprefix("aten::").partition(".")
        overloads[operator].append(overload or "default")
    return [
        f"`{operator}`" if forms == ["default"] else f"`{operator}` ({', '.join(forms)})"
        for operator, forms in overloads.items()
    ]


def page() -> str:
    fused = _C.fused_operators()
    differentiated = _C.differentiable_operators() | _C.composite_operators()
    sections = {
        "Fused, with a compiled derivative": fused & differentiated,
        "Fused when no gradient is needed": fused - differentiated,
        "Views and dispatcher calls with a compiled derivative": differentiated - fused,
    }
    return INTRODUCTION + "".join(
        f"\n## {title}\n\n{textwrap.fill(', '.join(entries(names)), 100)}\n"
        for title, names in sections.items()
    )


if __name__ == "__main__":
    print(page(), end="")
