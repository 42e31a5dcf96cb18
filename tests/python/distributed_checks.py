"""What each rank runs for test_distributed.py: every check, against eager on the same ranks."""

import contextlib
import copy
import datetime
import json
import os
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

import framejit
from differential import assert_same, eager, stats_since
from framejit import _C

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}
WARM_UP = 8
STEPS = 12


def compiled(function):
    return framejit.compile(function, fullgraph=True)


def follow_eager(make_step):
    """`make_step(jit)` gives a function of the step's number. The last steps must only replay."""

    def run(jit):
        torch.manual_seed(0)
        step = make_step(jit)
        torch.manual_seed(1 + dist.get_rank())
        results = []
        for number in range(STEPS):
            if number == WARM_UP:
                warm = framejit.stats()
            results.append(copy.deepcopy(step(number)))
        return results, stats_since(warm)

    expected, _ = run(eager)
    actual, late = run(compiled)
    assert_same(actual, expected, **TOLERANCE)
    assert late["replays"] >= late["calls"] >= STEPS - WARM_UP, late
    assert late["recordings"] == 0, late
    assert framejit.stats()["graphs"] > 0
    return actual


def assert_ranks_agree(tensors):
    for tensor in tensors:
        copies = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
        dist.all_gather(copies, tensor)
        assert torch.equal(*copies)


def network():
    return nn.Sequential(
        nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.2), nn.Linear(16, 4)
    )


def loss_of(model, *arguments):
    return (model(torch.randn(6, 8), *arguments) - torch.randn(6, 4)).square().mean()


def trainer(model, backward=lambda model, number: loss_of(model).backward()):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(number):
        optimizer.zero_grad()
        backward(model, number)
        optimizer.step()
        return [parameter.detach() for parameter in model.parameters()]

    return step


def compile_inside(jit, model, **options):
    return DDP(jit(model), **options)


def compile_outside(jit, model, **options):
    return jit(DDP(model, **options))


def ddp_ends_with_eagers_weights(wrap):
    weights = follow_eager(lambda jit: trainer(wrap(jit, network())))
    assert_ranks_agree(weights[-1])
    assert not torch.equal(weights[0][0], weights[-1][0])
    assert framejit.stats()["recorded_ops"] >= len(network())


def ddp_broadcasts_buffers(wrap):
    def make_step(jit):
        model = wrap(jit, nn.Sequential(nn.BatchNorm1d(8), network()))
        train = trainer(model)
        return lambda number: (train(number), list(model.buffers()))

    follow_eager(make_step)


def ddp_accumulates_under_no_sync(wrap):
    def make_step(jit):
        model = wrap(jit, network(), gradient_as_bucket_view=True)

        def step(number):
            if number % 3 == 0:
                model.zero_grad()
            with contextlib.nullcontext() if number % 3 == 2 else model.no_sync():
                loss_of(model).backward()
            return [parameter.grad for parameter in model.parameters()]

        return step

    gradients = follow_eager(make_step)
    assert_ranks_agree(gradients[-1])
    local = gradients[-2][0]
    total = local.clone()
    dist.all_reduce(total)
    assert not torch.allclose(total, 2 * local)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleDict({name: network() for name in ("even", "odd", "idle")})

    def forward(self, x, name):
        outputs = {name: expert(x) for name, expert in self.experts.items()}
        return outputs[name]


def ddp_finds_unused_parameters(wrap):
    def backward(model, number):
        # The ranks choose alike in some steps, and differently in others.
        loss_of(model, "odd" if (number >> dist.get_rank()) % 2 else "even").backward()

    def make_step(jit):
        model = wrap(jit, Experts(), find_unused_parameters=True)
        train = trainer(model, backward)
        return lambda number: (train(number), [p.grad is None for p in model.parameters()])

    weights, is_unused = follow_eager(make_step)[-1]
    assert_ranks_agree(weights)
    assert any(is_unused)


class TwoHeads(nn.Module):
    """Only `both` is compiled, so its trace cannot know that one result is dropped."""

    def __init__(self, jit):
        super().__init__()
        self.trunk, self.scales = network(), nn.ParameterList(torch.randn(4) for _ in range(2))
        self.both = jit(self.both)

    def both(self, x):
        features = self.trunk(x).tanh()
        return [(features * scale).sin() for scale in self.scales]

    def forward(self, x):
        return self.both(x)[0]


def ddp_leaves_a_dropped_head_without_gradient():
    def make_step(jit):
        model = DDP(TwoHeads(jit), find_unused_parameters=True)
        train = trainer(model)
        return lambda number: (train(number), [p.grad is None for p in model.module.scales])

    assert follow_eager(make_step)[-1][1] == [False, True]


def ddp_takes_a_static_graph(wrap):
    weights = follow_eager(lambda jit: trainer(wrap(jit, network(), static_graph=True)))
    assert_ranks_agree(weights[-1])


def nodes_that_feed(parameter, root):
    seen, pending = {root}, [root]
    while pending:
        node = pending.pop()
        for successor, _ in node.next_functions:
            if getattr(successor, "variable", None) is parameter:
                yield node
            elif successor is not None and successor not in seen:
                seen.add(successor)
                pending.append(successor)


def deep_network():
    """Of 64 MiB, which is three of DDP's buckets at their default size."""
    return nn.Sequential(*(part for _ in range(16) for part in (nn.Linear(1024, 1024), nn.Tanh())))


def buckets_before_first_layer(model):
    """How many buckets are ready before the node that has the first layer's gradient starts."""
    ready, counts = [], []

    def note_bucket(state, bucket):
        ready.append(bucket.index())
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done

    model.register_comm_hook(None, note_bucket)
    _, first_bias, *_ = model.parameters()
    for _ in range(4):  # DDP settles its buckets in the second.
        ready.clear()
        loss = model(torch.randn(2, 1024)).sum()
        (node,) = nodes_that_feed(first_bias, loss.grad_fn)
        node.register_prehook(lambda gradients: counts.append(len(ready)))
        loss.backward()
    return counts[-1], len(ready)


def ddp_buckets_are_ready_during_backward(wrap):
    early, total = buckets_before_first_layer(wrap(compiled, deep_network()))
    assert framejit.stats()["replays"] >= 2
    assert total >= 3
    assert early >= total - 2, (early, total)


class OneNode(torch.autograd.Function):
    @staticmethod
    def forward(context, model, x, *parameters):
        with torch.enable_grad():
            context.output, context.parameters = model(x), parameters
        return context.output.detach()

    @staticmethod
    def backward(context, gradient):
        return None, None, *torch.autograd.grad(context.output, context.parameters, gradient)


class AsOneNode(nn.Sequential):
    def forward(self, x):
        return OneNode.apply(super().forward, x, *self.parameters())


def one_node_would_hold_back_every_bucket():
    """Shows that the check above can fail."""
    early, total = buckets_before_first_layer(DDP(AsOneNode(*deep_network())))
    assert total >= 3
    assert early == 0


def whole_ddp_step_is_compiled():
    def make_step(jit):
        train = jit(trainer(DDP(network())))
        return lambda number: train(None)

    assert_ranks_agree(follow_eager(make_step)[-1])


def follow_eager_on_vectors(function):
    def make_step(jit):
        fast = jit(function)

        def step(number):
            x = torch.randn(4)
            return fast(x), x

        return step

    return follow_eager(make_step)


def collectives_keep_their_order():
    def exchange(x):
        total, largest = x * 2, x + 1
        before = total.sin()
        dist.all_reduce(total)
        largest += total
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        half = largest[2:]
        dist.broadcast(x, src=1)
        half.mul_(x[:2] + dist.get_rank())
        parts = [torch.empty(4), torch.empty(4)]
        dist.all_gather(parts, largest)
        dist.barrier()
        swapped = torch.empty(4)
        dist.all_to_all_single(swapped, before)
        return before, total.sin(), parts[0] - parts[1], swapped + 1

    results = follow_eager_on_vectors(exchange)
    assert_ranks_agree(results[-1][0][1:3])


def unused_collectives_still_run():
    """Rank 0 ignores what it takes part in, and equal calls must not be merged."""

    def exchange(x):
        first, second = x * 2, x * 2
        dist.all_reduce(first)
        dist.all_reduce(second, dist.ReduceOp.MIN)
        sums = [functional.all_reduce(x, "sum", dist.group.WORLD) for _ in range(2)]
        for total in sums:
            functional.wait_tensor(total)
        return x.cos() if dist.get_rank() == 0 else first * second + sums[0] * sums[1]

    follow_eager_on_vectors(exchange)


def asynchronous_collectives_are_awaited():
    def exchange(x):
        total, received = x.exp(), torch.zeros(4)
        peer = 1 - dist.get_rank()
        pending = [dist.all_reduce(total, async_op=True), dist.irecv(received, peer)]
        # These could reuse the memory of a temporary that is still being sent.
        pending.append(dist.isend(x * 3, peer))
        meanwhile = (x + 1).cumsum(0) * (x - 1).cumsum(0)
        for work in pending:
            work.wait()
        return total + meanwhile, received * 2

    follow_eager_on_vectors(exchange)


def functional_collectives_see_the_right_data():
    def exchange(x):
        y = x * 2
        total = functional.all_reduce(y, "sum", dist.group.WORLD)
        y.add_(1)
        gathered = functional.all_gather_tensor(total * y, 0, dist.group.WORLD)
        return (gathered.view(2, 4) + y).relu()

    follow_eager_on_vectors(exchange)


def collective_operators_are_awaited():
    """Without the wrapper class, only the order of the calls says when the data is there."""
    operators = torch.ops._c10d_functional

    def exchange(x):
        group = dist.group.WORLD.group_name
        total = operators.all_reduce(x * 2, "sum", group)
        largest = x + 1
        operators.all_reduce_(largest, "max", group)
        operators.wait_tensor(largest)
        operators.wait_tensor(total)
        return total * largest

    assert_ranks_agree([follow_eager_on_vectors(exchange)[-1][0]])


def mesh():
    return dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))


def sharded_trainer(model):
    train = trainer(model)
    return lambda number: [weight.full_tensor() for weight in train(number)]


def fsdp2_ends_with_eagers_weights(wrap):
    from torch.distributed.fsdp import fully_shard

    def make_step(jit):
        model, devices = nn.Sequential(network(), nn.Linear(4, 4)), mesh()
        for unit in (*model, model):
            if wrap is compile_inside and unit is not model:
                unit.forward = jit(unit.forward)
            fully_shard(unit, mesh=devices)
        return sharded_trainer(jit(model) if wrap is compile_outside else model)

    follow_eager(make_step)


def dtensor_operations_give_eagers_results():
    from torch.distributed.tensor import DTensor, Replicate, Shard

    devices = mesh()

    def compute(x):
        rows = DTensor.from_local(x.view(2, 2) * 2, devices, [Shard(0)])
        product = (rows.t() @ rows.sin()).redistribute(devices, [Replicate()])
        return product.to_local().relu() + rows.sum().full_tensor()

    assert_ranks_agree([follow_eager_on_vectors(compute)[-1][0]])


def tensor_parallel_ends_with_eagers_weights():
    from torch.distributed.tensor import parallel

    def make_step(jit):
        model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4), nn.Tanh())
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        return sharded_trainer(jit(parallel.parallelize_module(model, mesh(), plan)))

    follow_eager(make_step)


CHECKS = {
    f"{check.__name__}-{wrap.__name__}": (check, wrap)
    for check in (
        ddp_ends_with_eagers_weights,
        ddp_broadcasts_buffers,
        ddp_accumulates_under_no_sync,
        ddp_finds_unused_parameters,
        ddp_takes_a_static_graph,
        ddp_buckets_are_ready_during_backward,
        fsdp2_ends_with_eagers_weights,
    )
    for wrap in (compile_inside, compile_outside)
} | {
    check.__name__: (check,)
    for check in (
        one_node_would_hold_back_every_bucket,
        ddp_leaves_a_dropped_head_without_gradient,
        whole_ddp_step_is_compiled,
        collectives_keep_their_order,
        unused_collectives_still_run,
        asynchronous_collectives_are_awaited,
        functional_collectives_see_the_right_data,
        collective_operators_are_awaited,
        dtensor_operations_give_eagers_results,
        tensor_parallel_ends_with_eagers_weights,
    )
}


def main(folder, names):
    """Writes each check's traceback, or None, as it goes."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    _C.set_test_mode(strict=True)
    outcomes = {}
    for name in names:
        # With a group for each check, one that fails cannot leave the ranks out of step.
        dist.init_process_group(
            "gloo",
            store=dist.FileStore(str(folder / f"{name}.store"), size),
            rank=rank,
            world_size=size,
            timeout=datetime.timedelta(seconds=60),
        )
        framejit.reset()
        check, *arguments = CHECKS[name]
        try:
            check(*arguments)
            outcomes[name] = None
        except Exception:
            outcomes[name] = traceback.format_exc()
        (folder / f"rank-{rank}.json").write_text(json.dumps(outcomes))
        dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
