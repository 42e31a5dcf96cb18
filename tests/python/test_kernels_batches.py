"""Independent kernels that compute the same share one launch, whatever their sizes."""

import re

import pytest
import torch

import backends
import framejit
import simulated_gpu
from framejit import _C
from kernel_inputs import EXACT, assert_same_tensors, copy_of

LENGTHS = [2, 3, 16, 17, 255, 256, 1000, 4099]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def whole_numbers(*sizes):
    return torch.randint(-4, 5, sizes).float()


def launches(fast):
    """For each launch of the latest trace, how many kernels it has."""
    lines = "".join(_C.describe(fast)["traces"][-1]["graphs"]).splitlines()
    counts = (re.match(r"kernel.*?(?:\((\d+) in one launch\))?$", line) for line in lines)
    return [int(count[1] or 1) for count in counts if count]


def compare(fast, fn, tensors):
    ours, theirs = (copy_of(tensors, backends.current.device) for _ in range(2))
    assert_same_tensors((fast(*ours), ours), (fn(*theirs), theirs), **EXACT)
    assert [each._version for each in ours] == [each._version for each in theirs]


def check(fn, tensors, **options):
    fast = framejit.compile(fn, **options)
    compare(fast, fn, tensors)
    with backends.current.expecting_kernels():
        compare(fast, fn, tensors)
    assert (framejit.stats()["replays"], framejit.stats()["side_exits"]) == (1, 0)
    return fast


def scale_in_place(*tensors):
    for tensor in tensors:
        tensor.mul_(3).add_(1)


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_updates_of_any_length_are_one_launch(backend, mode):
    fast = check(scale_in_place, [whole_numbers(length) for length in LENGTHS], mode=mode)
    assert launches(fast) == [len(LENGTHS)]
    assert framejit.stats()["kernels"] == 1


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_share_large_and_small_kernels(threads, request):
    previous = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(previous))
    torch.set_num_threads(threads)
    lengths = [5, 300_001, 2, 70, 123_456, 40_000, 9]
    assert launches(check(scale_in_place, [whole_numbers(n) for n in lengths])) == [len(lengths)]


KINDS = {
    "sums": lambda x: (x * x).sum(),
    "rows": lambda x: x.amax(1),
    "columns": lambda x: x.sum(0),
    "transposes": lambda x: x.t().contiguous(),
    "broadcasts": lambda x: x - x[0],
    "flips": lambda x: x.flip(0),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kernels_with_several_loops_or_totals(backend, kind):
    tensors = [whole_numbers(*sizes) for sizes in [(19, 33), (64, 48), (40, 100), (33, 17)]]
    assert launches(check(lambda *xs: [KINDS[kind](x) for x in xs], tensors)) == [4]


def test_passes_over_rows_are_batched_only_with_equal_sizes(backend):
    tensors = [whole_numbers(16, width) for width in (200, 136, 200, 200)]
    fast = check(lambda *xs: [x - x.amax(1, keepdim=True) for x in xs], tensors)
    assert sorted(launches(fast)) == [1, 3]


def test_long_sums_keep_their_stages_in_order(backend):
    tensors = [whole_numbers(2, length) for length in (70_001, 70_001, 70_001)]
    assert set(launches(check(lambda *xs: [x.sum(1) for x in xs], tensors))) == {3}


def test_the_pieces_of_a_cat_are_one_launch(backend):
    tensors = [whole_numbers(length) for length in (3, 17, 101, 5, 1009, 257)]
    assert launches(check(lambda *xs: torch.cat(xs), tensors)) == [6]


def test_kernels_that_depend_on_each_other_keep_their_order(backend):
    def relay(*xs):
        for _ in range(2):
            for source, target in zip(xs, xs[1:] + xs[:1]):
                target[:2].add_(source[1:3].flip(0))

    check(relay, [whole_numbers(length) for length in (3, 5, 9, 4, 6)])


def test_sizes_and_offsets_that_vary(backend):
    def scale_ends(*xs):
        return [x[len(x) // 2 :] * 2 for x in xs]

    fast = framejit.compile(scale_ends, dynamic=True)
    for lengths in [(8, 21, 40), (9, 22, 43), (700, 5, 64), (6, 3000, 31)]:
        compare(fast, scale_ends, [whole_numbers(length) for length in lengths])
    assert launches(fast) == [3]
    assert framejit.stats()["replays"] == 3


def test_inputs_that_overlap_get_eagers_result(backend):
    fast = check(scale_in_place, [whole_numbers(8) for _ in range(3)])
    memory = whole_numbers(16)
    compare(fast, scale_in_place, [memory[:8], memory[4:12], memory[8:]])
    assert framejit.stats()["replays"] == 2


def test_no_write_passes_an_operator_that_raises():
    def update(matrix, *xs):
        scale_in_place(*xs[:3])
        torch.linalg.cholesky(matrix)
        scale_in_place(*xs[3:])

    fast = check(update, [torch.eye(2), *(whole_numbers(length) for length in LENGTHS)])
    assert launches(fast) == [3, len(LENGTHS) - 3]
    xs = [torch.ones(length) for length in LENGTHS]
    with pytest.raises(torch.linalg.LinAlgError):
        fast(-torch.eye(2), *xs)
    assert [int(x[0]) for x in xs] == [4] * 3 + [1] * (len(LENGTHS) - 3)


def test_a_batch_does_not_keep_large_temporaries_alive_together():
    def spread(*xs):
        return [(x * 2).flip(0)[x.long()[:9]] for x in xs]

    assert set(launches(check(spread, [whole_numbers(1 << 20) for _ in range(3)]))) == {1}


@pytest.mark.simulated
def test_a_grid_serves_as_many_kernels_as_its_table_holds():
    def combine(*xs):
        return [sum(xs[start : start + 20]) for start in range(0, len(xs), 20)]

    with backends.using(backends.Simulated(75)):
        tensors = [whole_numbers(4 * (1 + index // 20)) for index in range(20 * 200)]
        fast = check(combine, tensors)
        before = simulated_gpu.count("kernels")
        fast(*tensors)
        assert simulated_gpu.count("kernels") - before == 2
        (ptx,) = simulated_gpu.take_ptx()
        simulated_gpu.assert_assembles(ptx)
