"""Lets PyTorch Geometric be imported. The tests use this too."""

import torch


def restore_jit_script() -> None:
    """PyTorch Geometric 2.8 scripts two classes on import, and torch 2.16 has no `jit.script`.

    Only TorchScript callers need them scripted, so the identity will do.
    """
    vars(torch.jit).setdefault("script", lambda scripted: scripted)
