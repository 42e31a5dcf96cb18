"""The FX splitters on graphs from each tracer, and their errors."""

import copy
import operator

import pytest
import torch
from torch import fx, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.testing import assert_close

from framejit.partition import split_by_support, split_graph
from partition_checks import allocations, capture, kinds, not_sigmoid, ops, placeholders

aten = torch.ops.aten
STRATEGIES = ["fast", "global"]


def from_dynamo(fn, *args):
    return capture(torch.compile, fn, *args)


def crossing_values(whole, *args):
    """All that the pieces take and give in one call."""
    seen = []

    def note(module, inputs, outputs):
        seen.extend([*inputs, *(outputs if type(outputs) is tuple else [outputs])])

    for name, piece in whole.named_children():
        if name.startswith("submod_"):
            piece.register_forward_hook(note)
    whole(*args)
    return seen


def assert_only_single_values_cross(whole, *args):
    assert {type(value) for value in crossing_values(whole, *args)} <= {torch.Tensor, int}


@pytest.mark.parametrize(
    "name, expected",
    [
        ("aten::add", "ScS"),
        ("aten::add.Tensor", "Sc"),
        ("aten::add.Scalar", "cS"),
        ("aten::neg.default", "cSc"),
        (aten.add, "ScS"),
        (aten.add.Scalar, "cS"),
        ("aten::ad", "c"),
        ("elsewhere::add", "c"),
    ],
)
def test_operator_names(name, expected):
    gm = fx.symbolic_trace(lambda x: aten.add.Scalar(aten.neg(aten.add.Tensor(x, x)), 1))
    assert kinds(split_graph(gm, [name])[1]) == expected


def test_torchs_functions_and_methods_count_as_their_operators():
    gm = fx.symbolic_trace(lambda x: torch.sigmoid(x + 1).neg().sigmoid())
    assert kinds(split_graph(gm, ["aten::sigmoid"])[1]) == "cScS"


def test_pieces_are_numbered_as_vllms():
    gm = make_fx(lambda x: x.sin().neg().sin())(torch.rand(2))
    _, pieces = split_graph(gm, ["aten::sin"])
    assert [(p.submod_name, p.graph_id) for p in pieces] == [(f"submod_{i}", i) for i in (1, 2, 3)]


def test_a_backend_takes_a_piece_as_it_is():
    x = torch.rand(2)
    whole, pieces = split_graph(make_fx(lambda x: x.sin().neg().cos())(x), ["aten::neg"])
    assert [type(piece.graph(x)) for piece in pieces] == [tuple] * 3
    del whole.submod_0
    whole.submod_0 = torch._dynamo.lookup_backend("aot_eager")(pieces[0].graph, [x])
    assert_close(whole(x), x.sin().neg().cos())


def test_the_original_is_left_as_it_was():
    x = torch.rand(4, 3)
    torch._dynamo.mark_dynamic(x, 0)
    gm, _ = from_dynamo(lambda x: (s := x.size(), x.sigmoid().flatten().view(s))[1], x)
    before = str(gm.graph)
    split_graph(gm, ["aten::sigmoid"])
    split_by_support(gm, not_sigmoid, strategy="global")
    assert str(gm.graph) == before


def test_indexing_a_tensor_is_no_unpacking():
    def fn(x):
        y = aten.sigmoid.default(x)
        y.unsqueeze_(0)
        return y[0][:, x.argmax(1)]

    x = torch.rand(4, 3)
    for gm in (fx.symbolic_trace(fn), from_dynamo(fn, x)[0]):
        whole, pieces = split_graph(gm, ["aten::sigmoid"])
        assert [len(ops(piece)) for piece in pieces] == [1, 4]
        assert_close(whole(x), gm(x))


def test_an_allocation_does_not_pass_a_change_of_its_shape():
    def fn(x):
        y = x + 1
        y.t_()
        return aten.exp.out(y, out=torch.empty_like(y))

    whole, pieces = split_graph(fx.symbolic_trace(fn), ["aten::t_", "aten::exp.out"])
    assert [allocations(piece) for piece in pieces] == [0, 0, 1, 0]
    x = torch.rand(4, 3)
    assert_close(whole(x), fn(x))


def test_an_allocation_of_a_dynamic_shape_is_merged():
    def fn(x):
        base = x * 3
        first = base.sigmoid()
        second = torch.empty(base.shape)
        torch.ops.partition.attend(first, base, second)
        third = x.new_empty(x.size())
        torch.ops.partition.attend(second, base, third)
        return third + 1

    x = torch.rand(4, 3)
    torch._dynamo.mark_dynamic(x, 0)
    whole, pieces = split_graph(from_dynamo(fn, x)[0], ["aten::sigmoid", "partition::attend"])
    assert kinds(pieces) == "cSSSc" and allocations(pieces[0]) == 2
    x = torch.rand(6, 3)
    assert_close(whole(6, x), (fn(x),))


def test_tuples_that_are_used_whole_cross_as_items():
    def fn(x):
        parts, best, shape = x.split(2), x.max(0), x.shape
        y = x.sigmoid()
        return torch.cat(parts) + y * best.values * shape.numel(), best, shape, parts

    gm, x = fx.symbolic_trace(fn), torch.rand(4, 3)
    FakeTensorProp(gm, FakeTensorMode()).propagate(x)
    whole, _ = split_graph(gm, ["aten::sigmoid"])
    assert_close(whole(x), fn(x))
    assert whole(x)[2] == x.shape and isinstance(whole(x)[2], torch.Size)
    assert_only_single_values_cross(whole, x)


def test_nested_and_named_tuples_are_unpacked_without_metadata():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 3)

        def forward(self, x):
            result, best = self.lstm(x), x.max(0)
            return x.sigmoid() + result[0] * result[1][1] + best.values

    model, x = Model(), torch.rand(4, 3)
    whole, _ = split_graph(fx.symbolic_trace(model), ["aten::sigmoid"])
    assert_close(whole(x), model(x))
    assert_only_single_values_cross(whole, x)


def test_no_shape_crosses_without_metadata():
    def fn(x):
        shape = x.size()
        heads = shape[:-1] + (2, 3)  # noqa: RUF005
        y = x.sigmoid()
        return y.view(heads).sum(-1) * shape[0], torch.zeros(shape)

    whole, _ = split_graph(fx.symbolic_trace(fn), ["aten::sigmoid"])
    for x in (torch.rand(4, 6), torch.rand(2, 5, 6)):
        assert_close(whole(x), fn(x))
        assert_only_single_values_cross(whole, x)


def test_a_shape_as_an_item_a_slice_and_a_keyword():
    x = torch.rand(4, 3)
    torch._dynamo.mark_dynamic(x, 0)
    _, example = from_dynamo(lambda x: x + 1, x)[0].graph.find_nodes(op="placeholder")
    graph = fx.Graph()
    node = graph.node_copy(example)
    shape, width = graph.call_method("size", (node,)), graph.call_method("size", (node, 1))
    y = fx.Proxy(graph.call_function(aten.sigmoid.default, (node,)))
    shape, width = fx.Proxy(shape, y.tracer), fx.Proxy(width, y.tracer)
    result = y[: shape[0], : width - 1] + torch.ones(size=shape).sum(1, keepdim=True) * shape[1:][0]
    graph.output(result.node)
    gm = fx.GraphModule({}, graph)

    whole, pieces = split_graph(gm, ["aten::sigmoid"])
    assert [node.target for node in ops(pieces[0])] == [aten.sym_size.int]
    _, size = placeholders(pieces[-1])
    assert isinstance(size.meta["example_value"], torch.SymInt)
    x = torch.rand(7, 3)
    assert_close(whole(x), gm(x))


def test_a_piece_gets_the_symbols_in_its_tensors_sizes():
    x = torch.rand(4, 3)
    torch._dynamo.mark_dynamic(x, 0)
    gm, _ = from_dynamo(lambda x: x.flatten().sigmoid().neg(), x)
    for piece in split_graph(gm, ["aten::sigmoid"])[1]:
        tensor, size = (node.meta["example_value"] for node in placeholders(piece))
        assert tensor.shape[0].node.expr.free_symbols == {size.node.expr}


def test_each_piece_sets_the_modes_that_it_runs_in():
    def fn(x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            y = (x @ x).sigmoid().float() @ x
        return y, x * 2

    x = torch.rand(3, 3, requires_grad=True)
    gm, _ = from_dynamo(fn, x)
    for whole, _ in (split_graph(gm, ["aten::sigmoid"]), split_by_support(gm, not_sigmoid)):
        assert_close(whole(x), fn(x))
        assert [y.requires_grad for y in whole(x)] == [False, True]
        assert_only_single_values_cross(whole, x)
        y, _ = whole.submod_2(torch.rand(3, 3), x)
        assert y.dtype == torch.bfloat16 and not y.requires_grad

    def is_arithmetic(node):
        return node.target in (operator.matmul, operator.mul)

    whole, pieces = split_by_support(gm, is_arithmetic, strategy="global")
    assert_close(whole(x), fn(x))
    assert all(is_arithmetic(node) == p.is_supported for p in pieces for node in ops(p))
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.Linear(3, 3))
        self.scale = nn.Parameter(torch.rand(3))

    def forward(self, batch, shift=1.0):
        y = self.body(batch["x"]).sigmoid() * self.scale + shift
        return {"y": y, "rest": [batch["x"], self.scale, None]}


@pytest.mark.parametrize("tracer", ["export", "symbolic_trace"])
def test_nested_arguments_keywords_and_parameters(tracer):
    model, batch, shift = Nested(), {"x": torch.rand(2, 3)}, torch.rand(3)
    if tracer == "export":
        gm = torch.export.export(model, (batch,), {"shift": shift}).module()
    else:
        gm = fx.symbolic_trace(model)
    wholes = [split_by_support(gm, not_sigmoid, strategy=name)[0] for name in STRATEGIES]
    wholes.append(split_graph(gm, ["aten::sigmoid"])[0])
    wholes += [split_graph(wholes[0], ["aten::neg"])[0], copy.deepcopy(wholes[1])]
    for whole in wholes:
        assert_close(whole(batch, shift=shift), model(batch, shift))
        assert len(list(whole.parameters())) == 5
        if tracer == "symbolic_trace":
            assert_close(whole(batch), model(batch))


def test_branches_stay_with_their_operator():
    class Model(nn.Module):
        def forward(self, x):
            return torch.cond(x.sigmoid().sum() > 1, lambda x: x.sin(), lambda x: x.cos(), (x,))

    x = torch.rand(4)
    whole, _ = split_graph(torch.export.export(Model(), (x,)).module(), ["aten::sigmoid"])
    for each in (x, x - 9):
        assert_close(whole(each), each.sin() if each is x else each.cos())
    assert_only_single_values_cross(whole, x)


def test_a_piece_can_be_replaced():
    gm, x = make_fx(lambda x: x.sin().sigmoid())(torch.rand(2)), torch.rand(2)
    whole, pieces = split_by_support(gm, not_sigmoid)
    setattr(whole, pieces[0].submod_name, nn.Identity())
    assert_close(whole(x), x.sigmoid())


def test_a_graph_without_operators():
    gm, x = fx.symbolic_trace(lambda x: x), torch.rand(2)
    for whole, pieces in (split_graph(gm, []), split_by_support(gm, not_sigmoid)):
        assert whole(x) is x and pieces == []


def test_global_merges_across_a_write_to_another_tensor():
    def fn(x):
        a, b = x @ x, x.cos()
        b.sigmoid_()
        return a.exp(), b

    for gm in (make_fx(fn)(torch.rand(2, 2)), fx.symbolic_trace(fn)):
        _, pieces = split_by_support(gm, not_sigmoid, strategy="global")
        assert [len(ops(piece)) for piece in pieces] == [3, 1]


calls = []


@fx.wrap
def log(x, label):
    calls.append(label)
    x.add_(1)


def test_an_unknown_function_keeps_its_place():
    def fn(x):
        a = x.sin()
        before = a * 2
        log(a, "first")
        log(x.cos(), "second")
        return before + a.exp()

    gm, x = fx.symbolic_trace(fn), torch.rand(2)
    whole, _ = split_by_support(gm, lambda node: "first" not in node.args, strategy="global")
    calls.clear()
    assert_close(whole(x), fn(x))
    assert calls == ["first", "second"] * 2


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_tuple_is_unpacked_with_its_operator(strategy):
    gm = make_fx(lambda x: x.max(0)[0].neg())(torch.rand(2, 2))
    _, pieces = split_by_support(gm, lambda node: "max" not in node.name, strategy=strategy)
    assert [(p.is_supported, len(ops(p))) for p in pieces] == [(False, 3), (True, 1)]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_full_compilation(strategy):
    def split(gm, is_supported):
        options = {"strategy": strategy, "min_block_size": 5, "require_full_compilation": True}
        return split_by_support(gm, is_supported, **options)[1]

    gm = torch.export.export(nn.Linear(2, 2), (torch.rand(2),)).module()
    (piece,) = split(gm, lambda node: node.op == "call_function")
    assert piece.is_supported
    gm = make_fx(lambda x: x.sigmoid().sin().sigmoid().cos())(torch.rand(2))
    with pytest.raises(
        RuntimeError, match=r"aten.sigmoid.default \(2 times\), .*aten.cos.default$"
    ):
        split(gm, lambda node: node.target is aten.sin.default)


@pytest.mark.parametrize(
    "split, error, words",
    [
        (lambda gm: split_graph(gm.graph, []), TypeError, "GraphModule"),
        (lambda gm: split_graph(gm, "aten::sin"), TypeError, "list of operators"),
        (lambda gm: split_graph(gm, [torch.sin]), TypeError, "must hold names"),
        (lambda gm: split_graph(gm, ["aten.sin"]), ValueError, "invalid name"),
        (lambda gm: split_by_support(gm, {aten.sin}), TypeError, "callable"),
        (lambda gm: split_by_support(gm, bool, strategy="best"), ValueError, "'fast' or 'global'"),
        (lambda gm: split_by_support(gm, bool, min_block_size=-1), ValueError, "min_block_size"),
        (lambda gm: split_by_support(gm, bool, min_block_size=1.5), TypeError, "min_block_size"),
    ],
)
def test_bad_arguments(split, error, words):
    with pytest.raises(error, match=words):
        split(fx.symbolic_trace(lambda x: x.sin()))
