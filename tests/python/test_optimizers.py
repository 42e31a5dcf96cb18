"""An optimizer's step is one graph and a few launches, however many parameters there are."""

import copy
import functools
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import framejit
from differential import assert_same, stats_since
from framejit import _C
from framejit._foreach import FOREACH_FORMS

SHAPES = [(16, 16), (16,), (7, 3), (5,)] * 3
OPTIMIZERS = {
    "sgd": functools.partial(optim.SGD, lr=0.1),
    "momentum": functools.partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "adam": functools.partial(optim.Adam, lr=0.1, weight_decay=0.1),
    "adamw": functools.partial(optim.AdamW, lr=0.1, maximize=True),
}
OTHER_OPTIMIZERS = {
    "amsgrad": functools.partial(optim.Adam, amsgrad=True),
    "fused": functools.partial(optim.AdamW, fused=True),
    **{name: getattr(optim, name) for name in ("Adadelta", "Adagrad", "NAdam", "RAdam", "RMSprop")},
}
SCHEDULERS = {
    "step": lambda optimizer: optim.lr_scheduler.StepLR(optimizer, 10, 0.5),
    "cosine": lambda optimizer: optim.lr_scheduler.CosineAnnealingLR(optimizer, 40),
}


def run(make_optimizer, jit, make_scheduler=SCHEDULERS["step"], shapes=SHAPES, steps=30):
    """Gives the final state, the compiled step, and the counters' change after the warm-up."""
    torch.manual_seed(0)
    parameters = [nn.Parameter(torch.randn(shape)) for shape in shapes]
    optimizer = make_optimizer(parameters)
    scheduler = make_scheduler(optimizer)
    step = jit(optimizer.step)
    for count in range(steps):
        if count == 4:
            warm = framejit.stats()
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        step()
        scheduler.step()
    state = [(p, p._version, optimizer.state[p]) for p in parameters]
    return state, step, stats_since(warm)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("foreach", [False, True], ids=["loop", "foreach"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_step_is_fused_and_a_scheduler_records_nothing(name, foreach, scheduler):
    make = functools.partial(OPTIMIZERS[name], foreach=foreach)
    want, _, _ = run(make, lambda step: step, SCHEDULERS[scheduler])
    got, step, change = run(make, framejit.compile, SCHEDULERS[scheduler])
    assert_same(got, want)
    assert change["recordings"] == change["side_exits"] == 0
    (graph,) = _C.describe(step)["traces"][-1]["graphs"]
    assert not re.search("^call", graph, re.MULTILINE)
    assert len(graph.splitlines()) == (1 if name in ("sgd", "momentum") else 2), graph


@pytest.mark.parametrize("name", OTHER_OPTIMIZERS)
def test_other_optimizers_match_eager(name):
    shapes = [(7, 3), (), (0,)]
    want, _, _ = run(OTHER_OPTIMIZERS[name], lambda step: step, shapes=shapes)
    got, _, change = run(OTHER_OPTIMIZERS[name], framejit.compile, shapes=shapes)
    assert_same(got, want, rtol=1e-4, atol=1e-5)
    assert change["replays"] >= change["calls"] - change["recordings"] > 20


@pytest.mark.parametrize("foreach", [False, True], ids=["loop", "foreach"])
def test_hundreds_of_parameters_of_any_size_take_a_few_launches(foreach):
    shapes = [(size,) for size in range(2, 290)] + [(), (1,), (300, 300), (3, 5, 7)] * 3
    make = functools.partial(optim.Adam, foreach=foreach)
    want, _, _ = run(make, lambda step: step, shapes=shapes, steps=6)
    got, step, _ = run(make, framejit.compile, shapes=shapes, steps=6)
    assert_same(got, want)
    (graph,) = _C.describe(step)["traces"][-1]["graphs"]
    assert len(graph.splitlines()) <= 5, graph


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_tests_of_settings_do_not_cut_the_loop_over_parameters(name):
    def one_cycle(optimizer):  # It varies the momentum too.
        return optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=40)

    make = functools.partial(OPTIMIZERS[name], foreach=False)
    want, _, _ = run(make, lambda step: step, one_cycle, SHAPES * 2, steps=10)
    got, _, change = run(make, framejit.compile, one_cycle, SHAPES * 2, steps=10)
    assert_same(got, want)
    assert change["replays"] == change["calls"] == 6


def test_a_whole_training_step_is_compiled():
    def train(model, optimizer, x, target):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), target)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss.item()

    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)).double()
    models = first, copy.deepcopy(first)
    optimizers = [optim.AdamW(model.parameters(), lr=0.05) for model in models]
    fast = framejit.compile(train, fullgraph=True)
    for count in range(30):
        if count == 8:
            warm = framejit.stats()
        batch = torch.randn(4 + count, 6).double(), torch.randint(3, (4 + count,))
        got, want = (f(m, o, *batch) for f, m, o in zip((fast, train), models, optimizers))
        assert_same(got, want)
    assert_same(models[0].state_dict(), models[1].state_dict())
    change = stats_since(warm)
    assert (change["recordings"], change["side_exits"], change["replays"]) == (0, 0, 22)


def arguments_for(signature):
    def make(letter):
        tensors = [torch.rand(shape) + 0.5 for shape in ((3, 2), (5,))]
        return {"L": tensors, "N": [0.7, 2], "t": torch.tensor(1.5), "n": 0.8}[letter]

    positional, _, named = signature.partition(" ")
    return [*map(make, positional)], {named[:-2]: make(named[-1])} if named else {}


@pytest.mark.parametrize("function", FOREACH_FORMS, ids=lambda function: function.__name__)
def test_each_foreach_form_matches_eager(function):
    for signature in FOREACH_FORMS[function]:
        fast = framejit.compile(lambda args, named: function(*args, **named))
        for _ in range(2):
            args, named = arguments_for(signature)
            copies = copy.deepcopy(args)
            assert_same((fast(args, named), args), (function(*copies, **named), copies), signature)
        assert "_foreach" not in "".join(_C.describe(fast)["traces"][0]["graphs"])
    assert framejit.stats()["replays"] == len(FOREACH_FORMS[function])


def test_foreach_errors_are_eagers():
    fast = framejit.compile(lambda a, b: torch._foreach_add_(a, b))
    with pytest.raises(RuntimeError, match="same number of tensors"):
        fast([torch.ones(2)], [torch.ones(2)] * 2)


def count_and_scale(counter, other):
    counter += 1
    other += 10
    first = counter.item()
    counter.add_(2)
    return first, int(counter), other * first


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_reading_a_counter_does_not_cut_the_graph(dtype):
    fast = framejit.compile(count_and_scale)
    for start in (0, 5, 2**24, 2**24 + 2):
        got, want = ([torch.tensor(start, dtype=dtype), torch.ones((), dtype=dtype)] for _ in "ab")
        assert_same((fast(*got), got), (count_and_scale(*want), want), rtol=0, atol=0)
    assert framejit.stats()["graphs"] == 1


@pytest.mark.parametrize("alias", ["same", "view", "numpy"])
def test_a_counter_that_is_written_under_another_name(alias):
    fast = framejit.compile(count_and_scale)
    fast(torch.zeros(()), torch.zeros(()))
    for _ in range(3):
        counter = torch.zeros(())
        others = {
            "same": counter,
            "view": counter.view(()),
            "numpy": torch.from_numpy(counter.numpy()),
        }
        assert fast(counter, others[alias])[:2] == (11.0, 13)
    assert framejit.stats()["replays"] == 2


def update_in_a_handler(a, b, c, scale):
    try:
        a.add_(1)
        b.add_(c, alpha=scale)
        a.add_(1)
    except RuntimeError as error:
        return str(error)


@pytest.mark.parametrize("fault", ["overlap", "overflow"])
def test_an_error_that_guards_rule_out_is_still_raised_in_its_place(fault):
    fast = framejit.compile(update_in_a_handler)
    for scale in (1.5, 2.5, 3.5):
        fast(torch.zeros(4), torch.zeros(4), torch.zeros(4), scale)
    assert len(_C.describe(fast)["traces"][-1]["graphs"]) == 1

    def outcome(fn):
        a, both = torch.zeros(4), torch.ones(5)
        c, scale = (both[1:], 2.0) if fault == "overlap" else (torch.ones(4), 1e60)
        return fn(a, both[:4], c, scale), a, both

    assert isinstance(outcome(update_in_a_handler)[0], str)
    for _ in range(3):
        assert_same(outcome(fast), outcome(update_in_a_handler))
