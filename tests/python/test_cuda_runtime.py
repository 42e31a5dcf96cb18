"""CUDA kernels among torch's streams, devices, graphs and settings. Without a GPU, most of this is
covered by tests/cuda/launch_test.cpp."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import backends
import framejit
import simulated_gpu
from kernel_checks import dispatcher_calls
from kernel_inputs import EXACT, assert_same_tensors

MODES = [None, "reduce-overhead"]
BUSY_CYCLES = 200_000_000  # keeps a stream waiting while the host runs ahead


def chain(x, scale=2.0):
    """Several kernels in a row, with exact results."""
    centred = x - x.amax(0)
    return (x + centred.amin(1) * scale).amax(0) + x


def matrix(device):
    return torch.randint(-99, 100, (512, 512), device=device).float()


def warmed_up(fn, *args, **options):
    fast = framejit.compile(fn, **options)
    fast(*args)
    fast(*args)
    assert framejit.stats()["kernels"] > 0
    return fast


def assert_replayed(count):
    assert framejit.stats()["replays"] == count
    assert framejit.stats()["side_exits"] == 0


@pytest.mark.sanitizer
@pytest.mark.parametrize("mode", MODES)
def test_results_survive_later_calls(gpu, mode):
    inputs = [matrix(gpu.device) for _ in range(4)]
    fast = warmed_up(chain, matrix(gpu.device), mode=mode)
    with gpu.expecting_kernels():
        results = [fast(x) for x in inputs]
    assert_same_tensors(results, [chain(x) for x in inputs], **EXACT)
    assert_replayed(5)


@pytest.mark.simulated
def test_reduce_overhead_launches_one_graph():
    with backends.using(backends.Simulated()):
        fast = warmed_up(chain, matrix("cpu"), mode="reduce-overhead")
        names = "cuGraphLaunch", "cuLaunchKernel"
        graphs, kernels = map(simulated_gpu.count, names)
        fast(matrix("cpu"))
        assert [simulated_gpu.count(name) for name in names] == [graphs + 1, kernels]


def test_deterministic_algorithms_get_eagers_scatter(gpu):
    def add(x, index, values):
        return x.index_add(0, index, values * 2)

    index = torch.randint(3, (5000,), device=gpu.device)
    arguments = torch.zeros(3, device=gpu.device), index, torch.randn(5000, device=gpu.device)
    fast = warmed_up(add, *arguments)
    torch.use_deterministic_algorithms(True)
    try:
        for _ in range(3):
            assert_same_tensors(fast(*arguments), add(*arguments), **EXACT)
    finally:
        torch.use_deterministic_algorithms(False)
    assert framejit.stats()["replays"] >= 2


BAD_INDEX_USES = {
    "index": "x[index] + 1",
    "embedding": "F.embedding(index, x)[1:2] * 2",
    "index_add": "x.index_add_(0, index, torch.ones(37, 4, device=x.device))",
    "cross_entropy": "F.cross_entropy(x[:1].expand(37, 4), index)",
}


@pytest.mark.simulated
@pytest.mark.parametrize("bad", [4, -5, 2**40, -(2**63)])
@pytest.mark.parametrize("use", BAD_INDEX_USES)
def test_a_bad_index_asserts_and_stays_in_bounds(use, bad):
    fn = eval(f"lambda x, index: {BAD_INDEX_USES[use]}", {"torch": torch, "F": F})
    with backends.using(backends.Simulated()):
        x, index = torch.ones(4, 4), torch.zeros(37, dtype=torch.long)
        fast = warmed_up(fn, x, index)
        index[20] = bad
        # On a GPU, other blocks run on until the assertion stops them.
        with simulated_gpu.planted(r"call.*__assertfail.*", ""):
            fast(x, index)
        assert not simulated_gpu.take_fault()
        # A launch after the failed one raises, and then eager does.
        with contextlib.suppress(IndexError, RuntimeError):
            fast(x, index)
        assert "an assertion failed" in simulated_gpu.take_fault()


@pytest.mark.gpu
@pytest.mark.parametrize("use", BAD_INDEX_USES)
def test_a_bad_index_is_a_device_side_assert(use):
    script = f"""
import torch, torch.nn.functional as F, framejit
fast = framejit.compile(lambda x, index: {BAD_INDEX_USES[use]})
x, index = torch.ones(4, 4, device="cuda"), torch.zeros(37, dtype=torch.long, device="cuda")
fast(x, index)
index[20] = 2**40
fast(x, index)
torch.cuda.synchronize()
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert child.returncode != 0
    assert "device-side assert triggered" in child.stderr
    assert "framejit_" in child.stderr + child.stdout  # the kernel that failed


@pytest.mark.gpu
@pytest.mark.sanitizer
@pytest.mark.parametrize("mode", MODES)
def test_cpu_scalars(mode):
    def update(x, step, rate):
        step += 1
        return x / (1 - 0.5**step) * rate + step

    x = torch.randn(100, device="cuda")
    fast, ours, theirs = framejit.compile(update, mode=mode), torch.tensor(0.0), torch.tensor(0.0)
    for turn in range(6):
        assert_same_tensors(fast(x, ours, 0.1 * turn), update(x, theirs, 0.1 * turn))
    assert framejit.stats()["replays"] >= 4
    assert not dispatcher_calls(fast)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
def test_side_streams(mode):
    fast = warmed_up(chain, matrix("cuda"), mode=mode)
    streams = [torch.cuda.Stream() for _ in range(2)]
    inputs, results = [], []
    for stream in streams * 3:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY_CYCLES)
            inputs.append(matrix("cuda"))
            results.append(fast(inputs[-1]))
    torch.cuda.synchronize()
    assert_same_tensors(results, [chain(x) for x in inputs], **EXACT)
    assert_replayed(7)


@pytest.mark.gpu
def test_a_stream_switch_inside_cuts_the_graph():
    side = torch.cuda.Stream()

    def overlap(x):
        doubled = x * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY_CYCLES)
            doubled.add_(1)
        tripled = doubled * 3  # runs first, since the side stream is busy
        torch.cuda.current_stream().wait_stream(side)
        return tripled, doubled

    x = torch.ones(100, device="cuda")
    fast = warmed_up(overlap, x)
    assert [result[0].item() for result in fast(x)] == [6, 3]


@pytest.mark.gpu
def test_each_device_and_the_current_one():
    def shift(x):
        return chain(x), torch.ones(4, device="cuda") * 2

    fast, count = framejit.compile(shift), torch.cuda.device_count()
    pairs = [(home, current) for home in {0, count - 1} for current in {0, count - 1}]
    for home, current in pairs * 2:
        x = matrix(torch.device("cuda", home))
        with torch.cuda.device(current):
            assert_same_tensors(fast(x), shift(x), **EXACT)
            assert torch.cuda.current_device() == current
    assert framejit.stats()["kernels"] > 0
    assert framejit.stats()["replays"] >= len(pairs)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
def test_threads_that_have_not_used_cuda(mode):
    inputs = [matrix("cuda") for _ in range(16)]
    fast = warmed_up(chain, inputs[0], mode=mode)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, inputs))
    assert_same_tensors(results, [chain(x) for x in inputs], **EXACT)
    assert_replayed(17)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("start", [0, 1], ids=["compiled_before", "compiled_during"])
def test_the_users_own_graph_capture(mode, start):
    fast = warmed_up(chain, matrix("cuda"), mode=mode)
    x = torch.zeros(start + 512 * 512, device="cuda")[start:].view(512, 512)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fast(x)
    assert_replayed(2)
    for _ in range(2):
        x.copy_(matrix("cuda"))
        graph.replay()
        assert_same_tensors(result, chain(x), **EXACT)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
def test_a_run_does_not_wait_and_keeps_no_memory(mode):
    x = matrix("cuda")
    fast = warmed_up(chain, x, mode=mode)
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    torch.cuda._sleep(10 * BUSY_CYCLES)
    fast(x)
    assert not torch.cuda.current_stream().query()
    assert torch.cuda.memory_allocated() == before
    assert_replayed(2)


@pytest.mark.gpu
def test_tf32_and_autocast_are_guarded():
    def layer(x):
        return (x @ x).relu()

    x = torch.randn(32, 32, device="cuda")
    fast = warmed_up(layer, x)
    assert not dispatcher_calls(fast)
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cuda", dtype):
            for _ in range(2):
                assert_same_tensors(fast(x), layer(x), **EXACT)
    torch.set_float32_matmul_precision("high")
    try:
        for _ in range(3):
            assert_same_tensors(fast(x), layer(x), **EXACT)
    finally:
        torch.set_float32_matmul_precision("highest")
