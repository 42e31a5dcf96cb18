"""The `verify` option: planted faults are named, and right kernels pass without a trace."""

import copy
import re

import pytest
import torch
from torch import nn

import backends
import framejit
import simulated_gpu
from source_places import place


def verified(function, **arguments):
    return framejit.compile(function, options={"verify": True}, **arguments)


def blames(operator, function, text):
    message = f"verify: aten::{operator} at {place(function, text)} differs from eager"
    return pytest.raises(RuntimeError, match=re.escape(message))


def chain(x, y):
    total = x + y
    gap = total - y.abs()
    return (gap * total).sum(1)


SUBTRACTION_ADDS = (r"sub\.rn\.f32", "add.rn.f32")


@pytest.mark.simulated
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_wrong_instruction_in_the_middle_of_a_kernel_is_named(dynamic):
    with backends.using(backends.Simulated()):
        x, y = torch.randn(2, 6, 40)
        checked, unchecked = verified(chain, dynamic=dynamic), framejit.compile(chain)
        for fast in (checked, unchecked) * 2:
            torch.testing.assert_close(fast(x, y), chain(x, y))
        with simulated_gpu.planted(*SUBTRACTION_ADDS):
            assert not torch.allclose(unchecked(x, y), chain(x, y))
            with blames("sub.Tensor", chain, "gap =") as raised:
                checked(x, y)
        gives = f"{(x + y + y.abs())[0, 0]:.9g} and eager {(x + y - y.abs())[0, 0]:.9g}"
        assert raised.match(
            re.escape(f"240 of 240 elements differ; at [0, 0] the kernel gives {gives}")
        )


@pytest.mark.simulated
def test_a_wrong_write_to_an_input_is_named():
    def update(weight, step):
        weight.mul_(0.5)
        weight[1:] -= step

    with backends.using(backends.Simulated()):
        fast = verified(update)
        fast(torch.ones(9), torch.ones(8))
        wrong_product = (r"mul\.rn\.f32(.*)0f3F000000", "add.rn.f32$1 0f3F000000")
        with simulated_gpu.planted(*wrong_product), blames("mul_.Tensor", update, "mul_"):
            fast(torch.ones(9), torch.ones(8))


@pytest.mark.simulated
def test_a_wrong_backward_kernel_names_the_forward_line():
    def loss(x):
        root = x.sqrt()
        return root.sin().sum()

    with backends.using(backends.Simulated()):
        fast = verified(loss)
        x = (torch.rand(32) + 1).requires_grad_()
        fast(x)
        result = fast(x)
        with (
            simulated_gpu.planted(r"div\.rn\.f32", "mul.rn.f32"),
            blames("div.Tensor", loss, "sqrt"),
        ):
            result.backward()


@pytest.mark.simulated
def test_a_fault_that_only_the_fused_kernel_has_is_reported():
    with backends.using(backends.Simulated()):
        x, y = torch.randn(2, 6, 40)
        fast = verified(chain)
        fast(x, y)
        # Kernels that store each value have more parameters.
        only_when_fused = (r"^(?![^]*_param_[4-9])([^]*?)sub\.rn\.f32", "$1add.rn.f32")
        with (
            simulated_gpu.planted(*only_when_fused),
            blames("sum.dim_IntList", chain, "sum") as raised,
        ):
            fast(x, y)
        assert raised.match("may lie in an earlier operator")


@pytest.mark.filterwarnings(
    "ignore:.*Overriding a previously registered kernel", "ignore:Warning only once"
)
def test_a_cpu_kernel_that_disagrees_with_eager_is_named_at_the_users_line():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.act = nn.Softsign()

        def forward(self, x):
            x = x.exp() - 2
            x = self.act(x)
            return x * 3

    fast = verified(Net())
    x = torch.randn(16)
    fast(x), fast(x)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("abs", lambda x: x.neg().maximum(x) * 1.01, "CPU")
        with blames("abs", Net.forward, "self.act(x)"):
            fast(x)


def test_rounding_that_later_operators_amplify_is_no_fault():
    def chaotic(x):
        return (x.exp().log1p() * 1e7).sin()

    x = torch.randn(1000)
    plain, fast = framejit.compile(chaotic), verified(chaotic)
    plain(x), fast(x)
    assert not torch.allclose(plain(x), chaotic(x), atol=0.1)
    assert torch.equal(fast(x), plain(x))


def test_a_result_that_is_nothing_but_rounding_is_no_fault():
    fast = verified(lambda x: nn.functional.layer_norm(x, [32], eps=1e-12).square().mean())
    for _ in range(4):
        x = torch.randn(32, 32, requires_grad=True)
        fast(x).backward()
    assert 0 < x.grad.abs().max() < 1e-8
    assert "backward kernel" in framejit.explain(fast)


def test_effects_happen_once(backend):
    def step(total, x, view):
        total += torch.rand_like(x) * x
        scratch = torch.empty(2, 8, device=x.device)
        scratch[0] = counted(view + 1) * 2
        return scratch[0].exp(), total.sum().item()

    @torch.library.custom_op("verify::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x.clone()

    outcomes = []
    for function in (step, verified(step)):
        torch.manual_seed(0)
        calls, total = [], torch.zeros(8, device=backend.device)
        results = [function(total, torch.ones_like(total), total.view(8)) for _ in range(3)]
        outcomes.append((results, total, total._version, calls, torch.rand(2, device=total.device)))
    torch.testing.assert_close(*outcomes, rtol=1e-5, atol=1e-5)
    assert framejit.stats()["replays"] >= 2 and framejit.stats()["kernels"] > 0


def test_memory_that_is_never_written_is_no_fault():
    def partial(x):
        result = torch.empty(2, 64)
        result[0] = x * 2
        return result

    fast = verified(partial)
    for _ in range(4):
        x = torch.randn(2, 64)[0]
        assert torch.equal(fast(x)[0], x * 2)
    assert framejit.stats()["replays"] == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_gives_what_it_gives_unverified(dtype):
    layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Dropout(), nn.LayerNorm(16)
    original = nn.Sequential(*layers).to(dtype)
    states = []
    for compiler in (framejit.compile, verified):
        torch.manual_seed(0)
        model = copy.deepcopy(original)
        fast, step = compiler(model), compiler(torch.optim.Adam(model.parameters()).step)
        for _ in range(5):
            fast(torch.randn(12, 8, dtype=dtype)).softmax(1).square().sum().backward()
            step()
        states.append(model.state_dict())
        assert "backward kernel" in framejit.explain(fast)
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_the_option_survives_a_copy_and_must_be_a_bool():
    assert copy.deepcopy(verified(nn.ReLU())).forward._framejit_options["verify"]
    with pytest.raises(ValueError, match="invalid verify 'yes'; valid values: False, True"):
        framejit.compile(chain, options={"verify": "yes"})
    with pytest.raises(ValueError, match=r"'verfy'; valid values: .*'verify'"):
        framejit.compile(chain, options={"verfy": True})
