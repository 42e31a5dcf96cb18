"""What the process-wide hook compiles, what it leaves alone, and that nobody can tell."""

import asyncio
import cProfile
import functools
import gc
import os
import pstats
import random
import sys
import threading
import traceback
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import framejit
from differential import stats_since
from framejit import _C
from hook_checks import CALLS, assert_same, compiled_names, hooked, repeat


@pytest.fixture(autouse=True)
def hook():
    with hooked():
        yield


def eagerly(fn, *args, **kwargs):
    return framejit.disable(fn)(*args, **kwargs)


def activate(x):
    return (x * 2 + 1).relu()


def test_a_hot_function_is_compiled():
    for _ in range(CALLS):
        x = torch.randn(8)
        assert_same(activate(x), (x * 2 + 1).relu())
    stats = framejit.stats()
    assert (stats["recordings"], stats["kernels"]) == (1, 1)
    assert stats["replays"] == stats["calls"] - 1 > CALLS / 2
    assert framejit.explain(activate).startswith("activate: 1 trace")


def test_a_cold_function_is_not():
    for _ in range(3):
        activate(torch.ones(2))
    assert framejit.stats()["calls"] == 0


def test_work_in_place_counts():
    def bump(x):
        x.add_(1).mul_(1)

    x = torch.zeros(2)
    repeat(bump, x)
    assert x.tolist() == [CALLS, CALLS]
    assert framejit.stats()["replays"] > 0


def test_only_the_outermost_is_compiled():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.ReLU()) for _ in range(12)))
    x = torch.randn(2, 4)

    def step():  # Its tensors are only its callees'.
        return activate(model(activate(x)))

    assert_same(repeat(step), eagerly(step))
    assert compiled_names() == [step.__qualname__]
    assert framejit.stats()["recordings"] == 1
    report = framejit.explain(model)
    assert "not compiled it on its own" in report and step.__qualname__ in report


def test_each_model_has_traces_of_its_own():
    for width in range(1, 41):
        model, before = nn.Sequential(nn.Linear(width, 1)), framejit.stats()
        repeat(model, torch.ones(width), calls=12)
        assert stats_since(before)["replays"] > 0
        assert "for Sequential: 1 trace" in framejit.explain(model)


def test_each_decorated_function_has_traces_of_its_own():
    def logged(fn):
        @functools.wraps(fn)
        def wrapper(*args):
            return fn(*args)

        return wrapper

    first, second = logged(activate), logged(lambda x: x.sin())
    repeat(first, torch.ones(2))
    repeat(second, torch.ones(2))
    assert framejit.explain(first).startswith("activate: 1 trace")
    assert len(compiled_names()) == 2


def test_a_closure_that_is_made_for_each_call_is_compiled():
    for _ in range(CALLS):
        scale = torch.randn(3)
        assert_same((lambda x: x * scale + 1)(scale), scale * scale + 1)
    assert framejit.stats()["recordings"] == 1
    assert framejit.stats()["replays"] > 0


@pytest.mark.parametrize("epochs", [1, 12])
def test_the_callees_of_a_training_loop_are_the_roots(epochs):
    def epoch(batches, model, optimizer):
        for x in batches:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

    def main():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(epochs):
            epoch(torch.randn(16, 2, 4), model, optimizer)
        return model, optimizer

    model, optimizer = main()
    assert_same(model.state_dict(), eagerly(main)[0].state_dict())
    assert compiled_names() == ["Adam.step for Adam", "Module._wrapped_call_impl for Sequential"]
    assert "1 trace" in framejit.explain(model)
    assert framejit.explain(optimizer.step).startswith("Adam.step for Adam")


def test_an_optimizer_with_a_scheduler_is_one_trace_and_is_explained():
    parameters = [nn.Parameter(torch.ones(2)) for _ in range(24)]
    optimizer, idle = torch.optim.AdamW(parameters), torch.optim.AdamW(parameters)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, CALLS)
    for _ in range(CALLS):
        torch.stack(parameters).sum().backward()
        optimizer.step()
        scheduler.step()
    assert framejit.explain(optimizer).startswith("Adam.step: 1 trace")
    assert "not compiled it on its own" in framejit.explain(idle)


def test_every_kind_of_parameter_is_passed_on():
    def mix(a, /, b, c=2, *rest, d, e=5, **more):
        return a * b + c + sum(rest) + d * e, rest, more

    x = torch.randn(3)
    calls = [
        ((x, 3), {"d": x}),
        ((x,), {"d": 1, "b": x, "z": 0, "a": x}),
        ((x, x, 1, x, 2), {"e": x, "d": 3}),
    ]
    for args, kwargs in calls:
        before = framejit.stats()
        assert_same(repeat(functools.partial(mix, *args, **kwargs)), eagerly(mix, *args, **kwargs))
        assert stats_since(before)["replays"] > 0


def test_plain_python_and_data_loading_are_left_alone():
    class Squares:
        def __len__(self):
            return 64

        def __getitem__(self, index):
            return torch.full((2,), index) ** 2

    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def total():
        return sum(batch.sum().item() for batch in DataLoader(Squares(), batch_size=32))

    assert fibonacci(15) == 610
    assert repeat(total) == 2 * sum(n * n for n in range(64))
    assert framejit.stats()["calls"] == 0


def test_a_function_that_was_idle_is_compiled_once_it_works():
    def double(value):
        return value * 2

    repeat(double, 1)
    repeat(double, torch.ones(2))
    assert compiled_names() == [double.__qualname__]


def test_tensor_work_is_found_after_much_plain_python():
    x = torch.ones(2)
    repeat(lambda: None, calls=200_000)
    repeat(activate, x)
    assert compiled_names() == ["activate"]


def test_a_root_without_operators_is_given_up_at_once():
    def describe(x):
        return f"{x.shape} {x.dtype}"

    repeat(describe, torch.ones(2))
    assert framejit.stats()["calls"] == 1
    assert "given up, as it has no tensor operators" in framejit.explain(describe)


def test_a_root_that_never_fits_is_given_up_quietly_for_its_callees():
    def by_kind(x, kind):
        return x if isinstance(x, kind) else activate(x)

    with warnings.catch_warnings(action="error"):
        for _ in range(100):
            assert_same(by_kind(torch.ones(2), type("Kind", (), {})), torch.full((2,), 3.0))
    assert "given up, as its traces do not fit" in framejit.explain(by_kind)
    assert compiled_names() == ["activate"]
    assert framejit.stats()["recordings"] <= 5


def test_a_root_that_is_mostly_other_work_is_given_up():
    def sample(x):
        return x * sum(random.random() for _ in range(100))

    repeat(sample, torch.ones(2), calls=200)
    assert "too few tensor operators" in framejit.explain(sample)
    assert framejit.stats()["calls"] < 100


def test_frames_after_a_hand_over_and_in_residual_calls_are_compiled():
    def by_name(x):
        return eval("activate(y)", globals(), {"y": x.cos().sin().exp()})

    cached = functools.lru_cache(maxsize=0)(lambda x: x.sin() + 1)

    def through_c(x):
        return cached(x.cos() * 2)

    x = torch.randn(4)
    for outer, inner in ((by_name, activate), (through_c, cached.__wrapped__)):
        assert_same(repeat(outer, x), eagerly(outer, x))
        assert {outer.__qualname__, inner.__qualname__} <= set(compiled_names())


def test_disabled_and_already_compiled_code_is_left_alone():
    def loop():
        return repeat(activate, torch.ones(2))

    framejit.disable(loop)()
    torch.compiler.disable(loop)()
    assert framejit.stats()["calls"] == 0

    fast = framejit.compile(activate, backend="eager")
    repeat(lambda: fast(torch.ones(2)) + 1)
    stats = framejit.stats()
    assert (stats["calls"], stats["kernels"]) == (CALLS, 0)


def test_generators_and_coroutines_have_their_callees_compiled():
    def stream(x):
        while True:
            try:
                yield activate(x)
            except KeyError:
                x = -x

    async def serve(x):
        await asyncio.sleep(0)
        return activate(x)

    async def clients():
        return await asyncio.gather(*(serve(torch.ones(2)) for _ in range(CALLS)))

    values = stream(torch.ones(2))
    assert repeat(next, values).tolist() == [3, 3]
    assert values.throw(KeyError()).tolist() == [0, 0]
    assert compiled_names() == ["activate"]
    before = framejit.stats()
    assert_same(asyncio.run(clients()), [torch.full((2,), 3.0)] * CALLS)
    assert stats_since(before)["replays"] > CALLS / 2


def test_threads_share_a_root():
    model, x, results = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), torch.randn(4), []

    def serve():
        results.extend([model(x) for _ in range(100)])

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(results, [eagerly(model, x)] * 300)
    assert "for Sequential" in framejit.explain(model).splitlines()[0]
    assert framejit.stats()["replays"] > 200


def test_deep_recursion_needs_no_more_c_stack_than_without_the_hook():
    def count(n):
        return 0 if n == 0 else 1 + count(n - 1)

    def add(x, n):
        return x if n == 0 else add(x + 1, n - 1)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(100_000)
    try:
        assert count(50_000) == 50_000
        assert add(torch.zeros(()), 20_000) == 20_000
    finally:
        sys.setrecursionlimit(limit)
    with pytest.raises(RecursionError):
        count(-1)
    repeat(activate, torch.ones(2))
    assert "activate" in compiled_names()


def test_tracebacks_and_callers_are_eagers():
    def pick(x, index):
        frame = sys._getframe()
        return x[index] * 2, frame.f_back.f_code.co_name, frame.f_back.f_back.f_code.co_name

    def outer(x, index):
        return pick(x + 1, index)

    def failure():
        try:
            outer(torch.ones(3), torch.tensor([7]))
        except IndexError as error:
            return traceback.format_exception(error)

    want = eagerly(failure)
    assert repeat(outer, torch.ones(3), torch.tensor([1]))[1:] == ("outer", "repeat")
    before = framejit.stats()
    assert failure() == want
    assert stats_since(before)["replays"] > 0


@pytest.mark.parametrize("set_tool", [sys.settrace, sys.setprofile])
def test_debuggers_see_every_call(set_tool):
    x, seen = torch.ones(2), []
    repeat(activate, x)
    set_tool(lambda frame, event, _: seen.append((frame.f_code.co_name, event)))
    repeat(activate, x)
    set_tool(None)
    assert seen.count(("activate", "call")) == CALLS
    before = framejit.stats()
    activate(x)
    assert stats_since(before)["replays"] == 1


def test_stand_ins_still_run_after_a_debugger():
    sys.settrace(lambda *_: None)
    sys.settrace(None)
    assert repeat(lambda x: x * sum([0.25, 0.25]), torch.ones(())) == 0.5
    assert framejit.stats()["replays"] > 0


def test_profilers_see_every_call():
    repeat(activate, torch.ones(2))
    assert compiled_names() == ["activate"]
    with cProfile.Profile() as profile:
        repeat(activate, torch.ones(2))
    counts = pstats.Stats(profile).get_stats_profile().func_profiles
    assert counts["activate"].ncalls == str(CALLS)


def test_nothing_is_kept_alive():
    def run():
        class Local(nn.Linear):
            pass

        model, bias, x = Local(2, 2), torch.ones(2), torch.ones(2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def shift(x):
            return x + bias

        for _ in range(CALLS):
            shift(model(x)).sum().backward()
            optimizer.step()
        assert {shift.__qualname__, "Module._wrapped_call_impl for Local"} <= set(compiled_names())
        return [weakref.ref(it) for it in (Local, model, model.weight, optimizer, bias, shift, x)]

    references = run()
    gc.collect()
    gc.collect()  # The class is free once the model's traces are.
    assert [reference() for reference in references] == [None] * 7


def test_reset_starts_afresh_even_from_inside_a_root():
    repeat(activate, torch.ones(2))
    framejit.reset()
    activate(torch.ones(2))
    assert (compiled_names(), framejit.stats()["calls"]) == ([], 0)

    def resetting(x, now):
        y = x + 1
        (framejit.reset if now else gc.isenabled)()
        return y * 2

    repeat(resetting, torch.ones(2), False)
    assert resetting(torch.ones(2), True).tolist() == [4, 4]


def test_uninstall_stops_it_and_both_can_be_repeated():
    framejit.install()
    repeat(activate, torch.ones(2))
    framejit.uninstall()
    before = framejit.stats()
    repeat(activate, torch.ones(2))
    framejit.uninstall()
    assert stats_since(before)["calls"] == 0
    framejit.install()
    activate(torch.ones(2))
    assert stats_since(before)["replays"] == 1


def test_the_environment_can_disable_it(monkeypatch):
    framejit.uninstall()
    monkeypatch.setenv("FRAMEJIT_DISABLE", "1")
    framejit.install()
    repeat(activate, torch.ones(2))
    assert framejit.stats()["calls"] == 0


def test_calls_under_a_mode_are_not_held_against_a_function():
    x = torch.ones(2)
    with torch.overrides.BaseTorchFunctionMode():
        repeat(activate, x)
    repeat(activate, x)
    assert "activate" in compiled_names()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_replays_and_compiles():
    x = torch.ones(2)
    repeat(activate, x)
    if (child := os.fork()) == 0:
        before, is_right = framejit.stats(), False
        try:
            is_right = activate(x).tolist() == [3, 3] and stats_since(before)["replays"] == 1
            is_right &= repeat(lambda: x * 5 - 1).tolist() == [4, 4]
            is_right &= stats_since(before)["recordings"] == 1
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_the_test_mode_compiles_plain_python_too():
    _C.set_test_mode(strict=True, hook_after=1)
    assert repeat(lambda n: n + 1, 1) == 2
    assert framejit.stats()["replays"] == CALLS - 2
