"""Operators that do something on replay which they did not do while they were recorded."""

import warnings

import pytest
import torch

import framejit
from differential import assert_captured, assert_same

aten = torch.ops.aten


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize(
    "select",
    [
        lambda x, out: torch.masked_select(x, x > 0, out=out),
        lambda x, out: aten.index.Tensor_out(x, [x > 0], out=out),
        lambda x, out: aten.bincount.out(x.abs(), out=out),
    ],
    ids=["masked_select", "index", "bincount"],
)
def test_an_out_argument_that_fitted_is_resized_by_other_data(select):
    def fn(x, out):
        select(x, out)
        return out * 2, out.shape

    fast = framejit.compile(fn)
    for values in [1, 1, 0, 0], [0, 1, 0, 1], [1, 2, 3, 4], [0, 0, 0, 0]:
        x = torch.tensor(values)
        assert_same(fast(x, x.new_zeros(2)), fn(x, x.new_zeros(2)))
    assert_captured()


def test_a_warning_that_only_a_replay_gives_has_eagers_words():
    def real_part(x):
        return x.to(torch.float32)

    def warnings_of(fn):
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            fn(torch.ones(2, dtype=torch.complex64))
        return [(warning.category, str(warning.message)) for warning in warned]

    fast = framejit.compile(real_part)
    warnings_of(real_part)  # It warns once in a process.
    assert warnings_of(fast) == []
    torch.set_warn_always(True)
    try:
        assert warnings_of(fast) == warnings_of(real_part) != []
    finally:
        torch.set_warn_always(False)
    assert_captured()
