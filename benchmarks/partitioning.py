"""`python -m benchmarks.partitioning`: the global partitioner against torch's, and its scaling."""

import argparse
import gc
import operator
import signal
import time
from collections.abc import Callable, Mapping

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import OperatorSupportBase

from framejit.partition import split_by_support

aten = torch.ops.aten


def transformer(node_count: int) -> GraphModule:
    """Layers of ATen operators, with their weights as inputs, up to about that many nodes."""
    graph = Graph()
    x = graph.placeholder("x")
    first_operator = graph.call_function(aten.clone.default, (x,))

    def call(target: Callable[..., object], *args: object) -> Node:
        return graph.call_function(target, args)  # type: ignore[arg-type]

    def linear(x: Node) -> Node:
        with graph.inserting_before(first_operator):
            weight = graph.placeholder(f"weight_{len(graph.nodes)}")
        return call(aten.mm.default, x, call(aten.t.default, weight))

    def normalized(x: Node) -> Node:
        results = call(aten.native_layer_norm.default, x, [8], None, None, 1e-5)
        return call(operator.getitem, results, 0)

    x = first_operator
    while len(graph.nodes) < node_count:
        h = normalized(x)
        query, key, value = linear(h), linear(h), linear(h)
        scores = call(aten.mm.default, query, call(aten.t.default, key))
        weights = call(aten._softmax.default, call(aten.mul.Tensor, scores, 0.35), -1, False)
        x = call(aten.add.Tensor, x, linear(call(aten.mm.default, weights, value)))
        h = normalized(x)
        gate = call(aten.silu.default, linear(h))
        x = call(aten.add.Tensor, x, linear(call(aten.mul.Tensor, gate, linear(h))))
    graph.output((x,))
    return GraphModule({}, graph)


def is_supported(node: Node) -> bool:
    return node.op == "call_function" and node.target is not aten._softmax.default


class _Support(OperatorSupportBase):
    def is_node_supported(self, submodules: Mapping[str, torch.nn.Module], node: Node) -> bool:
        return is_supported(node)


def time_ours(node_count: int, rounds: int) -> tuple[float, int]:
    """The least CPU seconds, with the modules built, and the supported pieces."""
    gm, times = transformer(node_count), []
    for _ in range(rounds):
        gc.collect()
        start = time.process_time()
        count = sum(
            p.is_supported for p in split_by_support(gm, is_supported, strategy="global")[1]
        )
        times.append(time.process_time() - start)
    return min(times), count


def compare_with_peer(node_count: int, our_seconds: float, limit: float) -> None:
    def give_up(*_: object) -> None:
        raise TimeoutError

    def report(stage: str) -> None:
        seconds = time.process_time() - start
        print(f"  {stage}: {seconds:.1f} s, {seconds / our_seconds:.1f}x ours", flush=True)

    print(f"CapabilityBasedPartitioner, {node_count:,} nodes:")
    gm = transformer(node_count)
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, limit)
    start = time.process_time()
    try:
        partitioner = CapabilityBasedPartitioner(gm, _Support(), allows_single_node_partition=True)
        partitions = partitioner.propose_partitions()
        report(f"{len(partitions)} pieces chosen")
        partitioner.fuse_partitions(partitions)
        report("and built")
    except TimeoutError:
        report("stopped unfinished")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000, help="also a tenth, and ten times")
    parser.add_argument("--peer-limit", type=float, default=60, help="CPU seconds; 0 leaves it out")
    arguments = parser.parse_args()
    middle = arguments.nodes

    print("framejit's global strategy, choosing and building pieces, in CPU time:")
    seconds: dict[int, float] = {}
    for nodes, rounds in ((middle // 10, 5), (middle, 3), (middle * 10, 1)):
        previous = next(reversed(seconds.values()), None)
        seconds[nodes], count = time_ours(nodes, rounds)
        growth = f", {seconds[nodes] / previous:.1f}x the last" if previous else ""
        print(f"  {nodes:,} nodes: {seconds[nodes]:.3f} s, {count} pieces{growth}", flush=True)
    if arguments.peer_limit > 0:
        compare_with_peer(middle, seconds[middle], arguments.peer_limit)


if __name__ == "__main__":
    main()
