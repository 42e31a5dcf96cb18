"""Branches on data and loops of any length stay compiled, in a bounded number of traces."""

import _thread
import itertools
import os
import random
import signal
import threading
import time

import pytest
import torch
from torch import nn

import framejit
from catalog import CASES, SCENARIOS
from differential import Twins, assert_case_matches_eager, assert_same, stats_since
from framejit import _C

BRANCHES = 20


def function_of(lines, prologue="pass"):
    scope = {}
    body = "\n    ".join([prologue, *lines, "return y"])
    exec(f"def branches(x, y):\n    {body}", scope)
    return scope["branches"]


def branch_lines(test):
    return [
        line
        for i in range(BRANCHES)
        # Each arm binds a variable of its own, so that the frames differ between paths.
        for line in (f"if {test.format(i)}: up{i} = y = y * 1.1 + {i}", f"else: y = y.sin() - {i}")
    ]


def branches_in_a_loop(x, y):
    for i in range(BRANCHES):
        y = y * 1.1 + i if x[i] > 0 else y.sin() - i
    return y


BRANCHING = {
    "tensors": function_of(branch_lines("x[{}] > 0")),
    "items": function_of(branch_lines("x[{}].item() > 0")),
    "listed": function_of(branch_lines("values[{}] > 0"), "values = x.tolist()"),
    "loop": branches_in_a_loop,
}


def assert_settles(fast, fn, make_arguments, calls, most_traces):
    """After `calls` calls, more of them record nothing and stay out of CPython."""
    torch.manual_seed(0)
    random.seed(0)
    for count in (calls, 30):
        before = framejit.stats()
        for _ in range(count):
            arguments = make_arguments()
            assert_same(fast(*arguments), fn(*arguments), rtol=1e-4, atol=1e-4)
    change = stats_since(before)
    assert change["recordings"] == 0
    # Each call enters a trace, and so does each exit.
    assert change["replays"] >= 30 + change["side_exits"]
    assert framejit.stats()["fallbacks"] == 0
    assert framejit.stats()["recordings"] <= most_traces


@pytest.mark.parametrize("name", BRANCHING)
def test_independent_branches_need_traces_in_proportion(name):
    fast = framejit.compile(BRANCHING[name])
    arguments = lambda: (torch.randn(BRANCHES), torch.randn(4).double())  # noqa: E731
    assert_settles(fast, BRANCHING[name], arguments, 200, 60)


def test_branches_on_python_flags_do_not_multiply():
    fn = function_of(branch_lines("x[{}]"))
    arguments = lambda: ([random.random() < 0.5 for _ in range(BRANCHES)], torch.randn(4).double())  # noqa: E731
    assert_settles(framejit.compile(fn), fn, arguments, 200, 60)


class Experts(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.style = style
        self.gate = nn.Linear(8, 8)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 8)) for _ in range(8)
        )

    def forward(self, x):
        weight, choice = self.gate(x).softmax(-1).max(-1)
        return getattr(self, self.style)(x, weight[:, None], choice)

    def masked(self, x, weight, choice):
        out = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            mask = choice == number
            if mask.any():
                out[mask] = expert(x[mask]) * weight[mask]
        return out

    def indexed(self, x, weight, choice):
        out = torch.zeros_like(x)
        for number in range(len(self.experts)):
            (rows,) = torch.where(choice == number)
            if rows.numel() == 0:
                continue
            out.index_add_(0, rows, self.experts[number](x[rows]) * weight[rows])
        return out

    def grouped(self, x, weight, choice):
        order = choice.argsort(stable=True)
        groups = x[order].split(choice.bincount(minlength=8).tolist())
        outputs = [expert(group) for expert, group in zip(self.experts, groups) if len(group)]
        return torch.cat(outputs)[order.argsort()] * weight


@pytest.mark.parametrize("style", ["masked", "indexed", "grouped"])
@torch.no_grad()
def test_a_mixture_of_experts_settles(style):
    torch.manual_seed(1)
    model = nn.Sequential(Experts(style), Experts(style))
    arguments = lambda: (torch.randn(random.randint(6, 20), 8) * 3,)  # noqa: E731
    assert_settles(framejit.compile(model), model, arguments, 200, 60)


def converge(x, rate):
    steps = 0
    while x.abs().max() > 1e-3:
        x = x * rate
        steps += 1
    return x, steps


def test_a_convergence_loop_gets_a_trace_of_its_body():
    fast = framejit.compile(converge)
    rates = iter([1e-3 ** (1 / steps) for steps in (10_000, 1, 2, 3, 50) * 2] + [0.9] * 30)
    arguments = lambda: (torch.full((4,), 0.999).double(), torch.tensor(next(rates)).double())  # noqa: E731
    assert_settles(fast, converge, arguments, 10, 8)
    assert any(trace["origin"].startswith("loop") for trace in _C.describe(fast)["traces"])


def counted(x, n):
    for i in range(n):
        x = x * 0.5 + i
    return x


def counted_down(x, n):
    while n > 0:
        x, n = x * 0.5 + n, n - 1
    return x


def nested(x, n):
    for i in range(n):
        for j in range(i):
            if j == 3:
                break
            x = x * 0.5 + j
        else:
            x = -x
    return x


def over_a_list(x, n):
    return sum((x * weight for weight in [*range(n)]), x)


def through_a_generator(x, n):
    def halves(x):
        while x.sum() > 1:
            x = x / 2
            yield x

    return [part + 1 for part in halves(x.abs() * 2**n)]


def with_a_handler(x, n):
    for i in range(n):
        try:
            x = x + 6 // (i % 3)
        except ZeroDivisionError:
            x = x * 0.5
    return x


@pytest.mark.parametrize(
    "fn", [counted, counted_down, nested, over_a_list, through_a_generator, with_a_handler]
)
def test_a_loop_whose_count_varies_settles(fn):
    counts = iter([*range(24), *range(24), *random.Random(0).choices(range(40), k=200)])
    assert_settles(framejit.compile(fn), fn, lambda: (torch.randn(4), next(counts)), 100, 24)


def test_a_list_of_varying_length_is_not_unrolled():
    def total(tensors):
        result = tensors[0]
        for tensor in tensors:
            result = result + tensor * 2
        return result, torch.stack(tensors).sum(0), len(tensors)

    arguments = lambda: ([torch.randn(3) for _ in range(random.randint(1, 60))],)  # noqa: E731
    assert_settles(framejit.compile(total), total, arguments, 100, 16)


def test_a_very_long_loop_is_not_unrolled():
    def long_loop(x):
        for _ in range(20_000):
            x = x * 0.999 + 1
        return x

    fast = framejit.compile(long_loop, fullgraph=True)
    assert_same(fast(torch.zeros(4)), long_loop(torch.zeros(4)))
    assert framejit.stats()["recorded_ops"] < 20
    assert framejit.stats()["replays"] > 19_000


def test_a_short_constant_loop_is_one_graph():
    framejit.compile(counted)(torch.zeros(4), 50)
    assert framejit.stats()["recordings"] == framejit.stats()["graphs"] == 1


def test_a_test_of_a_setting_is_decided_anew_only_when_it_changes():
    def decay(x, settings, last):
        for count in range(40):
            if count == last:
                settings["rate"] -= 0.5
            x = x * settings["rate"] if settings["rate"] > 0 else x + 1
        return x

    fast, x = framejit.compile(decay), torch.randn(3)
    for rate in (1.0, 1.1, 0.9):
        assert_same(fast(x, {"rate": rate}, 5), decay(x, {"rate": rate}, 5))
    assert framejit.stats()["recordings"] == framejit.stats()["graphs"] == 1
    for rate in (0.25, -1.0, 0.5, 1.0) * 3:
        assert_same(fast(x, {"rate": rate}, 5), decay(x, {"rate": rate}, 5))


def test_a_loop_over_flattened_lists_is_one_graph():
    def total(groups):
        return sum(x.sin() for x in itertools.chain.from_iterable(groups))

    fast = framejit.compile(total)
    for _ in range(3):
        groups = [[torch.rand(3), torch.rand(3)], [], [torch.rand(3)]]
        assert_same(fast(groups), total(groups))
    stats = framejit.stats()
    assert (stats["recordings"], stats["graphs"], stats["residual_calls"]) == (1, 1, 0)


def test_a_long_loop_without_tensor_work_is_left_to_cpython():
    def triangle(n):
        total = 0
        for i in range(n):
            total += i
        return total

    fast = framejit.compile(triangle)
    for n in (3, 4, 1000, 1000, 100_000):
        assert fast(n) == n * (n - 1) // 2
    assert framejit.stats()["replays"] < 2_000
    assert "does no tensor work" in framejit.explain(fast)


def test_a_loop_without_tensor_work_stays_if_enough_follows():
    def then_work(x, n):
        total = sum(i % 3 for i in range(n))
        return counted(x + total, 50)

    fast = framejit.compile(then_work)
    for n in (200, 300, 400) * 3:
        assert_same(fast(torch.ones(2), n), then_work(torch.ones(2), n))
    assert "does no tensor work" not in framejit.explain(fast)


def shrinks_what_it_reverses(x):
    todo, done = [0, 1, 2], []
    for item in reversed(todo):
        todo.remove(item)
        done.append(item)
        x = x + 1 if x.sum() > 3 else x
    return done, todo


def grows_what_it_iterates(x, table):
    try:
        for key in table:
            table[key + 1] = x = x + 1 if x.sum() > 3 else x
            x = x * 2 if x.sum() > 3 else x
    except RuntimeError as error:
        return str(error), list(table)


def batches(x):
    with torch.no_grad():
        for step in range(100):
            yield x + step


def leaves_a_generator(x):
    for batch in batches(x):
        if batch.sum() > 90:
            break
    return torch.is_grad_enabled()


def leaves_a_wrapped_generator(x):
    for _, batch in enumerate(batches(x)):
        if batch.sum() > 90:
            break
    return torch.is_grad_enabled()


def drops_a_file(x, path):
    def write():
        file = path.open("w")
        while x.sum() < 9:
            file.write(str(x.add_(1).sum().item()))

    write()
    return path.read_text()


@pytest.mark.parametrize(
    "fn",
    [
        shrinks_what_it_reverses,
        grows_what_it_iterates,
        leaves_a_generator,
        leaves_a_wrapped_generator,
        drops_a_file,
    ],
)
def test_what_one_trace_hands_the_next_behaves_as_in_eager(fn, tmp_path):
    fast = framejit.compile(fn)
    others = {grows_what_it_iterates: lambda: [{0: None}], drops_a_file: lambda: [tmp_path / "a"]}
    for value in (2.0, 2.0, 2.0, 0.0, 0.0, 25.0, 0.0, 1.0, 25.0) * 2:
        got, want = (f(torch.full((3,), value), *others.get(fn, list)()) for f in (fast, fn))
        assert got == want
    assert framejit.stats()["side_exits"] > 0


def test_recursion_over_data_stops_recording_and_then_stays_out_of_the_way():
    def encode(tree):
        return torch.ones(2) * tree if isinstance(tree, int) else encode(tree[0]) - encode(tree[1])

    def grow(depth=0):
        is_leaf = depth > 7 or (depth and random.random() < 0.4)
        return random.randrange(9) if is_leaf else (grow(depth + 1), grow(depth + 1))

    random.seed(0)
    fast = framejit.compile(encode)
    with pytest.warns(RuntimeWarning, match="keeps changing"):
        for count in range(1000):
            if count == 700:
                before = framejit.stats()
            tree = grow()
            assert_same(fast(tree), encode(tree))
    assert framejit.stats()["recordings"] < 200
    assert stats_since(before)["replays"] < 100


def test_calls_that_raise_neither_use_up_an_entry_nor_keep_recording():
    def pick(x, index):
        return x[index] * 2 if x.sum() > 0 else x

    fast = framejit.compile(pick)
    for _ in range(3):
        fast(-torch.ones(2), torch.tensor([0]))
    for _ in range(100):
        with pytest.raises(IndexError):
            fast(torch.ones(2), torch.tensor([5]))
    assert framejit.stats()["recordings"] < 16
    for _ in range(100):
        fast(torch.ones(2), torch.tensor([1]))
    assert any(
        "index" in graph for trace in _C.describe(fast)["traces"] for graph in trace["graphs"]
    )


VARYING_COLLECTIONS = {
    "unzip": lambda n: (
        lambda pairs: [*map(torch.stack, zip(*pairs))],
        [[(torch.ones(2),) * 2] * n],
    ),
    "range_index": lambda n: (lambda x: x[range(len(x)), 0] * 2, [torch.randn(n, 2)]),
    "keys": lambda n: (
        lambda table: {key: value * 2 for key, value in table.items()},
        [{f"key{bit}": torch.ones(2) for bit in range(6) if n >> bit & 1}],
    ),
    "listed_index": lambda n: (lambda x, n: x[[n, n + 1]] * 2, [torch.arange(70.0), n]),
    "tensor_index": lambda n: (lambda x, n: x[n, 1:] * 2, [torch.randn(70, 3), torch.tensor(n)]),
}


@pytest.mark.parametrize("name", VARYING_COLLECTIONS)
def test_collections_that_keep_changing_settle(name):
    make = VARYING_COLLECTIONS[name]
    fn = make(1)[0]
    assert_settles(framejit.compile(fn), fn, lambda: make(random.randint(1, 63))[1], 200, 24)


def test_a_variable_that_a_loop_may_not_bind():
    def last_positive(x, n):
        for i in range(n):
            if x[i] > 0:
                found = x[i]
        return found * 2

    fast = framejit.compile(last_positive)
    for signs in ([1, -1], [-1, 1, -1], [-1, -1], [-1, -1, -1, 1], [-1] * 3) * 4:
        x = torch.tensor(signs)
        if 1 in signs:
            assert fast(x, len(signs)) == 2
        else:
            with pytest.raises(UnboundLocalError, match="found"):
                fast(x, len(signs))


def spin(x, flags):
    try:
        while x.sum() >= 0 and not flags:
            x = x + 1
    finally:
        flags.append("left")
    return x


def test_other_threads_run_during_a_loop():
    flags = []
    threading.Timer(0.3, flags.append, ["stop"]).start()
    framejit.compile(spin)(torch.zeros(2), flags)
    assert flags == ["stop", "left"]
    assert framejit.stats()["replays"] > 0


def test_an_interrupt_reaches_a_loops_handlers():
    flags = []
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        framejit.compile(spin)(torch.zeros(2), flags)
    assert flags == ["left"]
    assert framejit.stats()["replays"] > 0


@pytest.mark.parametrize("turns", [100, 10**4], ids=["recording", "replay"])
def test_an_interrupt_is_not_lost_in_a_call_that_is_folded(turns):
    @framejit.compile
    def count(x, actions, names):
        for turn in range(turns):
            x += 1
            actions[turn]()
            names.append(str(turn))

    actions = [time.time] * turns
    actions[50] = _thread.interrupt_main  # Written in C: no Python code runs to notice it.
    x = torch.zeros(())
    with pytest.raises(KeyboardInterrupt):
        count(x, actions, [])
    assert x == 51


@pytest.mark.parametrize("position", [3, 50, 9000], ids=["early", "recording", "replay"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_signal_handlers_error_is_not_lost_in_a_query(error, position):
    @framejit.compile
    def count(x, signals, names):
        for turn in range(len(signals)):
            x += 1
            _thread.interrupt_main(signals[turn])
            names.append(str(turn))

    def handle(*_):
        raise error

    signals = [int(signal.SIGWINCH)] * 10**4  # which has no handler
    signals[position] = int(signal.SIGUSR1)
    x = torch.zeros(())
    previous = signal.signal(signal.SIGUSR1, handle)
    try:
        with pytest.raises(error):
            count(x, signals, [])
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert position < x < position + 200
    assert framejit.stats()["recordings"] > 0


def cut_into_short_traces(request, name):
    """Every kind of frame and object then gets handed from one trace to the next."""
    seed = f"{request.config.getoption('guard_seed')} {name}"
    _C.set_test_mode(strict=True, jump_after=random.Random(seed).randint(5, 40))


@pytest.mark.filterwarnings("ignore:framejit.*keeps changing")
@pytest.mark.parametrize("name", SCENARIOS)
def test_program_as_a_chain_of_traces(name, request):
    cut_into_short_traces(request, name)
    twins = Twins(SCENARIOS[name])
    for turn in (0, 0, 1, 2, 3, 0):
        twins.step(turn)
    assert framejit.stats()["replays"] > 0


@pytest.mark.filterwarnings("ignore:framejit.*keeps changing")
@pytest.mark.parametrize("name", CASES)
def test_case_as_a_chain_of_traces(name, request):
    cut_into_short_traces(request, name)
    assert_case_matches_eager(CASES[name])
    assert framejit.stats()["recordings"] > 0
