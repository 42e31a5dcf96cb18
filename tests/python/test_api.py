"""`compile`, `disable`, `stats` and `reset` on functions."""

import copy
import functools
import inspect
import pickle
import subprocess
import sys

import pytest
import torch

import framejit
from differential import assert_captured, assert_same
from framejit import _C


def affine(x, scale=2.0, *, shift=1.0):
    """Scale, then shift."""
    return (x * scale + shift).relu()


@framejit.compile
def decorated(x):
    return x.sin() + 1


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor

    def scale(self, x):
        return x * self.factor

    @framejit.compile
    def compiled_method(self, x):
        return x * self.factor

    @classmethod
    @framejit.compile
    def compiled_classmethod(cls, x):
        return cls(3.0).scale(x)


def assert_replays(fast, reference):
    for _ in range(3):
        x = torch.randn(5)
        assert_same(fast(x), reference(x))
    assert_captured()


@pytest.mark.parametrize(
    "target",
    [affine, Scaler(2.0), Scaler(2.0).scale, functools.partial(affine, shift=3.0), torch.sin],
    ids=["function", "object", "method", "partial", "builtin"],
)
def test_any_callable_compiles(target):
    assert_replays(framejit.compile(target), target)


def test_decorator_without_arguments():
    assert_replays(decorated, decorated.__wrapped__)


def test_decorator_with_arguments():
    fast = framejit.compile(fullgraph=True, dynamic=False, mode="reduce-overhead")(affine)
    options = {"fuse": True, "fullgraph": True, "dynamic": False, "reduce_overhead": True}
    assert options.items() <= fast._framejit_options.items()
    assert_replays(fast, affine)


def test_decorated_methods_bind():
    for scaler in (Scaler(2.0), Scaler(-1.0)):
        assert_replays(scaler.compiled_method, scaler)
    assert_replays(Scaler.compiled_classmethod, Scaler(3.0))


def test_arguments_bind_as_in_eager():
    fast, x = framejit.compile(affine), torch.randn(5)
    calls = [((x,), {}), ((x, 3.0), {}), ((), {"shift": 0.5, "x": x}), ((x,), {"scale": 0.5})]
    for args, kwargs in calls * 3:
        assert_same(fast(*args, **kwargs), affine(*args, **kwargs))


@pytest.mark.parametrize(
    ("args", "kwargs"), [((), {}), ((1, 2, 3), {}), ((1,), {"x": 1}), ((1,), {"other": 1})]
)
def test_wrong_call_raises_eagers_error(args, kwargs):
    with pytest.raises(TypeError) as want:
        affine(*args, **kwargs)
    with pytest.raises(TypeError) as got:
        framejit.compile(affine)(*args, **kwargs)
    assert str(got.value) == str(want.value)


@pytest.mark.parametrize("wrap", [framejit.compile, framejit.disable])
def test_wrapper_looks_like_the_function(wrap):
    wrapper = wrap(affine)
    assert (wrapper.__name__, wrapper.__doc__) == ("affine", "Scale, then shift.")
    assert inspect.signature(wrapper) == inspect.signature(affine)


def test_call_costs_no_python_frame():
    assert type(framejit.compile(affine)) is _C.Compiled


def test_compiling_twice_replaces_the_options():
    fast = framejit.compile(framejit.compile(affine), fullgraph=True)
    assert fast._framejit_target is affine
    assert fast._framejit_options["fullgraph"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda fn: pickle.loads(pickle.dumps(fn))])
def test_wrappers_can_be_copied(clone):
    assert clone(decorated) is decorated
    assert type(clone(framejit.disable(affine))) is _C.Disabled
    original = Scaler(2.0)
    copied = clone(framejit.compile(original, backend="eager"))
    original.factor = 5.0
    assert not copied._framejit_options["fuse"]
    assert_replays(copied, Scaler(2.0))


@pytest.mark.parametrize(("backend", "has_kernels"), [(None, True), ("eager", False)])
def test_only_the_default_backend_generates_kernels(backend, has_kernels):
    assert_replays(framejit.compile(affine, backend=backend), affine)
    assert (framejit.stats()["kernels"] > 0) == has_kernels


def test_every_mode_of_torch_compile_is_accepted():
    from torch._inductor import list_mode_options

    for mode in list_mode_options():
        assert_replays(framejit.compile(affine, mode=mode), affine)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"mode": "fastest"}, ValueError, "'fastest'.*'default'.*'max-autotune'"),
        ({"dynamic": "yes"}, ValueError, "dynamic.*None, False, True"),
        ({"fullgraph": 1}, ValueError, "fullgraph.*False, True"),
        ({"disable": None}, ValueError, "disable.*False, True"),
        ({"options": {"unroll": 2}}, ValueError, "unroll.*valid values: 'splitting_ops'"),
        ({"options": ["splitting_ops"]}, TypeError, "must be a dict, not list"),
        ({"options": {"splitting_ops": "aten::add"}}, TypeError, "must be a list"),
        ({"options": {"splitting_ops": ["add"]}}, ValueError, "'add'.*'aten::add'"),
        ({"options": {"splitting_ops": [torch.add]}}, TypeError, "torch.ops.aten.add"),
        ({"backend": "indictor"}, ValueError, "'indictor'.*'inductor'"),
        ({"backend": 3}, TypeError, "a name or a callable, not int"),
        ({"model": 3}, TypeError, "needs a callable, not int"),
    ],
)
def test_wrong_argument_is_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        framejit.compile(**arguments)


def test_splitting_ops_are_names_or_operators():
    aten = torch.ops.aten
    operators = ["aten::sin", "aten::add.Tensor", aten.mul, aten.div.Tensor, aten.cos.default]
    fast = framejit.compile(affine, options={"splitting_ops": operators})
    names = ("aten::sin", "aten::add.Tensor", "aten::mul", "aten::div.Tensor", "aten::cos.default")
    assert copy.deepcopy(fast)._framejit_options["splitting_ops"] == names


def test_compiling_can_be_turned_off(monkeypatch):
    assert framejit.compile(affine, disable=True) is affine
    assert framejit.compile(disable=True)(affine) is affine
    monkeypatch.setenv("FRAMEJIT_DISABLE", "1")
    assert framejit.compile(affine) is affine


def test_disabled_function_is_a_residual_call():
    opaque = framejit.disable(affine)

    def outer(x):
        return opaque(x.cos(), shift=0.5) * 2

    assert_replays(framejit.compile(outer, fullgraph=True), outer)
    stats = framejit.stats()
    assert stats["residual_calls"] >= stats["replays"] == 2
    assert stats["missed_ops"] == 3


def test_fullgraph_names_the_line_where_the_recorder_gave_up():
    def descend(x, depth):
        return descend(x, depth - 1) if depth else x + 1

    # Deeper than the recorder inlines.
    with pytest.raises(framejit.TraceError, match=r"test_api\.py:\d+"):
        framejit.compile(descend, fullgraph=True)(torch.zeros(2), 800)
    assert issubclass(framejit.TraceError, RuntimeError)
    assert_same(framejit.compile(descend)(torch.zeros(2), 800), torch.ones(2))
    assert framejit.stats()["fallbacks"] > 0


def test_fullgraph_allows_residual_calls_and_branches_on_data(capsys):
    @framejit.compile(fullgraph=True)
    def report_sign(x):
        print("positive" if x.sum() > 0 else "negative")

    for sign in (1, 1, -1, -1, -1, 1):
        report_sign(torch.full((2,), sign))
    assert capsys.readouterr().out.split() == ["positive"] * 2 + ["negative"] * 3 + ["positive"]


def test_is_compiling_stays_false():
    fast = framejit.compile(lambda x: (x + 1, torch.compiler.is_compiling()))
    assert [fast(torch.zeros(2))[1] for _ in range(3)] == [False] * 3


def test_stats_count_one_recording_and_then_replays():
    assert_replays(framejit.compile(affine), affine)
    assert framejit.stats() == {
        "calls": 3,
        "replays": 2,
        "recordings": 1,
        "side_exits": 0,
        "fallbacks": 0,
        "residual_calls": 0,
        "recorded_ops": 3,
        "missed_ops": 0,
        "graphs": 1,
        "kernels": 1,
    }


def test_reset_drops_traces_and_counters():
    fast = framejit.compile(affine)
    assert_replays(fast, affine)
    framejit.reset()
    assert set(framejit.stats().values()) == {0}
    assert_replays(fast, affine)
    assert framejit.stats()["recordings"] == 1


def test_a_fresh_process_never_imports_dynamo_and_exits_cleanly():
    script = (
        "import sys, framejit, torch\n"
        "fast = framejit.compile(torch.nn.Linear(2, 2))\n"
        "for _ in range(3): fast(torch.ones(2))\n"
        "assert framejit.stats()['replays'] == 2\n"
        "assert 'torch._dynamo' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "make_disabled",
    [
        lambda: torch.compiler.disable(lambda x: x.sin() + 1),
        lambda: torch.compiler.disable(lambda x: x.sin() + 1, recursive=False),
        lambda: torch.compiler.disable(torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU())),
    ],
)
def test_torch_compiler_disable_keeps_the_tracer_out(make_disabled):
    disabled = make_disabled()
    fast = framejit.compile(lambda x: disabled(x * 2) * 3, fullgraph=True)
    for _ in range(3):
        x = torch.randn(4)
        torch.testing.assert_close(fast(x), disabled(x * 2) * 3)
    stats = framejit.stats()
    assert (stats["recorded_ops"], stats["missed_ops"], stats["replays"]) == (2, 2, 2)
    assert "torch.compiler.disable" in framejit.explain(fast)
