"""Real models under torch's own backends."""

import pytest
import torch
from torch._inductor import standalone_compile
from torch.utils._pytree import tree_leaves

import framejit
from differential import assert_same
from framejit.partition import split_graph
from models import small_gpt2
from recorder import Recorder

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}  # Fused kernels sum in another order.


def resnet18():
    import torchvision

    model = torchvision.models.resnet18(num_classes=10).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # or else it would be the identity
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.8, 1.2)
    return model, lambda batch: torch.randn(batch, 3, 32, 32), 0


def gpt2():
    model = small_gpt2().eval()
    return lambda ids: model(ids).logits, lambda length: torch.randint(100, (2, length)), 1


@pytest.fixture(autouse=True)
def seeded_without_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", ["aot_eager", "inductor"])
@pytest.mark.parametrize("sizes", [(5, 5, 5), (5, 7, 3)], ids=["static", "dynamic"])
@pytest.mark.parametrize("make", [resnet18, gpt2])
def test_model_gives_eagers_results(make, sizes, name):
    model, make_input, dim = make()
    fast = framejit.compile(model, backend=name, fullgraph=True)
    for size in sizes:
        x = make_input(size)
        if len(set(sizes)) > 1:
            framejit.mark_dynamic(x, dim)
        assert_same(fast(x), model(x), **TOLERANCE)
    stats, report = framejit.stats(), framejit.explain(fast)
    assert (stats["graphs"], stats["replays"], stats["side_exits"]) == (1, 2, 0)
    assert f"compiled by backend {name}" in report and "without the backend" not in report


@pytest.mark.slow
def test_each_piece_of_gpt2_compiles_from_its_metadata():
    model, make_input, dim = gpt2()
    backend, x = Recorder(), make_input(9)
    framejit.mark_dynamic(x, dim)
    framejit.compile(model, backend=backend, fullgraph=True)(x)
    (gm,), (examples,) = backend.graphs, backend.inputs
    whole, pieces = split_graph(gm, ["aten::scaled_dot_product_attention"])
    assert [piece.is_splitting_graph for piece in pieces] == [False, True] * 2 + [False]

    checked = []

    def compile_and_compare(piece):
        fakes = [node.meta["example_value"] for node in piece.graph.find_nodes(op="placeholder")]
        compiled = standalone_compile(piece, fakes, dynamic_shapes="from_graph")

        def compare(_module, args, outputs):
            assert_same(tree_leaves(compiled(*args)), tree_leaves(outputs), **TOLERANCE)
            checked.append(piece)

        piece.register_forward_hook(compare)

    for piece in pieces:
        compile_and_compare(piece.graph)
    for length in (9, 6, 13):
        other = make_input(length)
        args = [
            length if isinstance(each, torch.SymInt) else other if each is x else each
            for each in examples
        ]
        assert_same(whole(*args), (model(other),), **TOLERANCE)
    assert len(checked) == 3 * len(pieces)
