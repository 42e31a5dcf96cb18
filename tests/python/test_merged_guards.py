"""Guards that run as one check, and small results that are allocated by hand."""

import sys
import types

import pytest
import torch
from torch.autograd import forward_ad

import framejit


def read_settings(settings, x):
    return x * settings["scale"] + settings.get("shift", 1) + len(settings["extras"])


def settings_with(**others):
    return {**others, "scale": 2, "extras": []}


def warmed(fn, *args):
    fast = framejit.compile(fn)
    for _ in range(3):
        fast(*args)
    assert framejit.stats()["replays"] == 2
    return fast


def test_one_trace_serves_dicts_of_any_layout():
    x = torch.randn(3)
    fast = warmed(read_settings, settings_with(), x)
    layouts = [settings_with(**{f"key{i}": i for i in range(count)}) for count in range(40)]
    layouts.append({1: None, **settings_with()})
    layouts.append({"".join(["sca", "le"]): 2, "extras": []})
    layouts.append(settings_with(shift=5))
    del layouts[-1]["shift"]
    for settings in layouts * 2:
        assert torch.equal(fast(settings, x), read_settings(settings, x))
    assert framejit.stats()["recordings"] == 1


@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        (lambda settings: settings.update(shift=3), "shift"),
        (lambda settings: settings.update(extras=()), "extras"),
        (lambda settings: settings["extras"].append(1), "extras"),
        (lambda settings: settings.update(scale=4), "scale"),
    ],
)
def test_a_failure_names_its_own_guard(change, blamed):
    settings, x = settings_with(), torch.randn(3)
    fast = warmed(read_settings, settings, x)
    change(settings)
    assert torch.equal(fast(settings, x), read_settings(settings, x))
    failures = [line for line in str(framejit.explain(fast)).splitlines() if "failed" in line]
    assert any(blamed in line for line in failures), failures


def test_a_key_that_only_other_instances_have_is_absent():
    class Holder:
        scale = 2

    plain, special, x = Holder(), Holder(), torch.randn(3)
    fast = warmed(lambda holder, x: x * holder.scale, plain, x)
    special.scale = 3
    assert torch.equal(fast(plain, x), x * 2)
    assert framejit.stats()["recordings"] == 1
    assert torch.equal(fast(special, x), x * 3)


def test_a_failed_check_keeps_no_reference():
    holder = types.SimpleNamespace(x=torch.randn(3), flag=True)
    fast = warmed(lambda holder: holder.x.sin() if holder.flag else holder.x.cos(), holder)
    before = sys.getrefcount(holder.x)
    for holder.flag in (False, True, False, True):
        fast(holder)
    after = sys.getrefcount(holder.x)
    assert after == before


def test_a_gradient_that_is_read_twice_follows_the_parameter():
    def scaled(parameter):
        return parameter if parameter.grad is None else parameter.grad * parameter.grad

    parameter = torch.ones(3, requires_grad=True)
    parameter.grad = torch.randn(3)
    fast = warmed(scaled, parameter)
    for parameter.grad in (torch.randn(3), None, torch.randn(3)):
        assert torch.equal(fast(parameter), scaled(parameter))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_view_of_a_dual_tensor_keeps_its_tangent():
    with forward_ad.dual_level():
        base = torch.randn(2, 3)
        view = base[0]
        fast = warmed(lambda x: x * 2, view)
        base.copy_(forward_ad.make_dual(torch.randn(2, 3), torch.ones(2, 3)))
        assert torch.equal(forward_ad.unpack_dual(fast(view)).tangent, torch.full((3,), 2.0))


@pytest.mark.parametrize("size", [1, 5, 4096, 4097])
def test_a_result_has_an_ordinary_storage(size):
    x = torch.randn(size)
    fast = warmed(lambda x: x + 1, x)
    result = fast(x)
    assert result.data_ptr() % 64 == 0
    assert result.untyped_storage().nbytes() == x.untyped_storage().nbytes()
    assert torch.equal(fast(x).resize_(2 * size)[:size], x + 1)
    assert torch.equal(fast(x).share_memory_(), x + 1)
    assert torch.equal(torch._lazy_clone(result).add_(1), x + 1 + 1)
    assert torch.equal(result, x + 1)
