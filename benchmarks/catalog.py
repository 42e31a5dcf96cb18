"""The workloads and compilers, by name."""

import functools
from collections.abc import Callable

import torch

from benchmarks.steps import Device, Jit, Step
from benchmarks.workloads import kernels, models, overhead, training

WORKLOADS: dict[str, Callable[[Jit, Device], Step]] = {
    f"{group.__name__.rpartition('.')[2]}.{name.removeprefix('workload_')}": workload
    for group in (kernels, models, overhead, training)
    for name, workload in vars(group).items()
    if name.startswith("workload_")
}


def _framejit() -> Jit:
    import framejit

    return framejit.compile


# Each gives a `jit`. Importing a compiler is part of its cold time, so it happens in the call.
COMPILERS: dict[str, Callable[[], Jit]] = {
    "eager": lambda: lambda fn: fn,
    "framejit": _framejit,
    "inductor": lambda: torch.compile,
    "reduce-overhead": lambda: functools.partial(torch.compile, mode="reduce-overhead"),
}
