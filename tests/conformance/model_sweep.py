"""Compiles library models with `fullgraph=True`, and checks them against eager.

Each is called three times on new inputs, in a process of its own. torch.compile only captures
(`backend="eager"`), which is all that decides whether it gets a model whole.
"""

import argparse
import json
import multiprocessing
import sys
import traceback
import warnings
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from architectures import ARCHITECTURES

import framejit
from framejit import _C

CALLS = 3
# Of the largest magnitude in a result: with random weights, results have any scale.
TOLERANCE = 1e-4


def tensors_in(result):
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, Mapping):
        result = result.values()
    elif not isinstance(result, (list, tuple)):
        result = getattr(result, "__dict__", {}).values()  # a cache of keys and values
    return [tensor for part in result for tensor in tensors_in(part)]


def assert_matches(got, want):
    got, want = tensors_in(got), tensors_in(want)
    assert any(tensor.any() for tensor in want), "eager's results are all zero"
    for mine, eagers in zip(got, want, strict=True):
        scale = eagers.abs().max().item() if eagers.is_floating_point() and eagers.numel() else 0
        torch.testing.assert_close(mine, eagers, rtol=0, atol=TOLERANCE * scale)


def randomised(model):
    """A layer that starts as zero or as the identity would hide a wrong result."""
    for tensor in [*model.parameters(), *model.buffers()]:
        if tensor.is_floating_point() and tensor.numel() > 1 and tensor.min() == tensor.max():
            tensor.add_(0.2 * torch.rand_like(tensor) - 0.1)
    return model.eval()


def check_calls(model, make_inputs, compiled):
    for call in range(CALLS):
        args, kwargs = make_inputs()
        torch.manual_seed(call)
        want = model(*args, **kwargs)
        torch.manual_seed(call)
        assert_matches(compiled(*args, **kwargs), want)


def with_framejit(model, make_inputs):
    _C.set_test_mode(strict=True)
    compiled = framejit.compile(model, fullgraph=True)
    check_calls(model, make_inputs, compiled)
    stats = framejit.stats()
    assert stats["replays"] > 0, "no call was served by a trace"
    return stats | {"report": framejit.explain(compiled)}


def with_torch_compile(model, make_inputs):
    check_calls(model, make_inputs, torch.compile(model, backend="eager", fullgraph=True))
    return {}


COMPILERS = {"framejit": with_framejit, "torch.compile": with_torch_compile}


@torch.no_grad()
def measure(name, compiler):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    try:
        model, make_inputs = ARCHITECTURES[name]()
        return COMPILERS[compiler](randomised(model), make_inputs)
    except Exception as error:
        return {"error": type(error).__name__, "report": traceback.format_exc(-4)}


def measure_in_child(name, compiler):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        task = child.submit(measure, name, compiler)
        return {"error": "crash", "report": ""} if task.exception() else task.result()


def cell(result):
    if "error" in result:
        return f"no: {result['error']}"
    if "recorded_ops" not in result:
        return "yes"
    captured = result["recorded_ops"]
    return f"yes, {captured} of {captured + result['missed_ops']} operators"


def print_totals(results):
    for compiler, rows in results.items():
        whole = [row for row in rows.values() if "error" not in row]
        print(f"{compiler}: {len(whole)} of {len(rows)} whole and matching eager")
    ours = [row for row in results.get("framejit", {}).values() if "error" not in row]
    captured, missed = (sum(row[key] for row in ours) for key in ("recorded_ops", "missed_ops"))
    if captured:
        print(f"captured {captured} of {captured + missed}: {captured / (captured + missed):.3%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", nargs="*", default=[""], help="only names that hold one of these")
    parser.add_argument("--compilers", nargs="+", choices=COMPILERS, default=list(COMPILERS))
    parser.add_argument("--json", type=Path, help="where to write the figures and reports")
    options = parser.parse_args()

    # Imported before forking, so that each child need not.
    import timm  # noqa: F401
    import torch._dynamo
    import torch_geometric.nn  # noqa: F401
    import transformers.modeling_utils

    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    results = {compiler: {} for compiler in options.compilers}
    print("|", " | ".join(["Model", *results]), "|\n|---|" + "---|" * len(results))
    for name in (name for name in ARCHITECTURES if any(part in name for part in options.k)):
        for compiler, rows in results.items():
            rows[name] = measure_in_child(name, compiler)
        cells = [cell(rows[name]) for rows in results.values()]
        print("|", " | ".join([name, *cells]), "|", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    print_totals(results)
    return any("error" in row for row in results.get("framejit", {}).values())


if __name__ == "__main__":
    sys.exit(main())
