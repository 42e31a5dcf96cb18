"""What kernels owe to the world around them: errors, overlap, autograd, threads and forks."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import framejit
from kernel_checks import check, dispatcher_calls
from kernel_inputs import EXACT

kept = []


@torch.library.custom_op("kernel_tests::keep", mutates_args=())
def keep(x: torch.Tensor) -> torch.Tensor:
    kept.append(x)
    return x + 1


def warmed_up(fn, *args):
    fast = framejit.compile(fn)
    fast(*args)
    assert framejit.stats()["kernels"] > 0
    return fast


@pytest.mark.parametrize("bad", [4, -5, 2**40, -(2**63)])
@pytest.mark.parametrize("place", [0, 20, 36])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, index: x[index] + 1,
        lambda x, index: F.embedding(index, x)[1:2] * 2,
        lambda x, index: x.gather(0, index[:, None]).sum(),
        lambda x, index: torch.zeros_like(x).index_add_(0, index, x[:1].expand(37, 4)),
        lambda x, index: F.cross_entropy(x[:1].expand(37, 4), index),
    ],
    ids=["index", "partly_read", "gather", "index_add", "cross_entropy"],
)
def test_a_bad_index_gives_eagers_error_and_no_later_write(use, place, bad):
    def step(x, index):
        result = use(x, index)
        x.mul_(2)
        return result

    x, index = torch.ones(4, 4), torch.zeros(37, dtype=torch.long)
    fast = warmed_up(step, x.clone(), index)
    assert not dispatcher_calls(fast)
    index[place] = bad
    with pytest.raises((IndexError, RuntimeError)) as eager_error:
        step(x, index)
    with pytest.raises(eager_error.type) as error:
        fast(x, index)
    assert str(error.value) == str(eager_error.value)
    assert torch.equal(x, torch.ones(4, 4))


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("shift", [0, 3, 7, 8])
def test_inputs_that_start_to_overlap(count, shift):
    def damp(read, *written):
        before = read * 3
        for tensor in written:
            tensor.mul_(0.5)
        return before + read

    def arguments(shift):
        memory = torch.arange(8.0 * count + 16)
        start = 8 * (count - 1) + shift
        return memory[start : start + 8], *memory[: 8 * count].split(8)

    fast = warmed_up(damp, *arguments(12))
    assert torch.equal(fast(*arguments(shift)), damp(*arguments(shift)))


def test_numbers_that_vary_reach_kernels():
    def scale(x, flags, factor, fill):
        return (x * factor).clamp(max=factor), flags.masked_fill(flags > 0, fill)

    fast = framejit.compile(scale)
    x, flags = torch.randn(37).half(), torch.arange(-3, 4, dtype=torch.int8)
    for step in range(8):
        arguments = x, flags, 0.1 + step, 40 * (step % 4) + step
        torch.testing.assert_close(fast(*arguments), scale(*arguments), **EXACT)
    assert framejit.stats()["replays"] >= 5
    with pytest.raises(RuntimeError, match="overflow"):
        fast(x, flags, 0.1, 128)


def test_output_views_share_their_base():
    def halves(x):
        y = x * 2
        return y, y[:2], y.t()

    y, top, turned = warmed_up(halves, torch.ones(4, 4))(torch.ones(4, 4))
    assert top._base is y
    assert turned._base is y
    top.zero_()
    assert y._version == turned._version == 1


def test_outputs_survive_later_calls():
    fast = warmed_up(lambda x: (x - x.mean(0)).softmax(0), torch.randn(500, 300))
    x = torch.randn(500, 300)
    first = fast(x)
    fast(torch.randn(500, 300))
    torch.testing.assert_close(first, (x - x.mean(0)).softmax(0))


def test_a_fused_write_to_a_saved_tensor_is_noticed_by_backward():
    def spoil(x, weight):
        doubled = x * 2
        loss = (doubled * weight).sum()
        doubled.add_(1)
        return loss

    arguments = torch.ones(8), torch.ones(8, requires_grad=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        warmed_up(spoil, *arguments)(*arguments).backward()


def test_a_write_reaches_a_tensor_that_a_custom_operator_kept():
    def lend(x):
        doubled = x * 2
        result = keep(doubled)
        doubled.add_(5)
        return result

    warmed_up(lend, torch.ones(8))(torch.ones(8))
    assert torch.equal(kept[-1], torch.full((8,), 7.0))


def test_random_numbers_keep_their_order():
    def noisy(x):
        torch.rand(3)
        return (x + torch.randn_like(x)).relu() * torch.rand(8)

    fast = warmed_up(noisy, torch.ones(8))
    torch.manual_seed(1)
    got = fast(torch.ones(8))
    torch.manual_seed(1)
    assert torch.equal(got, noisy(torch.ones(8)))


def test_empty_tensors():
    def pool(x, nothing):
        return torch.cat([nothing, x * 2]), nothing.sum(0) + x, nothing * 2

    check(pool, torch.randn(2, 3), torch.empty(0, 3), dispatched=["sum", "mul"])


def test_the_default_dtype_decides_promotion():
    torch.set_default_dtype(torch.float64)
    try:
        check(
            lambda x: (x > 2.0**24 + 0.5, x * 0.1),
            torch.tensor([2**24, 2**24 + 1]),
            dispatched=["gt"],
            **EXACT,
        )
    finally:
        torch.set_default_dtype(torch.float32)


def test_concurrent_runs_have_their_own_buffers():
    def centre(x):
        return (x - x.amax(0)).sum(1) - x.sum()

    inputs = [torch.randint(9, (400, 700)) for _ in range(4)]
    fast = warmed_up(centre, inputs[0])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, inputs * 8))
    torch.testing.assert_close(results, [centre(x) for x in inputs] * 8)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_compile():
    x = torch.ones(8)
    warmed_up(lambda x: x + 1, x)
    child = os.fork()
    if child == 0:
        is_right = False
        try:
            is_right = warmed_up(lambda x: x * 41 + 1, x)(x).tolist() == [42] * 8
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_python_floats_follow_the_default_dtype_of_their_moment():
    def scale(n):
        before = n * 0.1, n > 2.99999999999
        torch.set_default_dtype(torch.float64)
        try:
            during = n * 0.1, n > 2.99999999999
        finally:
            torch.set_default_dtype(torch.float32)
        return before, during

    fast, n = framejit.compile(scale), torch.arange(37)
    for _ in range(3):
        torch.testing.assert_close(fast(n), scale(n), **EXACT)


def test_deterministic_algorithms_fill_empty_tensors():
    def head_only(x):
        result = torch.empty(9)
        result[:4] = x * 2
        return result

    x = torch.ones(4)
    fast = warmed_up(head_only, x)
    torch.use_deterministic_algorithms(True)
    try:
        for _ in range(3):
            torch.testing.assert_close(fast(x), head_only(x), equal_nan=True)
    finally:
        torch.use_deterministic_algorithms(False)


def test_an_inference_tensor_is_written_only_through_a_detached_one():
    through_detached = framejit.compile(lambda x: x.detach().zero_() + 1)
    directly = framejit.compile(lambda x: x.zero_() + 1)
    for _ in range(3):
        directly(torch.ones(4))
    for _ in range(3):
        with torch.inference_mode():
            x = torch.ones(4)
            directly(x.clone())
        assert through_detached(x).tolist() == [1] * 4
        assert x.tolist() == [0] * 4
        with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
            directly(x)
