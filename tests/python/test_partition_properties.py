"""On random graphs with views, mutation and random numbers, every splitter keeps the results."""

import operator
import random

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from framejit.partition import split_by_support, split_graph

aten = torch.ops.aten


@torch.library.custom_op("properties::accumulate", mutates_args=["total"])
def accumulate(x: torch.Tensor, total: torch.Tensor) -> None:
    total.add_(x.clone())


accumulate.register_fake(lambda x, total: None)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.clip, self.same, self.drop = nn.Hardtanh(inplace=True), nn.Identity(), nn.Dropout()
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("variance", torch.ones(4))
        self.requires_grad_(False)


def call(target, *args, **kwargs):
    """For what a proxy cannot spell. The first argument is a proxy."""
    return args[0].tracer.create_proxy("call_function", target, args, kwargs)


# Each takes two 4x4 tensors and the layers, and gives another.
STEPS = [
    lambda a, b, m: a.sin(),
    lambda a, b, m: torch.tanh(a),
    lambda a, b, m: a - b,
    lambda a, b, m: aten.add.Tensor(a, b),
    lambda a, b, m: aten.cos(a),
    lambda a, b, m: torch.matmul(a, b).sin(),
    lambda a, b, m: a * a.max(0).values,
    lambda a, b, m: torch.cat([a.split(2)[1], b.split(2)[0]]),
    lambda a, b, m: m.linear(a),
    lambda a, b, m: a + m.mean + m.norm.running_mean,
    lambda a, b, m: aten.exp.out(a.sin(), out=torch.empty_like(b)),
    # Views, and what may be one.
    lambda a, b, m: a.t(),
    lambda a, b, m: aten.transpose.int(a, 0, 1),
    lambda a, b, m: a[:, :],
    lambda a, b, m: a.T,
    lambda a, b, m: a.contiguous(),
    lambda a, b, m: a.float(),
    lambda a, b, m: a.reshape(b.shape),
    lambda a, b, m: a.chunk(1)[0],
    lambda a, b, m: torch.einsum("ij->ji", a),
    lambda a, b, m: F.dropout(a, 0.5, False),
    lambda a, b, m: m.same(a),
    # Writes.
    lambda a, b, m: a.sigmoid_(),
    lambda a, b, m: torch.neg_(a),
    lambda a, b, m: aten.mul_.Tensor(a, 0.5),
    lambda a, b, m: a[1].zero_() + b,
    lambda a, b, m: torch.cos(b + 1, out=a),
    lambda a, b, m: F.relu(a, inplace=True),
    lambda a, b, m: call(F.hardtanh, a, -0.5, 0.5, True),
    lambda a, b, m: call(operator.iadd, a, 1),
    lambda a, b, m: (call(operator.setitem, a, 2, b.sum(0)), a)[1],
    lambda a, b, m: (torch.ops.properties.accumulate(b, a), a)[1],
    lambda a, b, m: (call(torch._foreach_mul_, a.unbind(), 0.5), a)[1],
    lambda a, b, m: m.clip(a),
    lambda a, b, m: m.norm(a),
    lambda a, b, m: F.batch_norm(a, m.mean, m.variance, training=True),
    lambda a, b, m: a.t_(),
    # Random numbers.
    lambda a, b, m: torch.rand_like(a),
    lambda a, b, m: a.uniform_(),
    lambda a, b, m: F.dropout1d(a),
    lambda a, b, m: m.drop(a),
]
SPLITTING_OPS = ["aten::sin", "aten::exp.out", "aten::split", "aten::t_", "properties::accumulate"]


class Program(Layers):
    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__()
        self.seed = seed

    def forward(self, x, y):
        choices = random.Random(self.seed)
        values = [x, y, x.cos(), y.cos(), x * y]
        steps = choices.sample(STEPS, 8) + STEPS[:4]
        for _ in range(16):
            values.append(choices.choice(steps)(*choices.choices(values, k=2), self))
        return values


def traced(seed):
    tracer = fx.Tracer()
    tracer.proxy_buffer_attributes = True
    program = Program(seed)
    gm = fx.GraphModule(program, tracer.trace(program))
    return make_fx(gm)(torch.rand(4, 4), torch.rand(4, 4)) if seed % 3 == 0 else gm


def observe(module, owner, seed):
    """The results and the state after a call, which is then undone."""
    torch.manual_seed(seed)
    x = torch.rand(4, 4)
    y = x[:] if seed % 2 else torch.rand(4, 4)
    before = [buffer.clone() for buffer in owner.buffers()]
    results = module(x, y)
    seen = [results, [buffer.clone() for buffer in owner.buffers()], torch.rand(1)]
    for buffer, value in zip(owner.buffers(), before):
        buffer.copy_(value)
    return seen


@pytest.mark.parametrize("first_seed", range(0, 120, 20))
def test_random_graphs(first_seed):
    for seed in range(first_seed, first_seed + 20):
        check(seed)


def check(seed):
    gm, choices = traced(seed), random.Random(seed)
    supported = {node for node in gm.graph.nodes if choices.random() < 0.65}.__contains__
    fast, best = (split_by_support(gm, supported, strategy=name) for name in ("fast", "global"))
    blocks = split_by_support(gm, supported, strategy="global", min_block_size=3)
    expected = observe(gm, gm, seed)
    for whole, pieces in (fast, best, blocks, split_graph(gm, SPLITTING_OPS)):
        # Each piece is called once, after all that it needs: there is no cycle.
        whole.graph.lint()
        calls = [node.target for node in whole.graph.nodes if node.op == "call_module"]
        assert calls == [piece.submod_name for piece in pieces]
        actual = observe(whole, gm, seed)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, msg=f"seed {seed}\n{gm.code}")
    fewest, most = (sum(piece.is_supported for piece in pieces) for _, pieces in (best, fast))
    assert fewest <= most, seed
