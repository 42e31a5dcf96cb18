"""Train a SplineConv network with voxel pooling, eagerly and compiled, and compare the runs.

Run it with `make spline`, which builds the C++ extensions that it needs.
"""

import argparse
import copy
import sys
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import SplineConv, max_pool, max_pool_x, voxel_grid
from torch_geometric.transforms import Cartesian

import framejit

SIDE = 28  # of the square that holds a graph's points
POINTS = 75
NEIGHBOURS = 8
CLASSES = 10
CPU_WARNING = ".*non-optimized CPU version"  # which SplineConv gives in every call
WARM_UP = 10  # steps that may record
TOLERANCE = 2e-4  # relative, on every loss
SETTINGS: dict[str, dict[str, Any]] = {
    "fullgraph, static": {"fullgraph": True, "dynamic": False},
    "defaults": {},
}

with_edge_offsets = Cartesian(cat=False)


class SplineNet(nn.Module):
    def __init__(self, dropout: float = 0.5) -> None:
        super().__init__()
        self.fine = SplineConv(1, 32, dim=2, kernel_size=5)
        self.medium = SplineConv(32, 64, dim=2, kernel_size=5)
        self.coarse = SplineConv(64, 64, dim=2, kernel_size=5)
        self.classifier = nn.Sequential(
            nn.Linear(4 * 64, 128), nn.ELU(), nn.Dropout(dropout), nn.Linear(128, CLASSES)
        )

    @staticmethod
    def convolve(layer: nn.Module, data: Data) -> None:
        data.x = F.elu(layer(data.x, data.edge_index, data.edge_attr))

    @staticmethod
    def coarsen(data: Data, voxel_side: int) -> Data:
        """Merges the points of each voxel. How many remain depends on the data."""
        voxels = voxel_grid(data.pos, voxel_side, data.batch, start=0, end=SIDE)
        data.edge_attr = None
        return max_pool(voxels, data, transform=with_edge_offsets)

    def forward(self, data: Data) -> Tensor:
        self.convolve(self.fine, data)
        data = self.coarsen(data, 5)
        self.convolve(self.medium, data)
        data = self.coarsen(data, 7)
        self.convolve(self.coarse, data)
        quarters = voxel_grid(data.pos, SIDE // 2, data.batch, start=0, end=SIDE - 0.01)
        features, _ = max_pool_x(quarters, data.x, data.batch, size=4)
        return F.log_softmax(self.classifier(features.view(-1, 4 * 64)), dim=1)


def random_graph() -> Data:
    """Scattered points, joined to their nearest. The label is how bright they are."""
    label = torch.randint(CLASSES, (1,))
    places = torch.rand(POINTS, 2) * (SIDE - 0.1)
    brightness = (label + torch.rand(POINTS, 1)) / CLASSES
    sources = torch.cdist(places, places).argsort(dim=1)[:, 1 : NEIGHBOURS + 1]
    targets = torch.arange(POINTS)[:, None].expand_as(sources)
    edges = torch.stack([sources, targets]).flatten(1)
    return with_edge_offsets(Data(x=brightness, edge_index=edges, y=label, pos=places))


def random_batch(graphs: int) -> Batch:
    return Batch.from_data_list([random_graph() for _ in range(graphs)])


@dataclass
class Run:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    recordings: list[int] = field(default_factory=list)

    def train_on(self, batch: Batch) -> None:
        torch.manual_seed(len(self.losses))  # every run drops the same units
        batch = copy.copy(batch)  # the model assigns to it
        recorded, start = framejit.stats()["recordings"], time.perf_counter()
        self.optimizer.zero_grad()
        loss = F.nll_loss(self.model(batch), batch.y)
        loss.backward()
        self.optimizer.step()
        self.seconds.append(time.perf_counter() - start)
        self.recordings.append(framejit.stats()["recordings"] - recorded)
        self.losses.append(loss.item())


def start_run(initial: nn.Module, settings: dict[str, Any] | None = None) -> Run:
    model = copy.deepcopy(initial)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    return Run(model if settings is None else framejit.compile(model, **settings), optimizer)


def report(name: str, run: Run, eager: Run) -> list[str]:
    """Prints how a compiled run went, and returns what is wrong with it."""
    error = (torch.tensor(run.losses) / torch.tensor(eager.losses) - 1).abs().max().item()
    late = sum(run.recordings[WARM_UP:])
    # Both ran each batch one after the other, so their ratio cancels its size and the load.
    ratios = (torch.tensor(eager.seconds) / torch.tensor(run.seconds))[WARM_UP:]
    print(
        f"{name}: {ratios.median():.2f}x eager's speed; losses within {error:.1e} of eager's; "
        f"{sum(run.recordings[:WARM_UP])} traces in the first {WARM_UP} steps, {late} after them"
    )
    checks = {
        "the losses do not follow eager's": error <= TOLERANCE,
        "nothing was recorded": any(run.recordings),
        "recording did not stop": late == 0,
    }
    return [f"{name}: {fault}" for fault, passed in checks.items() if not passed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60, help="each has a new batch")
    parser.add_argument("--graphs", type=int, default=4, help="in a batch")
    parser.add_argument("--explain", action="store_true", help="print framejit's reports")
    arguments = parser.parse_args()
    if arguments.steps <= WARM_UP or arguments.graphs < 1:
        parser.error(f"give more than {WARM_UP} steps and at least one graph")

    warnings.filterwarnings("ignore", CPU_WARNING)
    torch.manual_seed(0)
    initial = SplineNet()
    batches = [random_batch(arguments.graphs) for _ in range(arguments.steps)]
    eager = start_run(initial)
    compiled = {name: start_run(initial, settings) for name, settings in SETTINGS.items()}
    runs = [eager, *compiled.values()]
    for step, batch in enumerate(batches):
        for turn in range(len(runs)):
            runs[(step + turn) % len(runs)].train_on(batch)

    pooled = {SplineNet.coarsen(copy.copy(batch), 5).edge_index.shape for batch in batches}
    print(f"{len(batches)} batches, which the first pooling leaves with {len(pooled)} edge counts")
    print(
        f"eager: {1e3 * torch.tensor(eager.seconds).median():.1f} ms a step; "
        f"the loss goes from {eager.losses[0]:.3f} to {eager.losses[-1]:.3f}"
    )
    faults = [fault for name, run in compiled.items() for fault in report(name, run, eager)]
    if framejit.stats()["fallbacks"]:
        faults.append("a frame was handed to CPython")
    if arguments.explain:
        print(*(framejit.explain(run.model) for run in compiled.values()), sep="\n")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
