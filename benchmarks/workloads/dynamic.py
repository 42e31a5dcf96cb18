"""Control flow that depends on data, and values that no number of traces could cover."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.steps import Device, Jit, Step, cycle, inference


def workload_mixture_of_experts(jit: Jit, device: Device) -> Step:
    """Four layers that route each token to two of sixteen experts, and skip the idle ones."""

    class Expert(nn.Module):
        def __init__(self, width: int) -> None:
            super().__init__()
            self.gate, self.up = (nn.Linear(width, 2 * width, bias=False) for _ in range(2))
            self.down = nn.Linear(2 * width, width, bias=False)

        def forward(self, x: Tensor) -> Any:
            return self.down(nn.functional.silu(self.gate(x)) * self.up(x))

    class Mixture(nn.Module):
        def __init__(self, width: int, count: int) -> None:
            super().__init__()
            self.norm, self.router = nn.RMSNorm(width), nn.Linear(width, count, bias=False)
            self.experts = nn.ModuleList(Expert(width) for _ in range(count))

        def forward(self, residual: Tensor) -> Tensor:
            x = self.norm(residual)
            weights, choices = self.router(x).softmax(-1).topk(2)
            out = residual.clone()
            for number, expert in enumerate(self.experts):
                rows, ranks = torch.where(choices == number)
                if len(rows) > 0:
                    out.index_add_(0, rows, expert(x[rows]) * weights[rows, ranks, None])
            return out

    model = nn.Sequential(*(Mixture(128, 16) for _ in range(4))).to(device).eval()
    inputs = [(torch.randn(tokens, 128, device=device),) for tokens in (4, 24, 9, 16, 3, 40) * 2]
    return inference(jit(model), inputs)


def workload_convergence_loop(jit: Jit, device: Device) -> Step:
    """Relaxes towards a fixed point, in 1 to 10,000 steps."""

    def relax(x: Tensor, target: Tensor, rate: Tensor) -> tuple[Tensor, ...]:
        steps = 0
        while (x - target).abs().max() > 1e-3:
            x = x + rate * (target - x)
            steps += 1
        return x, torch.tensor(steps)

    def problem(steps: int) -> tuple[Tensor, ...]:
        target = torch.randn(64, device=device, dtype=torch.float64)
        return target + 1, target, target.new_tensor(1 - 1e-3 ** (1 / (steps - 0.5)))

    fast, problems = jit(relax), [problem(steps) for steps in (10, 1, 1000, 3, 10_000, 100)]
    return cycle(lambda: [fast(*each) for each in problems], [()] * 3)


def workload_twenty_branches(jit: Jit, device: Device) -> Step:
    def walk(signs: Tensor, x: Tensor) -> Tensor:
        for step in range(20):
            x = x * 0.9 + step if signs[step] > 0 else (x - 1) / 2
        return x

    inputs = [(torch.randn(20, device=device), torch.randn(64, device=device)) for _ in range(32)]
    return cycle(jit(walk), inputs)


def workload_past_the_limit(jit: Jit, device: Device) -> Step:
    """Each call brings another class, so that nearly all of them run in CPython."""
    warnings.filterwarnings("ignore", "framejit: .* keeps changing")

    def scale(x: Tensor, settings: Any) -> Any:
        return (x * settings.gain + 1).relu()

    x = torch.randn(8, device=device)
    return cycle(jit(scale), [(x, type("Settings", (), {"gain": 2})()) for _ in range(1000)])
