"""Reductions, layers, data movement and indexing."""

import pytest
import torch
import torch.nn.functional as F

import backends
from kernel_checks import check
from kernel_inputs import DTYPES, EXACT, FLOATS, layouts, ordinary

MATRICES = [(1, 5), (7, 37), (64, 64), (130, 3), (3, 2500), (300, 290)]


@pytest.fixture(autouse=True)
def seeded(backend):
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("dim", [0, 1, None])
def test_reductions_of_each_dtype(dtype, dim):
    def reductions(x):
        dims = () if dim is None else dim
        return x.sum(dim), x.amax(dims), x.amin(dims), x.any(dim), x.all(dim)

    check(reductions, ordinary(dtype, 9, 37).float().round().to(dtype), **EXACT)


@pytest.mark.parametrize("sizes", [*MATRICES, (70, 5000), (70_000, 2)], ids=str)
def test_sums_in_each_direction_and_layout(sizes):
    def sums(*tensors):
        return [(x.sum(0), x.sum(1), x.sum()) for x in tensors]

    check(sums, *layouts(ordinary(torch.int32, *sizes).float()), **EXACT)


@pytest.mark.parametrize("sizes", MATRICES, ids=str)
def test_extremes_point_at_the_first_tie_or_nan(sizes):
    def locate(*tensors):
        return [(tuple(x.max(1)), x.argmin(0), x.argmax()) for x in tensors]

    x = ordinary(torch.int32, *sizes).float()
    with_nans = x.masked_fill(torch.rand(sizes) < 0.02, torch.nan)
    check(locate, x, layouts(with_nans)[1], **EXACT)


def test_long_sums_do_not_drift():
    def totals(x):
        return x.sum(1), x.view(-1, 4).sum(0), x.view(-1)[:999_983].mean()

    check(totals, torch.full((2, 1_000_000), 0.1), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_statistics(dtype):
    def statistics(x):
        spreads = x.var(1), x.std(0, correction=0), torch.var_mean(x, 1)
        return x.mean(0), spreads, torch.linalg.vector_norm(x, dim=1)

    check(statistics, ordinary(dtype, 9, 70) + 20)


def test_layer_norm_of_a_constant_row_is_zero():
    check(lambda x: F.layer_norm(x, (777,)), torch.full((9, 777), 1000.1))


# On CUDA, eager's does.
@pytest.mark.parametrize("backend", [backends.Cpu()], ids=["cpu"], indirect=True)
def test_variance_of_huge_values_does_not_overflow():
    check(lambda x: x.std(1), torch.randn(3, 40) * 1e30)


@pytest.mark.parametrize("sizes", MATRICES, ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_softmax(sizes, dim):
    def normalise(x):
        return x.softmax(dim), x.log_softmax(dim), x.logsumexp(dim)

    x = 5 * torch.randn(sizes)
    x[0, 1], x[-1] = torch.inf, -torch.inf
    check(normalise, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_image_layers(dtype, layout):
    def layers(x, weight, bias, row):
        return (
            F.batch_norm(x, bias, weight.abs() + 0.5, weight, bias),
            F.group_norm(x, 2, weight, bias),
            F.layer_norm(x, (21,), row, row),
            F.rms_norm(x, (21,), row),
            F.max_pool2d(x.relu(), 3, 2, 1),
            F.max_pool2d(x, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 1, 1),
            F.adaptive_avg_pool2d(x, (1, 3)),
        )

    x = ordinary(dtype, 2, 6, 9, 21).contiguous(memory_format=layout)
    check(layers, x, ordinary(dtype, 6), ordinary(dtype, 6), ordinary(dtype, 21))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses(reduction):
    def losses(x, labels):
        return (
            F.cross_entropy(x, labels, reduction=reduction),
            F.nll_loss(x, labels, reduction=reduction),
            F.mse_loss(x, x.flip(0), reduction=reduction),
        )

    labels = torch.tensor([0, 36, -100, 5, 5])
    check(losses, torch.randn(5, 37), labels, dispatched=["broadcast_tensors"])


@pytest.mark.parametrize("sizes", [(1, 16, 16), (4, 32, 128), (3, 5, 7), (17, 33, 20)], ids=str)
def test_small_products(sizes):
    def products(x, weight, bias):
        stacked = torch.stack([x[:1], -x[:1]])
        return (
            F.linear(x, weight, bias).relu(),
            torch.addmm(bias, x, weight.t().contiguous()),
            stacked @ weight.t(),
            weight @ x[0],
        )

    rows, inner, columns = sizes
    shapes = (rows, inner), (columns, inner), (columns,)
    check(products, *(ordinary(torch.int32, *shape).float() for shape in shapes), **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64], ids=str)
def test_movement(dtype):
    def move(x):
        return (
            torch.cat([x, -x[:, :1], x.flip(1, 2)], 1) * 2,
            torch.stack([x + i for i in range(6)], -1),
            torch.cat([x, x], 2).amax(2),
            F.pad(x, (2, -1, 0, 3), value=4),
            [F.pad(x, (2, 1), mode=mode) for mode in ("reflect", "replicate", "circular")],
            x.repeat(2, 1, 1, 3),
            x.float().repeat_interleave(2, 1),
            x.roll((1, -4), (0, 2)) + x.roll(7),
            x.transpose(0, 2).reshape(9, 30) + 1,
            x.triu(1) + x.tril(-2),
            torch.arange(3, 39, 2, dtype=torch.int32, device=x.device)
            + torch.full_like(x, 3)
            + x.new_ones(5, 1),
        )

    check(move, ordinary(dtype, 3, 5, 18), **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool], ids=str)
def test_gathers(dtype):
    def gathers(x, index):
        return (
            x[index],
            x[:, index - 6],
            x[index, :, index],
            x[:, index[:, None], index],
            x.index_select(2, index),
            x.gather(2, index.expand(2, 3, -1)),
            F.embedding(index.int(), x[0]),
        )

    check(gathers, ordinary(dtype, 6, 7, 19), torch.randint(6, (21,)), **EXACT)


def test_a_gather_from_a_converted_tensor_sees_its_values_of_that_time():
    def pick(x, index):
        wide = x[1:].float()
        early, rounded = wide[index], wide.half().float()[index]
        x.add_(1)
        return early, rounded, wide[index + 1]

    check(pick, ordinary(torch.float64, 8, 19), torch.randint(6, (21,)), **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_scatters(dtype):
    def scatters(x, values, index, unique):
        spread = index[:, None].expand_as(values)
        assigned = x.clone()
        assigned[unique] = values[:4]
        return (
            assigned,
            x.index_add(0, index, values),
            torch.zeros_like(x).scatter_add_(0, spread, values * 2),
            x[:, 0].scatter_add(0, index, values[:, 1]),
            x.scatter(1, unique.expand(6, 4), 5),
            x.index_put((index - 6,), values, accumulate=True),
        )

    x, values = (ordinary(torch.int32, rows, 19).to(dtype) for rows in (6, 41))
    indices = torch.randint(6, (41,)), torch.tensor([5, 0, 3, 1])
    sorts = ["index_put"] if dtype.is_floating_point else []
    check(scatters, x, values, *indices, dispatched_on_gpu=sorts, **EXACT)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_scattered_extremes(reduce, include_self):
    def extremes(x, values, index):
        spread = index[:, None].expand_as(values)
        return x.scatter_reduce(0, spread, values, reduce, include_self=include_self)

    x, values = torch.randn(9, 19), torch.randn(14, 19)
    x[0, 0] = values[3, 3] = torch.nan
    check(extremes, x, values, torch.arange(14) % 7, **EXACT)
