"""The arguments of a program, which differ from turn to turn.

`program_name(x, s)` is compiled as it stands, and called with a 2 x 3 tensor and a `State`. What it
returns, prints and does to its arguments must be what it does in eager. A test that has to change
other state between calls is a `scenario_name(jit)` instead (see `differential.Twins`).
"""

import torch


class State:
    def __init__(self, turn):
        self.n = (2, 3, 2, 5)[turn]
        self.rate = (0.5, 0.5, -1.25, 3.0)[turn]
        self.flag = (True, False, False, True)[turn]
        self.name = ("a", "b", "a", "missing")[turn]
        self.maybe = (None, torch.rand(3), torch.rand(3), None)[turn]
        self.numbers = [[3, 1, 2], [3, 1, 2], [0, 7, 4], [5, 6, 9, 1]][turn]
        self.tensors = [torch.rand(3) for _ in range((2, 2, 3, 2)[turn])]
        self.table = {key: torch.rand(3) for key in ("ab", "ab", "ba", "abc")[turn]}
        self.index = torch.tensor([0, (1, 1, 0, 9)[turn]])  # at last out of range for x
        self.log = []


def as_scenario(program):
    def scenario(jit):
        fast = jit(program)

        def step(turn):
            x = (torch.rand(2, 3) + 0.5) * (1, 1, -1, -1)[turn]
            state = State(turn)
            return fast(x, state), x, vars(state)

        return step

    return scenario


def error_of(fn, *args):
    """What the call returns, or else a description of what it raises."""
    try:
        return fn(*args)
    except Exception as error:
        return described(error)


def described(error):
    if error is None:
        return None
    return type(error).__name__, str(error), described(error.__context__)
