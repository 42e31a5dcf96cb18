"""Lets PyTorch Geometric be imported in the development environment, which loads this at start-up.

PyTorch Geometric 2.8 scripts two classes on import, and torch 2.16 has no `jit.script`. Only
TorchScript callers need them scripted, so the identity will do.
"""

import sys
from importlib import import_module


class BeforeGeometric:
    """Finds no module: it only waits for that import, so that start-up does not load torch."""

    @staticmethod
    def find_spec(name: str, *_where: object) -> None:
        if name == "torch_geometric":
            vars(import_module("torch.jit")).setdefault("script", lambda scripted: scripted)


sys.meta_path.insert(0, BeforeGeometric())
