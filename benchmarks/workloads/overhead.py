"""Tensors so small that Python, dispatch and guards are the whole cost, on any device."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from benchmarks.steps import Device, Jit, Step, cycle, inference


def workload_tiny_add(jit: Jit, device: Device) -> Step:
    def add_one(x: Tensor) -> Tensor:
        return x + 1

    return cycle(jit(add_one), [(torch.randn(8, device=device),) for _ in range(2)])


def workload_deep_modules(jit: Jit, device: Device) -> Step:
    class Level(nn.Module):
        def __init__(self, inner: nn.Module) -> None:
            super().__init__()
            self.linear, self.relu, self.inner = nn.Linear(16, 16), nn.ReLU(), inner
            # Near the identity, so that the input still matters fifty levels down.
            nn.init.normal_(self.linear.weight, std=0.02)
            self.linear.weight.data += torch.eye(16)

        def forward(self, x: Tensor) -> Any:
            return self.inner(self.relu(self.linear(x)))

    model: nn.Module = nn.Identity()
    for _ in range(50):
        model = Level(model)
    inputs = [(torch.randn(1, 16, device=device),) for _ in range(2)]
    return inference(jit(model.to(device).eval()), inputs)


def workload_python_lstm_cell(jit: Jit, device: Device) -> Step:
    class LSTM(nn.Module):
        def __init__(self, width: int) -> None:
            super().__init__()
            self.from_input = nn.Linear(width, 4 * width)
            self.from_hidden = nn.Linear(width, 4 * width, bias=False)

        def cell(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
            enter, forget, fresh, leave = (self.from_input(x) + self.from_hidden(h)).chunk(4, 1)
            c = forget.sigmoid() * c + enter.sigmoid() * fresh.tanh()
            return leave.sigmoid() * c.tanh(), c

        def forward(self, sequence: Tensor) -> Any:
            h, c = torch.zeros_like(sequence[0]), torch.zeros_like(sequence[0])
            outputs = []
            for x in sequence:
                h, c = self.cell(x, h, c)
                outputs.append(h)
            return torch.stack(outputs), c

    inputs = [(torch.randn(32, 4, 32, device=device),) for _ in range(2)]
    return inference(jit(LSTM(32).to(device).eval()), inputs)


def workload_parametrized_linear(jit: Jit, device: Device) -> Step:
    class Symmetric(nn.Module):
        def forward(self, weight: Tensor) -> Any:
            return weight.triu() + weight.triu(1).T

    class Positive(nn.Module):
        def forward(self, bias: Tensor) -> Any:
            return F.softplus(bias)

    model = nn.Sequential()
    for _ in range(4):
        linear = nn.Linear(16, 16)
        parametrize.register_parametrization(linear, "weight", Symmetric())
        parametrize.register_parametrization(linear, "bias", Positive())
        model.extend([linear, nn.Tanh()])
    inputs = [(torch.randn(4, 16, device=device),) for _ in range(2)]
    return inference(jit(model.to(device).eval()), inputs)


def workload_mapping_batch(jit: Jit, device: Device) -> Step:
    class Store(Mapping[str, Any]):
        def __init__(self, fields: dict[str, Tensor]) -> None:
            self._fields = fields

        def __getitem__(self, key: str) -> Tensor:
            return self._fields[key]

        def __iter__(self) -> Iterator[str]:
            return iter(self._fields)

        def __len__(self) -> int:
            return len(self._fields)

    def field(name: str) -> Any:
        return property(lambda self: self.store[name] if name in self.store else None)  # noqa: SIM401

    class Batch:
        x, pos, mask, weight = map(field, ("x", "pos", "mask", "weight"))

        def __init__(self, **fields: Tensor) -> None:
            self.store = Store(fields)

    def summarise(batch: Batch) -> tuple[Tensor, ...]:
        centred = batch.pos - batch.pos.mean(0)
        features = batch.x * torch.exp(-centred.square().sum(1, keepdim=True))
        if batch.weight is not None:
            features = features * batch.weight
        features = features.masked_fill(~batch.mask, 0) * batch.store.get("scale", 0.5)
        return features.sum(0) / batch.mask.sum(), batch.x + features

    def make_batch() -> Batch:
        x, pos = torch.randn(32, 8, device=device), torch.randn(32, 3, device=device)
        return Batch(x=x, pos=pos, mask=torch.rand(32, 1, device=device) < 0.8)

    return cycle(jit(summarise), [(make_batch(),) for _ in range(3)])


def workload_physics_step(jit: Jit, device: Device) -> Step:
    """Damped pendulums on carts. Half of the inputs exceed the speed limit."""

    def advance(
        x: Tensor, v: Tensor, angle: Tensor, spin: Tensor, force: Tensor, dt: float = 0.01
    ) -> tuple[Tensor, ...]:
        for _ in range(4):
            sin, cos = angle.sin(), angle.cos()
            push = (force + 0.05 * spin * spin * sin - 0.1 * v) / 1.1
            torque = (9.81 * sin - cos * push) / (0.5 * (4 / 3 - cos * cos / 11))
            v = v + dt * (push - torque * cos / 22)
            spin = 0.999 * spin + dt * torque
            x, angle = x + dt * v, angle + dt * spin
            v = torch.where(x.abs() > 2.4, -0.8 * v, v)
            x = x.clamp(-2.4, 2.4)
        fastest = v.abs().max()
        if fastest > 10:
            v = v * (10 / fastest)
        return x, v, angle, spin, 0.55 * v * v + 0.49 * angle.cos()

    def make_state(speed: float) -> tuple[Tensor, ...]:
        x, v, angle, spin, force = (torch.randn(64, device=device) for _ in range(5))
        return x, speed * v, angle, spin, force

    return cycle(jit(advance), [make_state(speed) for speed in (1, 20, 0.5, 30)])


def workload_adam_step(jit: Jit, device: Device) -> Step:
    shapes = [(16, 16), (16,), (32, 16), (32,)] * 25
    params = [nn.Parameter(0.1 * torch.randn(shape, device=device)) for shape in shapes]
    optimizer = torch.optim.Adam(params, lr=1e-2)
    optimizer_step = jit(optimizer.step)

    def update(grads: list[Tensor]) -> list[nn.Parameter]:
        for param, grad in zip(params, grads):
            param.grad = grad
        optimizer_step()
        return params

    inputs = [([torch.randn_like(param) for param in params],) for _ in range(2)]
    return cycle(update, inputs, stateful=True)
