"""The speed of a large copy, which is the ceiling for a kernel that only streams through memory."""

import time
from statistics import median

import torch

from benchmarks.steps import Device, pick

_COPIES_PER_LAP = 10


def copy_gb_per_s(device: Device) -> float:
    """Counts the bytes read and the bytes written."""
    source = torch.rand(pick(device, 1 << 26, 1 << 28), device=device)
    target = torch.empty_like(source)
    synchronize = torch.get_device_module(device).synchronize

    def lap() -> float:
        synchronize(device)
        start = time.perf_counter()
        for _ in range(_COPIES_PER_LAP):
            target.copy_(source)
        synchronize(device)
        return time.perf_counter() - start

    return 2 * source.nbytes * _COPIES_PER_LAP / median(lap() for _ in range(9)) / 1e9
