"""Attributes, descriptors, inheritance and special methods."""

import dataclasses
import enum
import types

import torch


class Clamped:
    def __set_name__(self, owner, name):
        self.slot = f"_{name}"

    def __get__(self, instance, owner):
        return self if instance is None else getattr(instance, self.slot)

    def __set__(self, instance, value):
        setattr(instance, self.slot, value.clamp(-1, 1))

    def __delete__(self, instance):
        delattr(instance, self.slot)


class Fallback:
    def __get__(self, instance, owner):
        return 7


class Signal:
    level, gain, kind = Clamped(), Fallback(), "plain"

    def __init__(self, level):
        self.level = level

    @property
    def power(self):
        return self.level**2

    @power.setter
    def power(self, value):
        self.level = value.abs().sqrt()

    @power.deleter
    def power(self):
        del self.level

    @classmethod
    def silent(cls, like):
        return cls(torch.zeros_like(like))

    @staticmethod
    def mix(a, b):
        return (a + b) / 2

    def render(self, offset):
        return self.level + offset


class Loud(Signal):
    kind = "loud"

    def __init__(self, level):
        super().__init__(level * 2)

    @property
    def power(self):
        return super().power + 1

    @classmethod
    def silent(cls, like):
        return super().silent(like[0])

    def render(self, offset):
        return super(Loud, self).render(offset) * 3


class Vector:
    __slots__ = ("data",)

    def __init__(self, data):
        self.data = data

    def __add__(self, other):
        return Vector(self.data + other.data) if isinstance(other, Vector) else NotImplemented

    def __radd__(self, other):
        return Vector(other - self.data)

    def __imul__(self, factor):
        self.data = self.data * factor
        return self

    def __neg__(self):
        return Vector(-self.data)

    def __lt__(self, other):
        return len(self) < other

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.data[index]

    def __call__(self, other, *, scale=1):
        return self.data * other * scale


class Preferred(Vector):
    def __radd__(self, other):
        return Vector(self.data * 100)


class Record:
    def __init__(self, fields, misses):
        self.fields, self.misses = fields, misses

    @property
    def broken(self):
        raise AttributeError("inside the property")

    def __getattr__(self, name):
        self.misses.append(name)
        try:
            return self.fields[name]
        except KeyError:
            raise AttributeError(name) from None


class Audited:
    def __init__(self, log):
        object.__setattr__(self, "log", log)

    def __getattribute__(self, name):
        object.__getattribute__(self, "log").append(f"get {name}")
        return super().__getattribute__(name)

    def __setattr__(self, name, value):
        super().__setattr__(name, value * 2)

    def __delattr__(self, name):
        self.log.append(f"del {name}")
        super().__delattr__(name)


@dataclasses.dataclass(frozen=True)
class Options:
    scale: float
    tags: list = dataclasses.field(default_factory=list)


class Mode(enum.Enum):
    ADD = 1
    SUBTRACT = 2


def program_property_get_set_and_delete(x, s):
    signal = Signal(x)
    before = signal.power
    signal.power = x * s.rate
    after = signal.level
    del signal.power
    return before, after, hasattr(signal, "power"), vars(signal)


def program_instance_dict_beats_only_non_data_descriptors(x, s):
    signal = Signal(x)
    if s.flag:
        signal.__dict__.update(gain=s.n, level=None)
    return signal.level * signal.gain


def program_class_and_static_methods(x, s):
    kind = Loud if s.flag else Signal
    silent = kind.silent(x)
    return silent.mix(silent.level, x), kind.mix(x, s.n), silent.kind, type(silent).__name__


def program_super(x, s):
    signal = (Loud if s.flag else Signal)(x / 4)
    return signal.render(s.rate), signal.power


def program_operators_and_their_reflections(x, s):
    vector = alias = Vector(x)
    vector *= s.n
    other = (Preferred if s.flag else Vector)(x + 1)
    return (vector + other).data, (s.rate + -vector).data, alias.data, vector < s.n, s.n > vector


def program_unsupported_operand_raises(x, s):
    try:
        return (Vector(x) + (Vector(x) if s.flag else s.n)).data
    except TypeError as error:
        return str(error)


def program_truth_and_iteration_through_len_and_getitem(x, s):
    vector = Vector(s.numbers if s.flag else [])
    return [x * item for item in vector], bool(vector), 3 in vector


def program_callable_object(x, s):
    return Vector(x)(s.tensors[0], scale=s.rate), callable(Vector(x)), callable(s)


def program_getattr_hook(x, s):
    record = Record(s.table, s.log)
    return x * record.a + getattr(record, s.name, 0), hasattr(record, "broken")


def program_getattribute_setattr_and_delattr_hooks(x, s):
    audited = Audited(s.log)
    audited.value = x
    result = audited.value + s.n
    del audited.value
    return result, hasattr(audited, "value")


def program_attributes_added_and_deleted_on_an_argument(x, s):
    s.added = x * s.rate
    s.n += 1
    setattr(s, s.name, s.n)
    del s.rate
    return getattr(s, "rate", None), s.added


def program_new_objects_keep_their_identity(x, s):
    first = types.SimpleNamespace(value=x + 1)
    second = first if s.flag else types.SimpleNamespace(value=x + 1)
    first.peer, second.value = second, x * 3
    return first.value, first is second, first.peer.value


def program_type_tests(x, s):
    return (
        x + isinstance(s.maybe, torch.Tensor),
        isinstance(s.n, (str, int)),
        isinstance(s.rate, int | None),
        issubclass(Loud, Signal),
        type(s.maybe) is type(None),
        s.__class__.__name__,
    )


def program_frozen_dataclass(x, s):
    options = Options(s.rate)
    options.tags.append(s.name)
    try:
        options.scale = 1.0
    except dataclasses.FrozenInstanceError:
        s.log.append("frozen")
    return x * options.scale, options.tags, options == Options(0.5, ["a"])


def program_enum(x, s):
    mode = Mode.ADD if s.flag else Mode.SUBTRACT
    return (x + 1 if mode is Mode.ADD else x - 1) * mode.value, mode.name


def program_new_decides_whether_init_runs(x, s):
    return Interned(s.flag, s.log) is None, x + 1


class Interned:
    def __new__(cls, make, log):
        return super().__new__(cls) if make else None

    def __init__(self, make, log):
        log.append("init")


def scenario_escaping_cycle_is_built_once(jit):
    @jit
    def link(x):
        node = Signal(x)
        node.ring = [node, node]
        return node, node.ring

    def step(turn):
        node, ring = link(torch.rand(turn + 1))
        return node.level, node.ring is ring, ring[0] is ring[1] is node

    return step


def scenario_method_replaced_on_base_class_and_instance(jit):
    class Base:
        def apply(self, x):
            return x + 1

    class Derived(Base):
        pass

    original, layer = Base.apply, Derived()
    fast = jit(lambda x: layer.apply(x))

    def step(turn):
        Base.apply = (lambda self, x: x * 2) if turn == 1 else original
        vars(layer).clear()
        if turn == 2:
            layer.apply = torch.sin
        if turn == 3:
            layer.apply = types.MethodType(lambda self, x: -x, layer)
        return fast(torch.rand(3))

    return step


def scenario_class_of_an_instance_changed(jit):
    signal = Signal(torch.rand(3))
    fast = jit(lambda x: signal.render(x) + signal.power)

    def step(turn):
        signal.__class__ = Loud if turn % 2 else Signal
        return fast(torch.rand(3))

    return step


def scenario_two_arguments_may_be_one_object(jit):
    @jit
    def write_then_read(written, read):
        before = read.data
        written.data = before + 1
        return read.data * 2

    def step(turn):
        first = Vector(torch.rand(3))
        second = first if turn % 2 else Vector(torch.rand(3))
        return write_then_read(first, second), first.data, second.data

    return step


def scenario_attributes_set_in_another_order(jit):
    fast = jit(lambda pair: pair.left - 2 * pair.right)

    class Pair:
        pass

    def step(turn):
        pair = Pair()
        for name in (("left", "right"), ("right", "left"), ("pad", "right", "left"))[turn % 3]:
            setattr(pair, name, torch.rand(3))
        return fast(pair)

    return step
