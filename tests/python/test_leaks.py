"""Memory stays level over many calls and many compilations. `make soak` runs the long forms."""

import ctypes
import gc
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn

import framejit


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def heap_bytes():
    """Tensors, and all that C++ and LLVM allocate."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return info.in_use + info.mapped


def code_bytes():
    total = 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, permissions, _offset, _device, _inode, *file = line.split()
        if "x" in permissions and not file:
            start, end = (int(address, 16) for address in addresses.split("-"))
            total += end - start
    return total


def usage():
    while gc.collect():  # One collection can leave more garbage for the next.
        pass
    sys._clear_type_cache()
    return {"objects": sys.getallocatedblocks(), "heap": heap_bytes(), "code": code_bytes()}


def growth(step, warm_up, count):
    for turn in range(warm_up):
        step(turn)
    before = usage()
    for turn in range(warm_up, warm_up + count):
        step(turn)
    return {name: amount - before[name] for name, amount in usage().items()}


def assert_level(grown, what):
    """The bounds do not depend on the count, so that a longer run is a stricter one."""
    print(f"\n{what}: grew by {grown}")
    assert grown["code"] <= 0
    assert grown["objects"] < 30
    assert grown["heap"] < 64 << 10


def test_each_kind_of_leak_would_be_seen():
    kept = []

    def leak(turn):
        fast = framejit.compile(lambda x: x * turn)
        kept.append((fast, fast(torch.ones(10_000)), [object() for _ in range(100)]))

    grown = growth(leak, 1, 8)
    assert grown["code"] >= 8 * 4096
    assert grown["objects"] >= 30
    assert grown["heap"] >= 8 * 40_000


class Network(nn.Module):
    """Has kernels, a dispatcher call, a store, a residual call, a branch and a caught error."""

    def __init__(self, width):
        super().__init__()
        self.linear, self.last = nn.Linear(width, width), None

    def forward(self, x, index):
        hidden = self.linear(x).tanh() * 2
        self.last = {"mean": hidden.detach().mean(), "name": repr(index.dtype), "id": id(x)}
        if x.sum() > 0:
            hidden = hidden + 1
        try:
            return hidden.index_select(0, index).sum()
        except IndexError:
            return hidden.sum()


@pytest.mark.parametrize("calls", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_calls(calls):
    model = Network(4)
    fast = framejit.compile(model)
    inputs = [torch.full((rows, 4), sign) for rows in (2, 3, 5) for sign in (1.0, -1.0)]
    indices = [torch.tensor([1])] * 100 + [torch.tensor([9])]
    watched = [model, Network, *model.parameters(), *inputs, *indices[-2:]]

    def step(turn):
        trains = turn % 11 == 0
        with torch.set_grad_enabled(trains):
            loss = fast(inputs[turn % len(inputs)], indices[turn % len(indices)])
        if trains:
            loss.backward()

    growth(step, 7_000, 0)  # Every combination comes once in 6,666 turns.
    before, references = framejit.stats(), [*map(sys.getrefcount, watched)]
    assert_level(growth(step, 0, calls), f"{calls:,} calls")
    assert [*map(sys.getrefcount, watched)] == references
    assert framejit.stats()["replays"] - before["replays"] >= calls


@pytest.mark.parametrize("cycles", [30, pytest.param(1_000, marks=pytest.mark.slow)])
def test_cycles_of_compile_and_reset(cycles):
    index, warm_up = torch.tensor([0]), 20

    def step(turn):
        # Each size has its own kernels. The largest is first, as a thread keeps its largest arena.
        rows = warm_up + cycles + 1 - turn
        model = Network(8)
        fast = framejit.compile(model)
        for _ in range(2):
            fast(torch.ones(rows, 8), index).backward()
        assert framejit.stats()["replays"] and framejit.stats()["kernels"]
        framejit.reset()

    assert_level(growth(step, warm_up, cycles), f"{cycles:,} cycles")


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune"])
def test_deleting_a_trained_model_frees_its_weights_while_traces_live(mode):
    @framejit.compile(mode=mode)
    def train(model, optimizer, x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(4):
        train(model, optimizer, torch.randn(4, 8))
    tensors = [
        *model.parameters(),
        model[0].weight.grad,
        *optimizer.state[model[0].weight].values(),
    ]
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
    assert all(storage() is not None for storage in storages)
    del model, optimizer, tensors
    gc.collect()
    assert [storage() for storage in storages] == [None] * len(storages)
    assert framejit.stats()["replays"] > 0
