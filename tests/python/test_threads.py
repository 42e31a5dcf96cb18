import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import framejit
from differential import assert_captured, assert_same

THREADS = 8
TIMEOUT = 120  # only so that a deadlock fails the test rather than hanging it


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def run_together(work):
    barrier = threading.Barrier(THREADS, timeout=TIMEOUT)

    def start(index):
        barrier.wait()
        work(index)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(start, range(THREADS), timeout=TIMEOUT))


@pytest.mark.parametrize("shapes", ["same", "different"])
def test_threads_record_and_replay_one_module_at_once(shapes):
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8))
    fast = framejit.compile(model)

    @torch.no_grad()
    def work(index):
        for _ in range(30):
            x = torch.randn(256 if shapes == "same" else 256 + index, 64)
            assert_same(fast(x), model(x))

    run_together(work)
    assert framejit.stats()["calls"] == 30 * THREADS
    assert framejit.stats()["replays"] > 0


def test_threads_train_through_one_callable_with_branches_and_changing_sizes():
    def loss_of(weight, x):
        hidden = (x * weight).tanh()
        return (hidden.square() if x[0, 0] > 0 else hidden.exp()).mean()

    fast = framejit.compile(loss_of)

    def work(index):
        weight = torch.randn(32, requires_grad=True)
        for turn in range(20):
            x = torch.randn(2 + index * turn * 10, 32)
            got, want = (torch.autograd.grad(fn(weight, x), weight) for fn in (fast, loss_of))
            assert_same(got, want)

    run_together(work)
    assert framejit.stats()["replays"] > 10 * THREADS


def test_each_thread_keeps_its_own_grad_mode():
    weight = torch.randn(3, requires_grad=True)
    fast = framejit.compile(lambda x: (x * weight).sin())

    def work(index):
        with torch.set_grad_enabled(index % 2 == 0):
            for _ in range(30):
                assert fast(torch.randn(3)).requires_grad == (index % 2 == 0)

    run_together(work)
    assert framejit.stats()["replays"] > 0


def test_another_threads_work_stays_out_of_a_recording():
    seen = []

    @framejit.disable
    def wait_for_another_thread():
        thread = threading.Thread(target=lambda: seen.append(torch.ones(2) * 3))
        thread.start()
        thread.join(TIMEOUT)

    @framejit.compile
    def pause_midway(x):
        x = x + 1
        wait_for_another_thread()
        return x * seen[-1]

    for _ in range(3):
        assert_same(pause_midway(torch.ones(2)), torch.full((2,), 6.0))
    assert len(seen) == 3
    assert framejit.stats()["missed_ops"] == 0
    assert_captured()


def test_reset_while_other_threads_replay():
    def chain(x):
        return (x.sin() @ x).tanh()

    fast = framejit.compile(chain)

    def work(index):
        for turn in range(30):
            x = torch.rand(64, 64) / 8
            assert_same(fast(x), chain(x))
            if index == 0 and turn % 5 == 0:
                framejit.reset()

    run_together(work)


@pytest.mark.parametrize("read", [lambda state: state.count, lambda state: state.items[0]])
def test_a_recording_sees_what_another_thread_stores_during_an_operator(read):
    state = types.SimpleNamespace(count=0, items=[0])
    is_done = False

    def meddle():
        while not is_done:
            state.count += 1
            state.items[0] += 1
            time.sleep(0)

    @framejit.compile
    def watch(x):
        seen = []
        for _ in range(100):
            x = x @ x
            seen.append(read(state))
        return seen

    thread = threading.Thread(target=meddle)
    thread.start()
    seen = watch(torch.eye(256))
    is_done = True
    thread.join()
    assert seen[0] < seen[-1]
    assert framejit.stats()["recorded_ops"] == 100
