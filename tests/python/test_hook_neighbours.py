"""The hook beside other frame evaluators: an earlier one, a later one, and Dynamo's."""

import ctypes

import pytest
import torch

import framejit
from differential import assert_same, stats_since
from hook_checks import CALLS, compiled_names, hooked, repeat

_interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))()
_get_evaluator = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(
    ("_PyInterpreterState_GetEvalFrameFunc", ctypes.pythonapi)
)


def evaluator():
    return _get_evaluator(_interpreter)


@pytest.fixture
def internals():
    """CPython's own test hook notes the name of each function that it is given."""
    module = pytest.importorskip("_testinternalcapi")
    yield module
    module.set_eval_frame_default()


def activate(x):
    return (x * 2 + 1).relu()


def plain():
    return 1


def test_uninstall_restores_the_default():
    default = evaluator()
    framejit.install()
    assert _get_evaluator(_interpreter) != default
    framejit.uninstall()
    assert evaluator() == default


def test_an_earlier_hook_gets_the_other_frames_and_is_restored(internals):
    internals.set_eval_frame_record(seen := [])
    theirs = evaluator()
    with hooked():
        repeat(plain)
        repeat(activate, torch.ones(2))
    assert evaluator() == theirs
    assert seen.count("plain") == CALLS
    assert 0 < seen.count("activate") == CALLS - framejit.stats()["calls"] < CALLS


def test_a_later_hook_is_not_displaced(internals):
    x = torch.ones(2)
    with hooked():
        internals.set_eval_frame_record(seen := [])
        repeat(activate, x)
        assert seen.count("activate") == CALLS
        internals.set_eval_frame_default()
        repeat(activate, x)
        assert compiled_names() == ["activate"]
        internals.set_eval_frame_record([])
        theirs = evaluator()
    assert evaluator() == theirs


class Backend:
    """Counts Dynamo's graphs and their runs. It does tensor work both to compile and to run."""

    def __init__(self):
        self.graphs = self.runs = 0

    def __call__(self, graph, inputs):
        self.graphs += 1
        repeat(graph, *inputs)

        def run(*args):
            self.runs += 1
            return repeat(graph, *args)

        return run


@pytest.fixture
def backend():
    torch.compiler.reset()
    return Backend()


@pytest.mark.parametrize("is_dynamo_first", [False, True])
def test_dynamo_keeps_its_functions_and_we_get_the_others(backend, is_dynamo_first):
    def theirs(x):
        return activate(x).sin()

    def both(x):
        return activate(fast(x))

    x, fast, default = torch.randn(4), torch.compile(theirs, backend=backend), evaluator()
    want = activate(theirs(x))
    if is_dynamo_first:
        fast(x)
    with hooked():
        assert_same(repeat(both, x), want)
    assert (backend.graphs, backend.runs) == (1, CALLS + is_dynamo_first)
    assert compiled_names() == ["activate"]
    assert evaluator() == default


def test_the_callers_of_dynamos_modules_are_not_compiled(backend):
    x, fast = torch.randn(4), torch.compile(torch.nn.Linear(4, 4), backend=backend)
    with hooked():
        repeat(lambda: fast(x) + 1)
    assert (backend.graphs, backend.runs, framejit.stats()["calls"]) == (1, CALLS, 0)


def test_a_root_that_comes_to_call_dynamo_leaves_it_its_function(backend):
    x, fast = torch.randn(4), torch.compile(activate, backend=backend)

    def either(x, wants_dynamo):
        return (fast(x) if wants_dynamo else x) + 1

    with hooked():
        repeat(either, x, False)
        assert_same(repeat(either, x, True), activate(x) + 1)
    assert compiled_names() == [either.__qualname__]
    assert backend.runs == CALLS


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_the_hook_can_come_and_go_under_dynamo(backend):
    def switching(x, switch):
        switch()
        return x * 2 + 1

    x, fast, default = torch.ones(2), torch.compile(switching, backend=backend), evaluator()
    try:
        assert fast(x, framejit.install).tolist() == [3, 3]
        repeat(activate, x)
        assert compiled_names() == ["activate"]
        assert fast(x, framejit.uninstall).tolist() == [3, 3]
        before = framejit.stats()
        repeat(activate, x)
        assert (stats_since(before)["calls"], evaluator()) == (0, default)
    finally:
        framejit.uninstall()


def test_autograd_compilers_are_left_alone():
    torch.compiler.reset()
    weight = torch.randn(4, requires_grad=True)
    fast = torch.compile(lambda x: (x * weight).sin().sum(), backend="aot_eager")
    with hooked():
        repeat(lambda: fast(torch.ones(4)).backward())
    assert_same(weight.grad, CALLS * weight.detach().cos())
    assert framejit.stats()["calls"] == 0
