"""Backward passes and optimizer steps as GPU kernels."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import backends
import framejit
import simulated_gpu
from autograd_checks import ran_fused_backward
from differential import assert_same

SHAPES = [(16, 16), (8,), (40, 100), (4, 3, 3), (1028,)] * 2
OPTIMIZERS = {
    "sgd": functools.partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1),
    "adam": functools.partial(optim.Adam, lr=0.1),
    "adamw": functools.partial(optim.AdamW, lr=0.1),
}


def take_steps(make_optimizer, jit, shapes, device):
    """Gives the final state, and the simulated launches of the last step."""
    torch.manual_seed(0)
    parameters = [nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]
    optimizer = make_optimizer(parameters)
    step = jit(optimizer.step)
    for _ in range(5):
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        before = backends.current.simulated_kernels()
        step()
    state = [(p, p._version, optimizer.state[p]) for p in parameters]
    return state, backends.current.simulated_kernels() - before


@pytest.mark.parametrize("foreach", [False, True], ids=["loop", "foreach"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_step_is_one_grid_and_one_for_its_counters(gpu, name, foreach):
    make = functools.partial(OPTIMIZERS[name], foreach=foreach)
    want, _ = take_steps(make, lambda step: step, SHAPES, gpu.device)
    with gpu.expecting_kernels():
        got, launches = take_steps(make, framejit.compile, SHAPES, gpu.device)
    assert_same(got, want)
    if isinstance(gpu, backends.Simulated):  # where the counters are on the GPU too
        assert launches == (1 if name == "sgd" else 2)
        for ptx in simulated_gpu.take_ptx():
            simulated_gpu.assert_assembles(ptx)


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_odd_lengths_take_one_more_grid(gpu, mode):
    shapes = [(length,) for length in range(2, 60)]
    jit = functools.partial(framejit.compile, mode=mode)
    want, _ = take_steps(optim.Adam, lambda step: step, shapes, gpu.device)
    with gpu.expecting_kernels():
        got, launches = take_steps(optim.Adam, jit, shapes, gpu.device)
    assert_same(got, want)
    assert launches <= 3


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(10, 32), nn.LayerNorm(32)
        self.qkv = nn.Linear(32, 96)
        self.mlp = nn.Sequential(nn.RMSNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 10))

    def forward(self, text):
        x = self.tokens(text)
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        x = x + (q @ k.mT / 6).softmax(-1) @ v + F.scaled_dot_product_attention(q, k, v)
        return self.mlp(F.dropout(x, 0.1)).mean(1)


def convolutions():
    first = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)
    second = nn.Conv2d(8, 8, 3), nn.GroupNorm(2, 8), nn.SiLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(8, 10))


def wide_layers():
    return nn.Sequential(nn.Linear(8, 260), nn.LayerNorm(260), nn.Tanh(), nn.Linear(260, 10))


MODELS = {
    "transformer": (Transformer, lambda batch: torch.randint(10, (batch, 7))),
    "convolutions": (convolutions, lambda batch: torch.randn(batch, 3, 12, 12)),
    "wide_layers": (wide_layers, lambda batch: torch.randn(100 * batch, 8)),
}


def train(model, jit, make_batch, batches, device, precision):
    torch.manual_seed(1)
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    forward, step = jit(lambda x, labels: F.cross_entropy(model(x), labels)), jit(optimizer.step)
    losses = []
    for batch in batches:
        x = make_batch(batch).to(device)
        optimizer.zero_grad()
        with precision:
            losses.append(forward(x, torch.randint(10, (len(x),), device=device)))
        kernels = backends.current.simulated_kernels()
        losses[-1].backward()
        backward_kernels = backends.current.simulated_kernels() - kernels
        step()
    return forward, backward_kernels, (losses, model.state_dict())


@pytest.mark.parametrize("kind", ["static", "dynamic", "autocast"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_as_in_eager(gpu, name, kind):
    make_model, make_batch = MODELS[name]
    torch.manual_seed(0)
    model, twin = (make_model().to(gpu.device) for _ in range(2))
    twin.load_state_dict(model.state_dict())
    is_mixed = kind == "autocast"
    precision = torch.autocast(gpu.device.type, torch.bfloat16, enabled=is_mixed)
    setting = make_batch, [4, 6, 3, 5] if kind == "dynamic" else [4] * 3, gpu.device, precision
    with gpu.expecting_kernels():
        fast, backward_kernels, got = train(twin, framejit.compile, *setting)
    _, _, want = train(model, lambda fn: fn, *setting)
    # One rounding of a half type that falls the other way is carried through the later steps.
    assert_same(got, want, **({"rtol": 2e-2, "atol": 2e-3} if is_mixed else {}))
    assert ran_fused_backward(fast)
    if isinstance(gpu, backends.Simulated):
        assert backward_kernels > 0
        for ptx in simulated_gpu.take_ptx() if kind == "static" else ():
            simulated_gpu.assert_assembles(ptx)
