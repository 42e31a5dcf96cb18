"""Saves what a workload computed, and checks it against what eager computed."""

from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_TOLERANCE = {torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def save_result(result: Any, tolerance: float | None, file: Path) -> None:
    torch.save(([tensor.detach().cpu() for tensor in tree_leaves(result)], tolerance), file)


def verdict_on_results(folder: Path, reference: Path) -> str:
    for file in sorted(reference.glob("*.pt")):
        (got, _), (want, tolerance) = torch.load(folder / file.name), torch.load(file)
        if len(got) != len(want):
            return f"WRONG: {file.stem}: {len(got)} tensors, eager gives {len(want)}"
        for index, (ours, theirs) in enumerate(zip(got, want)):
            scale = theirs.nan_to_num(0, 0, 0).abs().max() if theirs.is_floating_point() else 0
            limit = float(scale) * (tolerance or _TOLERANCE.get(theirs.dtype, 0))
            try:
                torch.testing.assert_close(ours, theirs, rtol=0, atol=limit, equal_nan=True)
            except AssertionError as error:
                return f"WRONG: {file.stem}[{index}]: {' '.join(str(error).split()):.200}"
    return "ok"
