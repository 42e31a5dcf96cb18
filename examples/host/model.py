"""The model that the host loads. It knows nothing of framejit."""

import torch
from torch import nn


def load() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 4)).eval()
