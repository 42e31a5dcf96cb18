"""A compiled module can stand wherever the original could."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

import framejit
from differential import assert_captured, assert_same
from framejit import _C


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.gain = nn.Parameter(torch.rand(3))
        self.register_buffer("offset", torch.rand(3))
        self.register_buffer("scratch", torch.zeros(1), persistent=False)
        self.temperature = 2.0
        self.modes = []

    @property
    def width(self):
        return self.linear.in_features

    def cool(self):
        self.temperature /= 2

    def train(self, mode=True):
        self.modes.append(mode)
        return super().train(mode)

    def forward(self, x):
        return (self.norm(self.linear(x)) * self.gain + self.offset) / self.temperature


@pytest.fixture
def net():
    return Net().eval()


@pytest.fixture
def fast(net):
    return framejit.compile(net)


def assert_calls_agree(fast, reference, dtype=torch.float32):
    for _ in range(3):
        x = torch.randn(4, 3, dtype=dtype)
        assert_same(fast(x), reference(x))
    assert_captured()


def test_it_is_a_module_whose_call_is_the_extensions(net, fast):
    assert isinstance(fast, nn.Module)
    assert type(fast.__call__) is _C.Compiled
    assert fast.__call__._framejit_target is net
    assert repr(net) in repr(fast)
    assert_calls_agree(fast, net)


def test_parameters_and_buffers_are_the_originals(net, fast):
    for listing in ("named_parameters", "named_buffers", "named_children"):
        got, want = (dict(getattr(module, listing)()) for module in (fast, net))
        assert list(got) == list(want)
        assert all(got[name] is want[name] for name in want)


@pytest.mark.parametrize("nest", [lambda m: m, lambda m: nn.Sequential(nn.Tanh(), m)])
@pytest.mark.parametrize("assign", [False, True])
def test_state_dict_keeps_its_keys_and_loads(net, fast, nest, assign):
    outer, donor = nest(fast), nest(Net().eval())
    assert_same(outer.state_dict(), nest(net).state_dict())
    assert_calls_agree(outer, nest(net))
    outer.load_state_dict(donor.state_dict(), assign=assign)
    assert_same(nest(net).state_dict(), donor.state_dict())
    assert_calls_agree(outer, donor)


def test_train_and_eval_reach_an_override_and_return_the_wrapper(net, fast):
    assert fast.train() is fast
    assert fast.training and net.norm.training
    nn.Sequential(fast).eval()
    assert not fast.training and not net.norm.training
    assert net.modes == [False, True, False]


def test_conversions_apply_to_the_original_and_return_the_wrapper(net, fast):
    assert_calls_agree(fast, net)
    assert fast.to(torch.float64).requires_grad_(False).cpu().eval() is fast
    assert net.offset.dtype == net.linear.weight.dtype == torch.float64
    assert_calls_agree(fast, net, torch.float64)
    nn.Sequential(fast).float()
    assert net.gain.dtype == torch.float32


def test_hooks_registered_through_the_wrapper_run_once(fast):
    x, seen = torch.randn(4, 3), []
    plain = fast(x)
    handle = fast.register_forward_hook(lambda module, args, out: seen.append(1) or out + 1)
    for _ in range(3):
        assert_same(fast(x), plain + 1)
    assert_same(fast.forward(x), plain)
    handle.remove()
    assert_same(fast(x), plain)
    assert len(seen) == 3


def test_attributes_and_methods_forward(net, fast):
    assert_calls_agree(fast, net)
    fast.cool()
    assert (fast.width, fast.temperature, net.temperature) == (3, 1.0, 1.0)
    fast.linear, fast.note = nn.Linear(3, 3), "tuned"
    assert net.linear is fast.linear and net.note == "tuned"
    assert_calls_agree(fast, net)
    assert {"cool", "note", "gain"} <= set(dir(fast))
    del fast.note
    assert not hasattr(net, "note")
    with pytest.raises(AttributeError, match="'Net' object has no attribute 'note'"):
        _ = fast.note


def test_forward_is_compiled_and_can_be_decorated(net, fast):
    assert_calls_agree(fast.forward, net)
    inner, reference = fast.forward, copy.deepcopy(net)
    fast.forward = lambda x: -inner(x)
    assert_calls_agree(fast, lambda x: -reference(x))
    assert_calls_agree(fast.forward, lambda x: -reference(x))


def test_containers_keep_their_protocol(fast):
    layers = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Tanh())
    stack = framejit.compile(layers)
    assert len(stack) == 3 and list(stack) == list(layers) and stack[-1] is layers[2]
    stack[1] = replacement = nn.GELU()
    del stack[2]
    assert list(layers)[1:] == [replacement] and replacement in stack
    assert_calls_agree(stack, layers)
    assert fast and not framejit.compile(nn.Sequential())
    with pytest.raises(TypeError, match="'Net' has no len"):
        len(fast)


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded]
)
def test_a_copy_is_compiled_and_independent(net, clone):
    fast, reference = framejit.compile(net, fullgraph=True), copy.deepcopy(net)
    assert_calls_agree(fast, net)
    copied, nested = clone(fast), clone(nn.Sequential(fast))
    net.gain.data.zero_()
    assert copied.__call__._framejit_options["fullgraph"]
    for module in (copied, nested):
        framejit.reset()
        assert_calls_agree(module, reference)


@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded])
def test_a_module_with_a_compiled_forward_can_be_copied(net, clone):
    reference = copy.deepcopy(net)
    net.forward = framejit.compile(net.forward)
    copied = clone(net)
    net.gain.data.zero_()
    assert_calls_agree(copied, reference)


def test_a_parametrized_module_stays_compiled_when_copied():
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))
    assert_calls_agree(copy.deepcopy(framejit.compile(layer)), layer)


def test_compiled_child_of_a_compiled_parent(net, fast):
    parent = framejit.compile(nn.Sequential(nn.Tanh(), fast))
    assert_calls_agree(parent, nn.Sequential(nn.Tanh(), net))


def test_disabled_child_is_a_module_and_a_residual_call(net):
    parent, reference = (nn.Sequential(nn.Tanh(), m) for m in (framejit.disable(net), net))
    assert list(parent.state_dict()) == list(reference.state_dict())
    assert_calls_agree(framejit.compile(parent), reference)
    assert framejit.stats()["missed_ops"] > 0


def test_an_optimizer_trains_through_the_wrapper(net):
    def losses(model):
        optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
        for _ in range(4):
            model.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            yield loss

    x, reference = torch.randn(8, 3), copy.deepcopy(net)
    assert_same(list(losses(framejit.compile(net))), list(losses(reference)))
    assert_same(net.state_dict(), reference.state_dict())
    assert_captured()
