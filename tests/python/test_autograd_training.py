"""Whole models train as in eager, in no more memory."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.profiler import ProfilerActivity, profile

import framejit
from autograd_checks import FUSED, node_names, ran_fused_backward

VOCABULARY = 32


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down, nn.Dropout(0.1))

    def forward(self, x):
        parts = self.qkv(self.norm(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (2, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(128, width)
        self.blocks = nn.Sequential(Block(width), Block(width), nn.LayerNorm(width))
        for table in (self.tokens, self.places):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, text):
        x = self.tokens(text[:, :-1]) + self.places(torch.arange(text.size(1) - 1))
        logits = F.linear(self.blocks(x), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1, bias=False) for _ in range(2))
        norms = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)
        self.body = nn.Sequential(first, norms[0], nn.ReLU(inplace=True), second, norms[1])

    def forward(self, x):
        y = self.body(x)
        y += x
        return y.relu_()


def counting_text(batch, length):
    """Each row counts in steps of its own, which attention can learn."""
    start, step = torch.randint(VOCABULARY, (batch, 1)), torch.randint(1, 4, (batch, 1))
    return (start + step * torch.arange(length + 1)) % VOCABULARY


def train(model, forward, lengths):
    torch.manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for length in itertools.islice(itertools.cycle(lengths), 200):
        optimizer.zero_grad()
        losses.append(forward(counting_text(8, length)))
        losses[-1].backward()
        optimizer.step()
    return losses


@pytest.mark.parametrize("lengths", [[16], [16, 11, 13]], ids=["static", "dynamic"])
def test_a_small_gpt_follows_eagers_loss_curve(lengths):
    torch.manual_seed(0)
    model = GPT(32)
    twin = copy.deepcopy(model)
    fast = framejit.compile(twin)
    got, want = train(twin, fast, lengths), train(model, model, lengths)
    assert want[-1] < want[0] / 3
    torch.testing.assert_close(torch.stack(got), torch.stack(want), rtol=1e-3, atol=0)
    # The loss may raise after dropout has drawn, so the view that it reads is kept for an exit.
    assert set(node_names(got[-1])) == {FUSED, "ViewBackward0"}
    assert ran_fused_backward(fast)


def peak_tensor_bytes(action):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        action()
    events = [
        each for each in profiler.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    events.sort(key=lambda each: each.start_ns())
    return max(itertools.accumulate(each.nbytes() for each in events))


def mlp():
    layers = [[nn.Linear(128, 128), nn.LayerNorm(128), nn.GELU()] for _ in range(4)]
    return nn.Sequential(*itertools.chain(*layers), nn.Linear(128, 4)), torch.randn(512, 128)


def resnet():
    stem = nn.Conv2d(3, 16, 3), nn.MaxPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4)
    return nn.Sequential(*stem, Residual(16), Residual(16), *head), torch.randn(8, 3, 34, 34)


def test_batch_norms_do_not_cut_a_residual_network():
    torch.manual_seed(0)
    model, batch = resnet()
    twin = copy.deepcopy(model.double())
    fast = framejit.compile(twin)
    for _ in range(3):
        got, want = fast(batch.double()), model(batch.double())
        for result in (got, want):
            result.square().sum().backward()
    assert node_names(got) == [FUSED]
    torch.testing.assert_close(twin.state_dict(), model.state_dict())
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (twin, model)))


def gpt():
    return GPT(64), counting_text(8, 64)


@pytest.mark.parametrize("make", [mlp, resnet, gpt])
def test_peak_tensor_memory_is_no_higher_than_eagers(make):
    model, batch = make()
    fast = framejit.compile(model)

    def peak_of(forward):
        def step():
            forward(batch).mean().backward()
            model.zero_grad()

        step()
        step()
        return peak_tensor_bytes(step)

    assert peak_of(fast) <= peak_of(model)
    assert ran_fused_backward(fast)
