"""How the time of the call that compiles grows with the number of layers."""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import nn

import framejit

_WIDTH = 64


def _perceptron(index: int) -> nn.Module:
    return nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.LayerNorm(_WIDTH), nn.GELU())


def _all_different(index: int) -> nn.Module:
    inner = _WIDTH + index
    return nn.Sequential(nn.Linear(_WIDTH, inner), nn.LayerNorm(inner), nn.Linear(inner, _WIDTH))


def _transformer(index: int) -> nn.Module:
    return nn.TransformerEncoderLayer(_WIDTH, 4, 2 * _WIDTH, dropout=0)


LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "perceptron": _perceptron,
    "all different": _all_different,
    "transformer": _transformer,
}


def compile_seconds(kind: str, count: int, trains: bool) -> float:
    """In a process that has compiled something else, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, torch.set_grad_enabled(trains):
        os.environ["FRAMEJIT_CACHE_DIR"] = cache
        model = nn.Sequential(*map(LAYERS[kind], range(count)))
        x = torch.randn(16, 2, _WIDTH)
        model(x)
        framejit.compile(lambda x: x + 1)(x)
        fast = framejit.compile(model, fullgraph=True)
        start = time.perf_counter()
        result = fast(x)
        if trains:
            result.sum().backward()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--layers", type=int, default=20, help="compared with ten times as many")
    parser.add_argument("--runs", type=int, default=3, help="the fastest counts")
    args = parser.parse_args()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    print(f"| layers | gradients | time for {10 * args.layers} / time for {args.layers} |")
    print("| --- | --- | --- |")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for kind in LAYERS:
            for trains in (False, True):
                few, many = (
                    min(
                        pool.submit(compile_seconds, kind, n, trains).result()
                        for _ in range(args.runs)
                    )
                    for n in (args.layers, 10 * args.layers)
                )
                print(f"| {kind} | {'yes' if trains else 'no'} | {many / few:.1f} |", flush=True)


if __name__ == "__main__":
    main()
