"""`class` statements, `inspect.signature` and `copy.copy` amid tensor work do not stop a trace.

These run too many instructions for programs/, where every guard is forced.
"""

import copy
import inspect
import weakref

import pytest
import torch

import framejit
from differential import Twins, assert_captured, assert_same, stats_since
from forced_exits import GuardSampler, force_exits_in_scenario
from framejit import _C
from programs._state import as_scenario


def class_statement(x, s):
    y = x.sin()

    class Shifted:
        shift = y * s.n

        def apply(self, value):
            return value + self.shift

    return Shifted().apply(y).cos(), Shifted.__qualname__


def class_statement_with_computed_bases(x, s):
    y = x + 1

    class Merged(type(s), dict if s.flag else list):
        pass

    return y * 2, [base.__name__ for base in Merged.__mro__]


def affine(x, scale, shift=1.0, *rest, clamp=False, **options):
    return x * scale + shift


def signature_follows_changed_defaults(jit):
    def target(x, scale=2.0, *, shift=1.0):
        return x * scale + shift

    @jit
    def call_with_doubled_defaults(x):
        parameters = list(inspect.signature(target).parameters.items())[1:]
        return target(x, **{name: 2 * parameter.default for name, parameter in parameters})

    def step(turn):
        target.__defaults__ = (2.0 + turn % 2,)
        target.__kwdefaults__["shift"] = 1.0 + turn // 2
        return call_with_doubled_defaults(torch.rand(3))

    return step


def signature_binds_arguments(x, s):
    bound = inspect.signature(affine).bind(x.exp(), s.rate, clamp=s.flag)
    bound.apply_defaults()
    return affine(*bound.args, **bound.kwargs), list(bound.arguments)


def shallow_copies(x, s):
    twin = copy.copy(s)
    twin.n, twin.table = s.n + 1, copy.copy(s.table)
    twin.table["x"] = x * twin.n
    twin.log.append(s.n)
    return twin.table, twin.tensors is s.tensors, copy.copy(s.numbers) is s.numbers


class Record:
    """Copies itself, and keeps its fields in a store that refers back to it."""

    def __init__(self, values, groups, note=None):
        vars(self)["store"] = {"values": values, "groups": groups, "owner": weakref.ref(self)}

    def __getattr__(self, name):
        return self.store[name]

    def __setattr__(self, name, value):
        self.store[name] = value

    def __copy__(self):
        twin = type(self).__new__(type(self))
        vars(twin)["store"] = copy.copy(self.store) | {"owner": weakref.ref(twin)}
        return twin


class MixesInRecord(type):
    """Makes a class in every call, and fills in required arguments from a signature."""

    def __call__(cls, **fields):
        class Resolver(type(cls), type(Record)):
            pass

        if "MixedRecord" not in globals():
            globals()["MixedRecord"] = Resolver("MixedRecord", (cls, Record), {})
        for name, parameter in list(inspect.signature(Record.__init__).parameters.items())[1:]:
            if parameter.default is inspect.Parameter.empty:
                fields.setdefault(name, None)
        return super(MixesInRecord, globals()["MixedRecord"]).__call__(**fields)


class Pooled(metaclass=MixesInRecord):
    pass


def pool(record):
    """How many rows it gives depends on the data."""
    kept, group = record.groups.unique(return_inverse=True)
    sums = record.values.new_zeros(len(kept), 3).index_add(0, group, record.values)
    pooled = copy.copy(Pooled(values=sums.tanh()))
    pooled.groups = kept // 3
    return pooled


def record_rebuilt_through_a_metaclass(x, s):
    pooled = pool(Record(x, s.index))
    return pooled.values, pooled.groups, pooled.owner() is pooled, isinstance(pooled, Record)


SCENARIOS = {
    "class": as_scenario(class_statement),
    "computed bases": as_scenario(class_statement_with_computed_bases),
    "defaults": signature_follows_changed_defaults,
    "bind": as_scenario(signature_binds_arguments),
    "copies": as_scenario(shallow_copies),
    "metaclass": as_scenario(record_rebuilt_through_a_metaclass),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_is_captured_and_matches_eager(name):
    _C.set_test_mode(strict=True, forced_exits=True)
    twins = Twins(SCENARIOS[name])
    twins.step_through_all_turns()
    assert_captured()
    sweep = GuardSampler(name, every=False).sweep(32)
    force_exits_in_scenario(twins, 0, sweep)
    assert sweep.fired


@pytest.mark.parametrize("dynamic", [False, None])
def test_training_stops_recording_although_pooled_sizes_vary(dynamic):
    torch.manual_seed(0)
    weight = torch.randn(3, 3, requires_grad=True)

    def network(record):
        for _ in range(2):
            record.values = record.values @ weight
            record = pool(record)
        return record.values

    def train(network, x, groups):
        output = network(Record(x, groups))
        return output, torch.autograd.grad(output.square().sum(), weight)

    fast = framejit.compile(network, fullgraph=True, dynamic=dynamic)
    pooled_sizes = set()
    for count in range(40):
        if count == 4:
            warm = framejit.stats()
        batch = torch.randn(100, 3), torch.randint(20 + 10 * count, (100,))
        expected = train(network, *batch)
        assert_same(train(fast, *batch), expected, rtol=1e-4, atol=1e-4)
        pooled_sizes.add(len(expected[0]))
    change = stats_since(warm)
    assert len(pooled_sizes) > 20
    assert (change["recordings"], change["side_exits"], change["replays"]) == (0, 0, 36)
    assert warm["missed_ops"] == 0
