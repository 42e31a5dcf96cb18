"""An ordinary training script: a small transformer learns to reverse sequences.

It knows nothing of framejit. Compare `python train.py` with `python -m framejit train.py`.
"""

import argparse
import math
import time

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

SYMBOLS = 16
LENGTH = 12


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.to_qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        qkv = self.to_qkv(self.attention_norm(x)).chunk(3, dim=-1)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in qkv)
        weights = (q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))).softmax(dim=-1)
        x = x + self.projection((weights @ v).transpose(1, 2).reshape(batch, length, width))
        result: Tensor = x + self.mlp(x)
        return result


class Reverser(nn.Module):
    def __init__(self, width: int = 32, depth: int = 3) -> None:
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS, width)
        self.positions = nn.Parameter(torch.randn(LENGTH, width))
        self.blocks = nn.Sequential(*(Block(width, heads=2) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, SYMBOLS))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.embedding(tokens) + self.positions))
        return logits


def make_loader(size: int, shuffle: bool) -> DataLoader[tuple[Tensor, ...]]:
    tokens = torch.randint(SYMBOLS, (size, LENGTH))
    return DataLoader(TensorDataset(tokens, tokens.flip(1)), batch_size=8, shuffle=shuffle)


@torch.no_grad()
def accuracy(model: nn.Module, loader: DataLoader[tuple[Tensor, ...]]) -> float:
    model.eval()
    scores = [(model(tokens).argmax(-1) == target).float().mean() for tokens, target in loader]
    return torch.stack(scores).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--samples", type=int, default=1600)
    args = parser.parse_args()

    torch.manual_seed(0)
    training, validation = make_loader(args.samples, True), make_loader(160, False)
    model = Reverser()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(training))

    for epoch in range(1, args.epochs + 1):
        start, total = time.perf_counter(), 0.0
        model.train()
        for tokens, target in training:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(tokens).flatten(0, 1), target.flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            total += loss.item()
        print(
            f"epoch {epoch}: loss {total / len(training):.6f}, "
            f"accuracy {accuracy(model, validation):.3f}, {time.perf_counter() - start:.3f} s"
        )


if __name__ == "__main__":
    main()
