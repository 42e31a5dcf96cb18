"""Seeded random pairings of operator, dtypes, sizes and strides.

Instruction selection differs with each element width, vector length and tail, and no list written
by hand covers them. Values are small whole numbers, so results are exact.
"""

import os
import random

import pytest
import torch

from kernel_checks import check
from kernel_inputs import DTYPES, EXACT, eager_accepts

DRAWS = int(os.environ.get("FRAMEJIT_TEST_PROGRAMS", "150"))
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 18, 24, 31, 32, 33, 49, 64, 65, 97, 129, 256]
OPERATIONS = [
    lambda x, y, index: x + y,
    lambda x, y, index: (x * y[:1]).to(y.dtype),
    lambda x, y, index: torch.where(x > y, x, y[:, :1]),
    lambda x, y, index: (x == y) | (x < 2),
    lambda x, y, index: (x.float() * 2).to(y.dtype),
    lambda x, y, index: x.long() // (y.long() + 1),
    lambda x, y, index: torch.maximum(x.flip(1), y.flip(0)),
    lambda x, y, index: torch.stack([x, y], -1),
    lambda x, y, index: torch.cat([x, y], 1).amax(1),
    lambda x, y, index: (x.sum(0), y.sum(1), x.sum()),
    lambda x, y, index: (x.amin(0), y.amax(1), (x > 3).any(0), (y < 4).all(1)),
    lambda x, y, index: (x.argmax(0), y.argmin(1)),
    lambda x, y, index: x - y.amax(1, keepdim=True),
    lambda x, y, index: x[:, index] * y,
    lambda x, y, index: x.index_add(1, index, y.to(x.dtype)),
    lambda x, y, index: x.triu(1),
    lambda x, y, index: x.copy_(y),
    lambda x, y, index: x.masked_fill_(y > 2, 1),
    lambda x, y, index: x[:, 1:].copy_(x[:, :-1].clone()),
]


def draw_matrix(draw, rows, columns):
    """It ends where its storage does, and any gaps hold values that must stay."""
    step, margin = draw.choice([(1, 0), (1, 0), (1, 3), (2, 0), (3, 1), (4, 0), (5, 0)])
    is_by_columns = draw.random() < 0.25
    if is_by_columns:
        rows, columns = columns, rows
    whole = torch.randint(5, (rows, margin + (columns - 1) * step + 1)).to(draw.choice(DTYPES))
    matrix = whole[:, margin::step]
    return whole, matrix.t() if is_by_columns else matrix


@pytest.mark.parametrize("seed", range(DRAWS))
def test_random_pairing(backend, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    rows, columns = draw.choice(LENGTHS), draw.choice(LENGTHS)
    (whole, x), (_, y) = (draw_matrix(draw, rows, columns) for _ in range(2))
    arguments = x, y, torch.randint(columns, (columns,))
    chosen = [fn for fn in draw.sample(OPERATIONS, 3) if eager_accepts(fn, *arguments)]

    def apply_all(whole, x, y, index):
        return [fn(x, y, index) for fn in chosen]

    check(apply_all, whole, *arguments, dispatched=None, **EXACT)
