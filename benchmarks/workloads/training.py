"""Training iterations: the model is jitted; backward and the optimizer are called as usual."""

import copy
import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.steps import (
    Device,
    Inputs,
    Jit,
    Step,
    pick,
    randint,
    random_edges,
    require,
    training,
)


def _fit_classifier(
    jit: Jit,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    batches: Inputs,
    device: Device,
    **options: Any,
) -> Step:
    """Each batch is the model's arguments followed by the labels."""
    model = jit(model)

    def loss_of(*batch: Tensor) -> Tensor:
        return F.cross_entropy(model(*batch[:-1]), batch[-1])

    return training(loss_of, optimizer, batches, device, **options)


def workload_mlp(jit: Jit, device: Device) -> Step:
    batch, width = pick(device, (128, 256), (4096, 4096))
    model = nn.Sequential(nn.Linear(784, width), nn.ReLU())
    for _ in range(2):
        model.extend([nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()])
    model.append(nn.Linear(width, 10)).to(device)
    batches = [
        (torch.randn(batch, 784, device=device), randint(device, 10, batch)) for _ in range(3)
    ]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    return _fit_classifier(jit, model, optimizer, batches, device)


def workload_nanogpt(jit: Jit, device: Device) -> Step:
    batch, length, vocabulary = pick(device, (4, 128, 512), (8, 1024, 50304))
    width, layers, heads = pick(device, (128, 4, 4), (768, 12, 12))

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm = nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down)

        def forward(self, x: Tensor) -> Any:
            parts = self.qkv(self.norm(x)).split(width, -1)
            q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(attended.transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)), nn.LayerNorm(width))
            for table in (self.tokens, self.places):
                nn.init.normal_(table.weight, std=0.02)

        def forward(self, ids: Tensor, targets: Tensor) -> Any:
            x = self.tokens(ids) + self.places(torch.arange(ids.size(1), device=ids.device))
            logits = F.linear(self.blocks(x), self.tokens.weight)
            return F.cross_entropy(logits.flatten(0, 1), targets.flatten())

    model = GPT().to(device)
    texts = [randint(device, vocabulary, batch, length + 1) for _ in range(2)]
    batches = [(text[:, :-1].contiguous(), text[:, 1:].contiguous()) for text in texts]
    return training(jit(model), torch.optim.AdamW(model.parameters(), lr=6e-4), batches, device)


def workload_resnet18(jit: Jit, device: Device) -> Step:
    from torchvision.models import resnet18

    batch = pick(device, 8, 512)
    model = resnet18(num_classes=10).to(device)
    batches = [
        (torch.randn(batch, 3, 32, 32, device=device), randint(device, 10, batch)) for _ in range(2)
    ]
    # Batch norm over so few values amplifies rounding, hence the small rate and wider tolerance.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    return _fit_classifier(jit, model, optimizer, batches, device, tolerance=5e-3)


def workload_graphsage_varying_size(jit: Jit, device: Device) -> Step:
    from torch_geometric.nn import GraphSAGE

    def make(nodes: int, degree: int) -> tuple[Tensor, ...]:
        nodes *= pick(device, 1, 50)
        x = torch.randn(nodes, 100, device=device)
        return x, random_edges(device, nodes, degree * nodes), randint(device, 16, nodes)

    model = GraphSAGE(100, pick(device, 64, 256), 3, 16).to(device)
    sizes = (1500, 8), (2210, 6), (937, 11), (1804, 9), (2590, 7)
    batches = [make(*size) for size in sizes]
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    return _fit_classifier(jit, model, optimizer, batches, device, mixed=False)


def workload_spline_net(jit: Jit, device: Device) -> Step:
    require("torch_cluster", "torch_spline_conv", remedy="`make spline-bench` builds them")
    from examples.spline_net import CPU_WARNING, SplineNet, random_batch

    warnings.filterwarnings("ignore", CPU_WARNING)
    model = SplineNet(dropout=0).to(device)  # Inductor would drop other units than eager.
    fast = jit(model)
    batches = [(random_batch(pick(device, 4, 64)).to(device),) for _ in range(5)]

    def loss_of(batch: Any) -> Tensor:
        return F.nll_loss(fast(copy.copy(batch)), batch.y)

    return training(loss_of, torch.optim.Adam(model.parameters()), batches, device, mixed=False)
