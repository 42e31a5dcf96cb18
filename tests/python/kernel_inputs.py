"""Inputs that are hard on kernels: special values, awkward lengths and odd layouts."""

import math

import torch

import backends

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]
EXACT = {"rtol": 0, "atol": 0}


def ordinary(dtype, *sizes):
    if dtype.is_floating_point:
        return (2 * torch.randn(sizes)).to(dtype)
    if dtype == torch.bool:
        return torch.rand(sizes) < 0.5
    return torch.randint(-9 if dtype.is_signed else 0, 10, sizes, dtype=dtype)


def special_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        sizes = [0.0, info.tiny / 4, 1e-3, 0.5, 1.0, 1.5, 2.5, 3.0, 30.0, 100.0, info.max, math.inf]
        return torch.tensor([*sizes, *(-size for size in sizes), math.nan], dtype=dtype)
    info = torch.iinfo(dtype)
    values = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.max, info.min, -1, -2, -7]
    return torch.tensor([value for value in values if value >= info.min], dtype=dtype)


def layouts(x):
    """The matrix `x` as stored by rows, by columns, with gaps, and with one row repeated."""
    rows, columns = x.shape
    gapped = torch.zeros(rows + 1, 2 * columns + 3, dtype=x.dtype)[1:, 3::2].copy_(x)
    return [x, x.t().contiguous().t(), gapped, x[:1].expand(rows, columns)]


def copy_of(args, device=None):
    """Fresh arguments with the same strides, offsets and sharing of memory."""
    storages = {}

    def copy(arg):
        if not isinstance(arg, torch.Tensor):
            return arg
        storage = arg.untyped_storage()
        empty = torch.empty(0, dtype=arg.dtype, device=device or arg.device)
        fresh = empty.new_empty(storage.nbytes(), dtype=torch.uint8).untyped_storage()
        fresh = storages.setdefault(storage.data_ptr(), fresh.copy_(storage))
        return empty.set_(fresh, arg.storage_offset(), arg.shape, arg.stride())

    return [copy(arg) for arg in args]


def resized(arg, resize):
    """The tensor with `resize` applied to each size above 1. It repeats its values, and keeps the
    order of its dimensions in memory and their gaps."""
    if not isinstance(arg, torch.Tensor) or arg.numel() < 2:
        return copy_of([arg])[0]
    sizes = [size if size == 1 else resize(size) for size in arg.shape]
    strides, values = list(arg.stride()), arg
    old_reach = new_reach = 0
    for dim in sorted(range(arg.dim()), key=lambda dim: (arg.stride(dim), arg.size(dim))):
        if arg.stride(dim) == 0:
            values = values.narrow(dim, 0, 1)
            continue
        strides[dim] = new_reach + max(arg.stride(dim) - old_reach, 0)
        old_reach, new_reach = arg.stride(dim) * arg.size(dim), strides[dim] * sizes[dim]
        values = values.index_select(dim, torch.arange(sizes[dim]) % arg.size(dim))
    memory = torch.empty_strided(values.shape, strides, dtype=arg.dtype).copy_(values)
    return memory.as_strided(sizes, strides)


def assert_same_tensors(got, want, **tolerance):
    torch.testing.assert_close(got, want, equal_nan=True, check_stride=True, **tolerance)


def eager_accepts(fn, *args):
    try:
        fn(*copy_of(args))  # first, since on a GPU a bad index ends the process's use of it
        if backends.current.device.type != "cpu":
            fn(*copy_of(args, backends.current.device))
    except (RuntimeError, TypeError, IndexError):
        return False
    return True
