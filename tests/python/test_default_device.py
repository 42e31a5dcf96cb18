"""Code under `torch.set_default_device` or `with torch.device(...)` compiles like any other."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function_unary

import framejit
from framejit import _C


def modes():
    return torch.overrides._get_current_function_mode_stack()


@pytest.fixture(autouse=True)
def no_mode_is_left():
    yield
    torch.set_default_device(None)
    assert modes() == []


def block(x, weight):
    y = F.layer_norm(F.linear(x, weight), (8,)) + torch.arange(8)
    return F.relu(1 - y, inplace=True).split(4, -1)[0] ** 2 + torch.ones(x.shape[0], 1)


def overridable(x):
    """As torch's own functions are: its body runs with the mode popped."""
    if has_torch_function_unary(x):
        return handle_torch_function(overridable, (x,), x)
    return torch.zeros(2), x.sum()


@torch.library.custom_op("default_device::made_inside", mutates_args=())
def made_inside(x: torch.Tensor) -> torch.Tensor:
    return x + int(torch.zeros(1).is_meta)


@pytest.mark.parametrize("backend", [None, "eager", "aot_eager"])
def test_a_function_is_one_graph_under_a_default_device(backend):
    torch.set_default_device("cpu")
    fast = framejit.compile(block, fullgraph=True, backend=backend)
    for _ in range(3):
        inputs = torch.randn(4, 8), torch.randn(8, 8)
        torch.testing.assert_close(fast(*inputs), block(*inputs))
    stats = framejit.stats()
    assert (stats["replays"], stats["residual_calls"], stats["missed_ops"]) == (2, 0, 0)
    assert stats["graphs"] == 1
    assert (stats["kernels"] > 0) == (backend is None)


def test_each_default_device_has_its_own_trace():
    def make(x):
        return torch.ones(2) * 2, torch.tensor([1.0]), torch.ones(2, device="cpu"), *overridable(x)

    fast, x = framejit.compile(make, fullgraph=True), torch.ones(2)
    for device in ["cpu", "meta", None] * 3:
        with torch.device(device) if device else contextlib.nullcontext():
            assert [t.device for t in fast(x)] == [t.device for t in make(x)]
    assert (framejit.stats()["recordings"], framejit.stats()["replays"]) == (3, 6)


def test_a_function_may_set_the_device_itself():
    def make(x):
        with torch.device("meta"):
            inside = torch.ones(2), F.relu(x) + 1
        return *inside, torch.ones(2)

    fast = framejit.compile(make, fullgraph=True)
    for _ in range(3):
        assert [t.is_meta for t in fast(torch.ones(2))] == [True, False, False]
    assert framejit.stats()["replays"] == 2
    assert framejit.stats()["missed_ops"] == 0


def test_a_custom_operator_does_not_see_the_default_device():
    fast, x = framejit.compile(lambda x: made_inside(x * 2) + 1), torch.ones(2)
    with torch.device("meta"):
        results = [fast(x).tolist() for _ in range(3)]
    assert results == [[3, 3]] * 3
    assert framejit.stats()["replays"] == 2


def test_saved_tensor_hooks_do_not_see_the_default_device():
    def pack(tensor):
        seen.append(len(modes()))
        return tensor

    seen, fast, x = [], framejit.compile(lambda x: x.sin()), torch.ones(2, requires_grad=True)
    with torch.device("cpu"), torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
        for _ in range(3):
            fast(x)
    assert seen == [0] * 3
    assert framejit.stats()["replays"] == 2


def test_another_mode_still_sees_every_call():
    class Log(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    def calls_of(function):
        seen.clear()
        with Log():
            function(*inputs)
        return list(seen)

    seen, inputs = [], (torch.randn(4, 8), torch.randn(8, 8))
    fast = framejit.compile(block)
    torch.set_default_device("cpu")
    fast(*inputs)
    assert [calls_of(fast) for _ in range(3)] == [calls_of(block)] * 3


def test_a_subclass_is_asked_with_the_mode_popped():
    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(len(modes()))
            return super().__torch_function__(func, types, args, kwargs)

    seen, fast, x = [], framejit.compile(lambda x: x.sin()), torch.ones(2).as_subclass(Logged)
    with torch.device("cpu"):
        for _ in range(3):
            fast(x)
    assert seen == [0] * 3


def test_an_error_in_a_replay_leaves_the_mode_in_place():
    table, indices = torch.ones(4, 2), torch.tensor([1])
    fast = framejit.compile(lambda indices: F.embedding(indices, table) + 1)
    torch.set_default_device("cpu")
    before = modes()
    fast(indices)
    for _ in range(4):
        with pytest.raises(IndexError):
            fast(indices + 9)
        assert modes() == before
    assert framejit.stats()["side_exits"] > 0


@pytest.mark.parametrize("jump_after", [0, 7, 40])
def test_any_exit_leaves_the_mode_in_place(jump_after):
    _C.set_test_mode(strict=True, forced_exits=True, split=not jump_after, jump_after=jump_after)
    fast, x = framejit.compile(lambda x: (*overridable(x), torch.zeros(2))), torch.ones(2)
    torch.set_default_device("meta")
    before = modes()
    for guard in [0, 0, 0, *range(1, 10_000)]:
        _C.force_exit(guard)
        assert [t.is_meta for t in fast(x)] == [False, False, True]
        assert modes() == before
        if _C.force_exit_pending():
            break
    assert guard > 20


def test_a_model_trains_as_in_eager():
    def train(wrap):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 2))
        optimizer = torch.optim.Adam(model.parameters())

        @wrap
        def step(x):
            optimizer.zero_grad()
            F.cross_entropy(model(x), torch.zeros(len(x), dtype=torch.int64)).backward()
            optimizer.step()

        for size in (3, 3, 3, 4, 5, 6):
            step(torch.randn(size, 4))
        return model.state_dict()

    torch.set_default_device("cpu")
    torch.testing.assert_close(train(framejit.compile(fullgraph=True)), train(lambda step: step))
    assert framejit.stats()["replays"] > 0
    assert framejit.stats()["kernels"] > 0


def test_the_hook_compiles_under_a_default_device(request):
    request.addfinalizer(framejit.uninstall)
    framejit.install()
    inputs = torch.randn(4, 8), torch.randn(8, 8)
    with torch.device("cpu"):
        for _ in range(20):
            block(*inputs)
    assert framejit.stats()["replays"] > 5
    assert "block" in [name.rpartition(".")[2] for name, *_ in _C.describe_roots(lambda *_: False)]
