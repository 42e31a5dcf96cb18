"""Errors that operators raise after a write reach the right handler, and lose no effect."""

import torch


def windows(overlap):
    memory = torch.randn(8)
    return memory[:4], memory[1:5] if overlap else torch.randn(4)


def case_overlap_error_reaches_its_handler(jit):
    """`copy_` between overlapping tensors raises inside the `try` that surrounds it."""

    def move(target, source):
        try:
            target.copy_(source)
        except RuntimeError:
            target.copy_(source.clone())
        return target + 1

    move = jit(move)
    return [move(*windows(overlap)) for overlap in (False, False, False, True)]


def case_effects_before_an_overlap_error_are_kept(jit):
    """A list append that precedes a failing in-place operator has happened."""
    log = []

    def accumulate(total, part):
        log.append("start")
        total.add_(part)

    accumulate = jit(accumulate)
    for overlap in (False, False, False, True):
        try:
            accumulate(*windows(overlap))
        except RuntimeError:
            log.append("failed")
    return log


def case_overflowing_tensor_value_reaches_its_handler(jit):
    """`masked_fill` with a tensor value that does not fit raises inside the `try`."""

    def mask(steps, x, value):
        steps.add_(1)
        try:
            return x.masked_fill(x > 0, value)
        except RuntimeError:
            return x

    mask = jit(mask)
    steps = torch.zeros(1)
    return [mask(steps, torch.randn(4).half(), torch.tensor(v)) for v in (1.0, 1.0, 1.0, 1e9)]


def case_stale_view_error_reaches_its_handler(jit):
    """Autograd's complaint about a view made under `no_grad` is raised inside the `try`."""

    def double(steps, x):
        steps.add_(1)
        try:
            return x * 2
        except RuntimeError:
            return None

    double = jit(double)
    results = []
    for is_stale in (False, False, False, True):
        base = torch.randn(3, requires_grad=True) * 1
        with torch.set_grad_enabled(not is_stale):
            view = base[:]
        base.mul_(2)
        results.append(double(torch.zeros(1), view))
    return results


def case_call_that_always_raises(jit):
    """A call that ends in an exception is replayed rather than recorded again each time."""
    log = []

    def refuse(x):
        log.append(x * 2)
        raise ValueError("refused")

    refuse = jit(refuse)
    for _ in range(5):
        try:
            refuse(torch.randn(2))
        except ValueError as error:
            log.append(str(error))
    return log
