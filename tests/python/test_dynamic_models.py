"""Unmodified library models stop recording although their sizes keep changing."""

import copy
import random

import pytest
import torch

import framejit
from differential import assert_same, stats_since
from models import small_bert, small_gpt2

pytestmark = pytest.mark.usefixtures("no_grad")
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture
def no_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_three_sizes_suffice(model, make_arguments, select=lambda output: output):
    fast = framejit.compile(model.eval(), fullgraph=True)
    sizes = random.Random(0).sample(range(2, 200), 100)
    for count, size in enumerate(sizes):
        if count == 3:
            warm = framejit.stats()
        arguments = make_arguments(size)
        assert_same(select(fast(**arguments)), select(model(**arguments)), **TOLERANCE)
    change = stats_since(warm)
    assert (change["recordings"], change["side_exits"], change["replays"]) == (0, 0, 97)
    assert warm["kernels"] > 0
    assert warm["missed_ops"] == 0


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("is_masked", [False, True], ids=["unmasked", "masked"])
def test_bert_over_a_hundred_lengths(attention, is_masked):
    def make_arguments(length):
        mask = torch.arange(length) < torch.tensor([[length], [length // 2]])
        ids = torch.randint(100, (2, length))
        return {"input_ids": ids, "attention_mask": mask.long() if is_masked else None}

    model = small_bert(attn_implementation=attention)
    assert_three_sizes_suffice(model, make_arguments, lambda output: output.to_tuple())


@pytest.mark.parametrize("kind", ["GCN", "GAT", "GraphSAGE"])
def test_a_graph_network_over_a_hundred_graphs(kind):
    import torch_geometric.nn

    def make_arguments(size):
        nodes = size + 5
        edges = torch.randint(nodes, (2, 3 * nodes + random.randrange(nodes)))
        return {"x": torch.randn(nodes, 8), "edge_index": edges}

    random.seed(0)
    assert_three_sizes_suffice(getattr(torch_geometric.nn, kind)(8, 16, 2, 4), make_arguments)


def test_a_convolutional_network_over_many_images():
    import torchvision

    model = torchvision.models.mobilenet_v3_small(num_classes=4).eval()
    fast = framejit.compile(model, dynamic=True)
    for shape in ((2, 3, 64, 80), (3, 3, 97, 65), (4, 3, 70, 70)):
        x = torch.randn(shape)
        assert_same(fast(x), model(x), **TOLERANCE)
    assert framejit.stats()["recordings"] == 1


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=100,
    )
    return LlamaForCausalLM(config)


@pytest.mark.parametrize("batch", [1, 2], ids=["single", "padded"])
@pytest.mark.parametrize("do_sample", [False, True], ids=["greedy", "sampling"])
@pytest.mark.parametrize("make_model", [small_gpt2, llama])
def test_generate_records_nothing_for_a_third_prompt(make_model, do_sample, batch):
    model = make_model().eval()
    fast = copy.deepcopy(model)
    fast.forward = framejit.compile(fast.forward, fullgraph=True)

    def generate(model, ids):
        torch.manual_seed(len(ids[0]))
        mask = (torch.arange(len(ids[0])) >= torch.arange(batch)[:, None]).long()
        counts = {"min_new_tokens": 12, "max_new_tokens": 12}
        return model.generate(
            ids, attention_mask=mask, do_sample=do_sample, pad_token_id=0, **counts
        )

    for count, length in enumerate((7, 11, 30, 4, 64)):
        if count == 2:
            warm = framejit.stats()
        ids = torch.randint(3, 100, (batch, length))
        assert torch.equal(generate(fast, ids), generate(model, ids))
    change = stats_since(warm)
    assert (change["recordings"], change["side_exits"]) == (0, 0)
    assert change["replays"] == change["calls"] == 36
    assert warm["missed_ops"] == 0
