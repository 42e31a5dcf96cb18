"""Seeded random programs of views, writes, reductions and dispatcher calls.

Their arithmetic is on integers, so any difference from eager is a fault.
"""

import math
import os
import random

import pytest
import torch

from kernel_checks import check
from kernel_inputs import EXACT, copy_of

PROGRAMS = int(os.environ.get("FRAMEJIT_TEST_PROGRAMS", "150"))
SHAPES = [(4, 6), (6, 4), (2, 3, 4), (24,), (6, 6), (4, 36), (16, 16), (3, 2, 20), (96, 256)]


class ProgramWriter:
    """Runs each line as it writes it, to learn the sizes and to drop what eager rejects."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        torch.manual_seed(seed)
        shape = self.random.choice(SHAPES)
        self.inputs = [torch.randint(-9, 10, shape, dtype=torch.int32) for _ in range(3)]
        self.inputs[2] = self.inputs[2].transpose(0, -1).contiguous().transpose(0, -1)
        if self.random.random() < 0.3:
            self.inputs[1] = torch.stack(self.inputs, -1)[..., 1]
        self.values = {f"x{i}": tensor for i, tensor in enumerate(copy_of(self.inputs))}
        self.lines = []

    def pick(self, like=None):
        names = [
            name
            for name, value in self.values.items()
            if like is None or broadcasts_to(value.shape, self.values[like].shape)
        ]
        return self.random.choice(names[-3:] if self.random.random() < 0.5 else names)

    def view(self, x, shape, dim):
        size, count = shape[dim], math.prod(shape)
        start = self.random.randrange(size)
        rows = self.random.choice([n for n in range(1, 25) if count % n == 0])
        return [
            f"{x}.transpose({dim}, -1)",
            f"{x}.narrow({dim}, {start}, {self.random.randint(1, size - start)})",
            f"{x}.select({dim}, {start})",
            f"{x}.chunk(2, {dim})[{self.random.randint(0, 1)}]",
            f"{x}[..., {self.random.randint(0, 1)}::2]",
            f"{x}.reshape({rows}, -1)",
            f"{x}.reshape(-1, {rows})",
            f"{x}.flatten()",
            f"{x}.diagonal()",
            f"{x}.unsqueeze({dim})",
        ]

    def computation(self, x, shape, dim):
        y = self.pick(like=x)
        index = f"({y}.flatten()[:5] % {shape[dim]}).long()"
        return [
            f"{x} + {y}",
            f"{x} * {y} - 3",
            f"torch.where({x} > {y}, {x}, 1 - {y})",
            f"{x}.clone()",
            f"{x}.contiguous()",
            f"{x}.sum({dim}, keepdim=True, dtype=torch.int32)",
            f"{x} - {x}.amax({dim}, keepdim=True)",
            f"{x}.argmax({dim}).int()",
            f"torch.cat([{x}, {y}.expand_as({x}) + 1], {dim})",
            f"{x}.flip({dim})",
            f"{x}.index_select({dim}, {index})",
            f"{x}.index_add({dim}, {index}, {x}.index_select({dim}, {index}))",
            f"{x}.unfold({dim}, 2, 1) + 1",
            f"torch.zeros_like({x})",
            f"({x}.to(torch.int8) * {y}.to(torch.uint8)).int()",
            f"({x} % 5).float().sum({dim}).int()",
            f"torch.stack([{x}, -{x}], {dim})",
            f"torch.nn.functional.pad({x}, (1, 2), value=3)",
            f"{x}.roll(1, {dim})",
            f"{x}.sum().int() + {x}",
            f"{x}.cumsum({dim}, dtype=torch.int32)",
        ]

    def write(self, x, dim):
        y = self.pick(like=x)
        return [
            f"{x}.add_({y})",
            f"{x}.mul_({y} + 1)",
            f"{x}.copy_({y}.clone())",
            f"{x}.copy_({x}.flip({dim}))",
            f"{x}.sub_({x}.amin({dim}, keepdim=True))",
            f"{x}.fill_(7)",
            f"{x}.neg_()",
            f"{x}.index_add_({dim}, {x}.new_zeros(1).long(), {x}.narrow({dim}, 0, 1) * 2)",
            f"{x}.cumsum_({dim})",
        ]

    def add_line(self):
        x = self.pick()
        shape = self.values[x].shape
        if not shape or not 0 < math.prod(shape) < 100_000:
            return
        dim = self.random.randrange(len(shape))
        kinds = self.view(x, shape, dim), self.computation(x, shape, dim), self.write(x, dim)
        expression = self.random.choice(self.random.choices(kinds, weights=(3, 4, 3))[0])
        try:
            value = eval(expression, {"torch": torch}, self.values)
        except (RuntimeError, IndexError):
            return
        name = f"x{len(self.values)}"
        self.values[name] = value
        self.lines.append(f"{name} = {expression}")

    def source(self):
        for _ in range(self.random.randint(4, 24)):
            self.add_line()
        results = ", ".join(self.pick() for _ in range(3))
        return "\n    ".join(["def program(x0, x1, x2):", *self.lines, f"return {results}"])


def broadcasts_to(sizes, target):
    pairs = zip(reversed(sizes), reversed(target), strict=False)
    return len(sizes) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program(backend, seed):
    writer = ProgramWriter(seed)
    source = writer.source()
    print(source)
    scope = {"torch": torch}
    exec(source, scope)
    check(scope["program"], *writer.inputs, dispatched=None, **EXACT)
