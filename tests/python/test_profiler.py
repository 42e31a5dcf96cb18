import torch
from torch.profiler import ProfilerActivity, profile

import framejit


def profiled_names(run):
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        run()
    events = sorted(profiler.events(), key=lambda event: event.time_range.start)
    return [event.name for event in events if event.name.startswith(("framejit", "aten::cumsum"))]


def test_kernels_appear_in_order_under_the_names_that_explain_gives(backend):
    fast = framejit.compile(lambda x: (x.sin() * 2).sin_().cumsum(0).tanh())
    x = torch.randn(64, device=backend.device)
    fast(x)
    names = profiled_names(lambda: fast(x))
    assert names == ["framejit::sin_mul", "aten::cumsum", "framejit::tanh"]
    assert f"kernel 0: {names[0]}," in framejit.explain(fast)
    assert framejit.stats()["recordings"] == 1


def test_backward_kernels_appear():
    fast = framejit.compile(lambda x: x.sin())
    x = torch.randn(8, requires_grad=True)
    fast(x)
    loss = fast(x).sum()
    assert profiled_names(loss.backward) == ["framejit::cos_mul"]


def test_a_long_kernels_name_is_cut():
    fast = framejit.compile(lambda x: x.sin().cos().exp().log().abs().neg().tanh())
    fast(torch.randn(8))
    assert profiled_names(lambda: fast(torch.randn(8))) == ["framejit::sin_cos_exp_log_abs_neg_etc"]


def test_a_routine_appears_as_a_kernel():
    fast = framejit.compile(torch.mm)
    x = torch.randn(96, 96)
    fast(x, x)
    assert profiled_names(lambda: fast(x, x)) == ["framejit::mm"]
