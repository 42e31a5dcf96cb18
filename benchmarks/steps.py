"""What the workloads share: sizes per device and the builders of a `Step`."""

import importlib.util
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

type Jit = Callable[..., Any]
type Device = torch.device
type Inputs = Sequence[tuple[Any, ...]]


@dataclass(frozen=True)
class Step:
    run: Callable[[], Any]
    period: int  # how many runs it takes to see every input once
    stateful: bool  # whether a result depends on earlier runs; if not, it is checked after timing
    tolerance: float | None  # allowed error relative to a result's largest value; None: by dtype
    streamed_inputs: tuple[Tensor, ...] = ()  # of a streaming kernel, which reads each of them once


class UnavailableError(Exception):
    """The workload cannot run in this environment, and is skipped."""


def require(*modules: str, remedy: str) -> None:
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise UnavailableError(f"needs {' and '.join(missing)}; {remedy}")


def pick[T](device: Device, cpu: T, cuda: T) -> T:
    return cuda if device.type == "cuda" else cpu


def precision(device: Device) -> torch.dtype:
    """The dtype a user would run inference in."""
    return pick(device, torch.float32, torch.bfloat16)


def randn(device: Device, *shape: int) -> Tensor:
    return torch.randn(shape, device=device, dtype=precision(device))


def randint(device: Device, high: int, *shape: int) -> Tensor:
    return torch.randint(high, shape, device=device)


def random_edges(device: Device, nodes: int, edges: int) -> Tensor:
    return randint(device, nodes, 2, edges)


def deployed[M: nn.Module](model: M, device: Device, dtype: torch.dtype | None = None) -> M:
    return model.to(device, dtype or precision(device)).eval()


def calibrated(model: nn.Module, size: int) -> nn.Module:
    """Give batch norms real statistics; with the initial ones, activations fade to nothing."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model.train()(torch.randn(4, 3, size, size))
    return model


def cycle(
    fn: Callable[..., Any],
    inputs: Inputs,
    *,
    stateful: bool = False,
    tolerance: float | None = None,
) -> Step:
    """A step that calls `fn` with each tuple of arguments in turn."""
    upcoming = itertools.cycle(inputs).__next__
    return Step(lambda: fn(*upcoming()), len(inputs), stateful, tolerance)


def streaming(fn: Callable[..., Any], inputs: Inputs) -> Step:
    """A step whose floor is the time to read its inputs and write its results, in order."""
    return replace(cycle(fn, inputs), streamed_inputs=inputs[0])


def inference(fn: Callable[..., Any], inputs: Inputs) -> Step:
    def call(*args: Any) -> Any:
        with torch.no_grad():
            return fn(*args)

    return cycle(call, inputs)


def training(
    loss_of: Callable[..., Tensor],
    optimizer: torch.optim.Optimizer,
    batches: Inputs,
    device: Device,
    *,
    mixed: bool = True,
    tolerance: float = 2e-4,
) -> Step:
    """Forward, backward and update. A wrong gradient shows in the losses of later steps."""
    mixed = mixed and device.type == "cuda"

    def iterate(*batch: Any) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return cycle(iterate, batches, stateful=True, tolerance=3e-2 if mixed else tolerance)
