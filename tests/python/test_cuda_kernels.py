"""What the kernel tests do not reach on a GPU: each layout at awkward sizes, atomics, and math."""

import math

import pytest
import torch
import torch.nn.functional as F

import backends
import framejit
import simulated_gpu
from kernel_checks import check
from kernel_inputs import DTYPES, EXACT, FLOATS, assert_same_tensors, copy_of, ordinary


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def whole_numbers(*sizes, dtype=torch.float32):
    return torch.randint(-4, 5, sizes).to(dtype)


def rows_and_columns(x, y):
    centred = x - x.amax(1, keepdim=True)
    return x + y.T, centred.sum(1), centred, x - x.amin(0), (x * x).sum(0), x.sum()


@pytest.mark.sanitizer
@pytest.mark.parametrize(
    "sizes", [(3, 5), (33, 1000), (264, 136), (2, 70_001), (9000, 24)], ids=str
)
def test_every_layout(gpu, sizes):
    check(rows_and_columns, whole_numbers(*sizes), whole_numbers(*sizes[::-1]), **EXACT)


@pytest.mark.sanitizer
@pytest.mark.parametrize("length", [8, 200, 4096, 16384, 20_000, 50_257])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rows_that_fit_in_registers_and_rows_that_do_not(gpu, length, dtype):
    def normalise(x, weight):
        x.add_(1)
        wide = x.float()
        return F.layer_norm(wide, (length,), weight), wide.softmax(1)

    check(normalise, ordinary(dtype, 3, length), torch.randn(length))


@pytest.mark.sanitizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8], ids=str)
def test_a_start_that_is_not_aligned(gpu, dtype):
    def combine(x, y):
        return y.add_(x).amax(1), x.T.contiguous()

    fast = framejit.compile(combine)
    for starts in [(0, 0), (0, 0), (1, 0), (0, 3), (2, 8)]:
        memory = [whole_numbers(16 * 64 + start, dtype=torch.int8).to(dtype) for start in starts]
        views = [tensor[start:].view(16, 64) for tensor, start in zip(memory, starts)]
        ours, theirs = copy_of(views, gpu.device), copy_of(views, gpu.device)
        assert_same_tensors((fast(*ours), ours), (combine(*theirs), theirs), **EXACT)
    assert framejit.stats()["replays"] == 4
    assert framejit.stats()["side_exits"] == 0


@pytest.mark.sanitizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
def test_vectors_that_run_from_one_row_into_the_next(gpu, dtype):
    def shift(x, bias, row, index):
        return (x * bias[:, None] + row[index] + bias[0]).triu()

    x, bias, row = (whole_numbers(*sizes, dtype=dtype) for sizes in [(48, 33, 49), (33,), (49,)])
    check(shift, x, bias, row, torch.randperm(49), **EXACT)


def test_a_long_loop_with_an_odd_end(gpu):
    check(lambda x: x.mul_(3), whole_numbers(2**22 + 5, dtype=torch.int8), **EXACT)


def test_addresses_beyond_32_bits(gpu):
    def use(x):
        return x + 1, x.sum(1), x.sum(0)

    memory = torch.empty(2**31 + 64, dtype=torch.int8, device=gpu.device)
    x = memory.as_strided((3, 64), (2**30, 1)).copy_(whole_numbers(3, 64))
    fast = framejit.compile(use)
    fast(x)
    with gpu.expecting_kernels():
        assert_same_tensors(fast(x), use(x), **EXACT)
    assert framejit.stats()["replays"] == 1


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_sizes_that_vary(gpu, mode):
    fast = framejit.compile(rows_and_columns, dynamic=True, mode=mode)
    shapes = [(12, 40), (7, 33), (64, 256), (300, 8), (2, 5000), (12, 40)]
    for rows, columns in shapes:
        x, y = copy_of([whole_numbers(rows, columns), whole_numbers(columns, rows)], gpu.device)
        assert_same_tensors(fast(x, y), rows_and_columns(x, y), **EXACT)
    assert framejit.stats()["kernels"] > 0
    assert framejit.stats()["replays"] == len(shapes) - 1


def atomics(x, values, index):
    spread = index[:, None].expand_as(values)
    results = [x.index_add(0, index, values), x[:, 0].scatter_add(0, index, values[:, 1])]
    if x.is_floating_point():
        results += [x.scatter_reduce(0, spread, values, extreme) for extreme in ("amax", "amin")]
    return results


def check_atomics(dtype):
    x, values = (whole_numbers(rows, 12, dtype=torch.int8).to(dtype) for rows in (5, 300))
    check(atomics, x, values, torch.randint(5, (300,)), **EXACT)


ATOMIC_DTYPES = [dtype for dtype in DTYPES if dtype not in (torch.float16, torch.bfloat16)]


@pytest.mark.sanitizer
@pytest.mark.parametrize("dtype", ATOMIC_DTYPES, ids=str)
def test_atomics(gpu, dtype):
    check_atomics(dtype)


def test_division_of_integers(gpu):
    def divide(a, b):
        return a // 7, a % -3, a // b, a % b

    # Dividing by zero raises on the CPU, which is the simulator's oracle.
    divisors = torch.arange(37) - (18 if gpu.device.type == "cuda" else -1)
    a = whole_numbers(37, dtype=torch.int64) * 1000
    check(divide, a, divisors, dispatched=["floor_divide", "remainder"], **EXACT)
    check(lambda a: (a // 7, a % -3), a, **EXACT)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_numbers_that_vary_round_as_in_eager(gpu, dtype):
    def scale(x, number):
        return x + number, x * number, x / number, x / 3

    fast = framejit.compile(scale)
    x = ordinary(dtype, 200).to(gpu.device)
    for number in (1.5, 2.5):
        fast(x, number)
    for number in (0.1, 1.1, -7.3):
        with gpu.expecting_kernels():
            got = fast(x, number)
        with gpu.oracle():
            assert_same_tensors(got, scale(x, number), **EXACT)
    assert framejit.stats()["kernels"] > 0
    assert framejit.stats()["recordings"] == 2


def ulps_off(got, exact):
    """The largest error, in units of the last place, where `exact` is in a wider type."""
    info = torch.finfo(got.dtype)
    rounded = exact.to(got.dtype)
    is_same = (got == rounded) | (got.isnan() & rounded.isnan())
    unit = (exact.abs().log2().floor().exp2() * info.eps).clamp(min=info.tiny * info.eps)
    errors = ((got - exact).abs() / unit).nan_to_num(math.inf)
    return errors.masked_fill(is_same, 0).max().item()


def compiled_result(gpu, fn, *args):
    fast, args = framejit.compile(fn), copy_of(args, gpu.device)
    fast(*args)
    with gpu.expecting_kernels():
        result = fast(*args).cpu()
    assert framejit.stats()["kernels"] == framejit.stats()["replays"] == 1
    return result


EVERY_EXPONENT = torch.arange(-(2**31), 2**31, 40_009).to(torch.int32).view(torch.float32)
ULPS = {
    **dict.fromkeys(["sqrt", "exp2", "log2", "log10"], 1),
    **dict.fromkeys(["log", "log1p", "sin", "cos"], 2),
    **dict.fromkeys(["exp", "tanh", "erf"], 3),
    **dict.fromkeys(["expm1"], 4),
}


@pytest.mark.parametrize("name", ULPS)
def test_float32_functions_are_accurate_everywhere(gpu, name):
    quarter_turns = torch.arange(1, 30_000, dtype=torch.float64) * (math.pi / 2)
    x = torch.cat([EVERY_EXPONENT, torch.linspace(-110, 110, 50_001), quarter_turns.float()])
    fn = getattr(torch, name)
    assert ulps_off(compiled_result(gpu, lambda x: fn(x), x), fn(x.double())) <= ULPS[name]


def test_float32_powers_are_accurate(gpu):
    base = torch.cat([EVERY_EXPONENT, 1 + torch.randn(5000) / 1000])
    exponent = 120 * (2 * torch.rand(base.shape) - 1) / base.abs().log2()
    exponent[::2] = exponent[::2].round()
    got = compiled_result(gpu, lambda a, b: a**b, base, exponent)
    assert ulps_off(got, base.double() ** exponent.double()) <= 1


@pytest.mark.parametrize("name", ["exp", "log"])
def test_float64_functions_are_accurate_everywhere(gpu, name):
    every_exponent = torch.randint(-(2**63), 2**63 - 1, (50_000,)).view(torch.float64)
    x = torch.cat([every_exponent, torch.linspace(-750, 750, 50_001, dtype=torch.float64)])
    fn = getattr(torch, name)
    assert ulps_off(compiled_result(gpu, lambda x: fn(x), x), fn(x)) <= 2


@pytest.mark.simulated
@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_each_architecture_gets_kernels_that_assemble(architecture):
    def activations(x, index):
        return F.gelu(x).amax(1), F.silu(x)[index], x.sin(), x.float().abs().pow(1.7), x.softmax(0)

    with backends.using(backends.Simulated(architecture)):
        for dtype in ATOMIC_DTYPES:
            check_atomics(dtype)
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            check(activations, ordinary(dtype, 40, 264), torch.randint(40, (7,)))
        modules = simulated_gpu.take_ptx()
    assert all(f".target sm_{min(architecture, 90)}\n" in ptx for ptx in modules)
    for ptx in modules:
        simulated_gpu.assert_assembles(ptx)


@pytest.mark.simulated
def test_sizes_that_vary_keep_vectors_and_share_code():
    fast = framejit.compile(lambda x, y: ((x + y).relu(), x.softmax(1)), dynamic=True)
    with backends.using(backends.Simulated()):
        fast(torch.randn(70, 520), torch.randn(520))
        loads = simulated_gpu.count("cuModuleLoadDataEx")
        for rows, columns in [(71, 524), (99, 600), (128, 1000)]:
            fast(torch.randn(rows, columns), torch.randn(columns))
        modules = simulated_gpu.take_ptx()
    assert simulated_gpu.count("cuModuleLoadDataEx") == loads
    assert modules
    assert all("ld.global.nc.v4" in ptx and "st.global.v4" in ptx for ptx in modules)


FAULTS = {
    "missing_barrier": (r"bar\.sync\s+0;", "", "a race"),
    "bound_off_by_one": (r"setp\.lt\.u32(.*), (\d+);", r"setp.le.u32$1, $2;", "out of bounds"),
    "misaligned_vector": (r"(ld\.global\.nc\.v4.*\[%rd\d+)\]", r"$1+4]", "misaligned"),
}


@pytest.mark.simulated
@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulator_catches_a_planted_fault(fault):
    pattern, replacement, report = FAULTS[fault]
    x = torch.randn(5, 1000)
    with backends.using(backends.Simulated()):
        check(lambda x: x.softmax(1), x)
        with (
            simulated_gpu.planted(pattern, replacement),
            pytest.raises(AssertionError, match=report),
        ):
            check(lambda x: x.softmax(1), x)
