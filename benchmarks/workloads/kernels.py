"""Memory-bound functions that should each become one or two fused loops.

A large operand is 16 MiB on the CPU and 128 MiB on a GPU, and steps alternate between two sets
of them, so that they do not stay in the cache. On a GPU each step moves at least 256 MiB, which
hides the cost of launching it.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.steps import (
    Device,
    Inputs,
    Jit,
    Step,
    cycle,
    pick,
    randint,
    randn,
    random_edges,
    streaming,
)


def _matrix(device: Device) -> Tensor:
    return randn(device, *pick(device, (4096, 1024), (16384, 4096)))


def _vector(device: Device) -> Tensor:
    return randn(device, pick(device, 1024, 4096))


def _two(make: Callable[[], tuple[Tensor, ...]]) -> Inputs:
    return [make(), make()]


def workload_bias_gelu(jit: Jit, device: Device) -> Step:
    def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
        return F.gelu(x + bias, approximate="tanh")

    return streaming(jit(bias_gelu), _two(lambda: (_matrix(device), _vector(device))))


def workload_swiglu(jit: Jit, device: Device) -> Step:
    def swiglu(gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up

    return streaming(jit(swiglu), _two(lambda: (_matrix(device), _matrix(device))))


def workload_rmsnorm_residual(jit: Jit, device: Device) -> Step:
    def add_and_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        residual = x + residual
        wide = residual.float()
        normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return weight * normed.to(x.dtype), residual

    inputs = _two(lambda: (_matrix(device), _matrix(device), _vector(device)))
    return streaming(jit(add_and_norm), inputs)


def workload_layernorm(jit: Jit, device: Device) -> Step:
    """Already one kernel in eager: a compiler must not lose to it."""

    def layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, weight.shape, weight, bias)

    inputs = _two(lambda: (_matrix(device) + 3, _vector(device), _vector(device)))
    return streaming(jit(layernorm), inputs)


def workload_masked_softmax(jit: Jit, device: Device) -> Step:
    batch, heads, length = pick(device, (8, 8, 256), (4, 16, 1024))

    def masked_softmax(scores: Tensor, padding: Tensor) -> Tensor:
        return (scores * 0.125).masked_fill(padding, float("-inf")).softmax(-1)

    def make() -> tuple[Tensor, ...]:
        kept = length - randint(device, length // 2, batch, 1, 1, 1)
        padding = torch.arange(length, device=device) >= kept
        return 8 * randn(device, batch, heads, length, length), padding

    return streaming(jit(masked_softmax), _two(make))


def workload_rope(jit: Jit, device: Device) -> Step:
    batch, length, heads, width = pick(device, (4, 1024, 16, 64), (8, 2048, 32, 128))

    def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat((-high, low), -1) * sin

    def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
        return rotate(q.transpose(1, 2), cos, sin), rotate(k.transpose(1, 2), cos, sin)

    rates = 10000 ** -torch.arange(0, 1, 2 / width, device=device)
    angles = torch.outer(torch.arange(length, device=device), rates).repeat(1, 2)

    def make() -> tuple[Tensor, ...]:
        q, k = (randn(device, batch, length, count, width) for count in (heads, heads // 4))
        return q, k, angles.cos().to(q.dtype), angles.sin().to(q.dtype)

    return streaming(jit(rope), _two(make))


def workload_cross_entropy(jit: Jit, device: Device) -> Step:
    tokens, vocabulary = pick(device, (512, 8192), (8192, 32768))

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.float(), labels, ignore_index=-100)

    def make() -> tuple[Tensor, ...]:
        labels = randint(device, vocabulary, tokens)
        labels[::7] = -100
        return 3 * randn(device, tokens, vocabulary), labels

    return streaming(jit(loss), _two(make))


def workload_column_reduction(jit: Jit, device: Device) -> Step:
    """The weight and bias gradients of a normalisation layer."""

    def column_sums(grad: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        return (grad * x).sum(0), grad.sum(0)

    return streaming(jit(column_sums), _two(lambda: (_matrix(device), _matrix(device))))


def workload_transposed_add(jit: Jit, device: Device) -> Step:
    side = pick(device, 2048, 8192)

    def transposed_add(a: Tensor, b: Tensor) -> Tensor:
        return a + b.T

    inputs = _two(lambda: (randn(device, side, side), randn(device, side, side)))
    return streaming(jit(transposed_add), inputs)


def workload_gather_scatter(jit: Jit, device: Device) -> Step:
    """Weighted message passing, in float32 everywhere as graph networks usually are."""
    nodes, edges, width = pick(device, (8192, 65536, 64), (131072, 1048576, 128))

    def propagate(x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        source, target = edge_index
        return torch.zeros_like(x).index_add_(0, target, x[source] * weight[:, None])

    def make() -> tuple[Tensor, ...]:
        x, weight = torch.randn(nodes, width, device=device), torch.rand(edges, device=device)
        return x, random_edges(device, nodes, edges), weight

    return cycle(jit(propagate), _two(make))


def workload_gated_residual_bf16(jit: Jit, device: Device) -> Step:
    """The modulation in a diffusion transformer, in bfloat16 on every device."""

    def gated_residual(
        x: Tensor, update: Tensor, scale: Tensor, shift: Tensor, gate: Tensor
    ) -> Tensor:
        return x + torch.sigmoid(gate) * (update * (1 + scale) + shift)

    def make() -> tuple[Tensor, ...]:
        large = [_matrix(device) for _ in range(2)]
        return tuple(t.bfloat16() for t in large + [_vector(device) for _ in range(3)])

    return streaming(jit(gated_residual), _two(make))
