"""Lets PyTorch Geometric be imported in the development environment, which loads this at start-up.

It scripts two classes on import, torch-spline-conv scripts its functions, and torch 2.16 has no
`jit.script`. Only TorchScript callers need them scripted, so the identity will do.
"""

import sys
from importlib import import_module


class BeforeGeometric:
    """Finds no module: it only waits for those imports, so that start-up does not load torch."""

    @staticmethod
    def find_spec(name: str, *_where: object) -> None:
        if name in ("torch_geometric", "torch_spline_conv"):
            vars(import_module("torch.jit")).setdefault("script", lambda scripted: scripted)


sys.meta_path.insert(0, BeforeGeometric())
