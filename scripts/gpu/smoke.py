"""Check that the installed framejit runs fused kernels on a device, with eager's results."""

import argparse
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import framejit
from framejit import _C


def bias_gelu(x: Tensor) -> Tensor:
    return F.gelu(x + x[0])


def scaled_softmax(x: Tensor) -> Tensor:
    return (0.125 * x).softmax(-1)


def column_means(x: Tensor) -> Tensor:
    return (x * x).mean(0)


def check(name: str, fn: Callable[..., Any], like: Tensor) -> None:
    framejit.reset()
    fast = framejit.compile(fn)
    for _ in range(3):
        x = torch.randn_like(like)
        torch.testing.assert_close(fast(x), fn(x), rtol=1e-3, atol=1e-4)
    stats = framejit.stats()
    assert stats["replays"] == 2 and stats["kernels"] > 0, framejit.explain(fast)
    print(f"{name}: matches eager; kernels: {stats['kernels']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", type=torch.device)
    device = parser.parse_args().device
    print(f"{Path(_C.__file__)}: CPython {platform.python_version()}, torch {torch.__version__}")
    _C.set_test_mode(strict=True)
    # Large enough for several threads or blocks, and no multiple of a vector's width.
    matrix = torch.empty(515, 1027, device=device)
    for fn in (bias_gelu, scaled_softmax, column_means):
        check(fn.__name__, fn, matrix)
    model = nn.Sequential(nn.Linear(1027, 64), nn.LayerNorm(64), nn.SiLU(), nn.Linear(64, 8))
    with torch.no_grad():
        check("model", model.to(device), matrix)


if __name__ == "__main__":
    main()
