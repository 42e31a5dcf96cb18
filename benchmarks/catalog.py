"""The workloads and compilers, by name."""

import functools
from collections.abc import Callable

import torch

from benchmarks.steps import Device, Jit, Step
from benchmarks.workloads import dynamic, kernels, models, overhead, training

WORKLOADS: dict[str, Callable[[Jit, Device], Step]] = {
    f"{group.__name__.rpartition('.')[2]}.{name.removeprefix('workload_')}": workload
    for group in (kernels, models, overhead, training, dynamic)
    for name, workload in vars(group).items()
    if name.startswith("workload_")
}


def _framejit(mode: str | None = None, **options: bool) -> Jit:
    import framejit

    return functools.partial(framejit.compile, mode=mode, options=options)


def _framejit_dynamic() -> Jit:
    from benchmarks.dynamic import recorded_at_other_sizes

    return recorded_at_other_sizes


def _inductor_freeze() -> Jit:
    from torch._inductor import config

    config.freezing = True  # Dynamo reads it too, so `options` would come too late.
    return torch.compile


# Each gives a `jit`. Importing a compiler is part of its cold time, so it happens in the call.
COMPILERS: dict[str, Callable[[], Jit]] = {
    "eager": lambda: lambda fn: fn,
    "framejit": _framejit,
    "framejit-dynamic": _framejit_dynamic,
    "framejit-freeze": lambda: _framejit(freeze=True),
    "framejit-reduce-overhead": lambda: _framejit("reduce-overhead"),
    "inductor": lambda: torch.compile,
    "inductor-freeze": _inductor_freeze,
    "reduce-overhead": lambda: functools.partial(torch.compile, mode="reduce-overhead"),
}
FRAMEJIT_MODES = ("framejit", "framejit-reduce-overhead")
ALL_OF_FRAMEJIT = (*FRAMEJIT_MODES, "framejit-dynamic", "framejit-freeze")
TORCH_COMPILE_MODES = ("inductor", "reduce-overhead")
