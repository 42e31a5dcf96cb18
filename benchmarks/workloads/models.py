"""Inference with whole models, as their libraries ship them, with random weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.steps import (
    Device,
    Jit,
    Step,
    calibrated,
    deployed,
    inference,
    pick,
    randint,
    randn,
    random_edges,
)


def _classify(jit: Jit, model: nn.Module, device: Device, batch: int) -> Step:
    images = [(randn(device, batch, 3, 224, 224),) for _ in range(2)]
    return inference(jit(deployed(model, device)), images)


def _encode_with_bert(jit: Jit, device: Device, batch: int, lengths: list[int]) -> Step:
    from transformers import BertConfig, BertModel

    small = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
    config = BertConfig(**pick(device, dict(small, intermediate_size=1024), {}))
    model = jit(deployed(BertModel(config), device))

    def encode(ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        output = model(input_ids=ids, attention_mask=mask)
        return output.last_hidden_state, output.pooler_output

    def make(length: int) -> tuple[Tensor, ...]:
        mask = torch.ones(batch, length, dtype=torch.long, device=device)
        mask[1::2, 3 * length // 4 :] = 0
        return randint(device, config.vocab_size, batch, length), mask

    return inference(encode, [make(length) for length in lengths])


def _llama(device: Device) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    width, layers, heads, vocabulary = pick(device, (256, 4, 8, 4096), (2048, 16, 32, 32000))
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=11 * width // 4,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        pad_token_id=0,
    )
    with device:  # a GPU's billion weights are slow to draw on the CPU
        return deployed(LlamaForCausalLM(config), device)


def _label_nodes(jit: Jit, model: nn.Module, device: Device) -> Step:
    nodes, edges = pick(device, (4000, 32000), (170000, 1200000))
    graphs = [
        (torch.randn(nodes, 128, device=device), random_edges(device, nodes, edges))
        for _ in range(2)
    ]
    return inference(jit(deployed(model, device, torch.float32)), graphs)


def workload_simple_cnn(jit: Jit, device: Device) -> Step:
    class SimpleCNN(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.convs = nn.ModuleList(nn.Conv2d(*io, 3, padding=1) for io in ((3, 16), (16, 32)))
            self.head = nn.Linear(32 * 134 * 134, 10)

        def forward(self, x: Tensor) -> Any:
            for conv in self.convs:
                x = F.max_pool2d(F.relu(conv(x)), 2)
            return self.head(x.view(x.size(0), -1))

    dtype = pick(device, torch.float32, torch.float16)
    tiles = [(torch.randn(1, 3, 538, 538, device=device, dtype=dtype),) for _ in range(2)]
    return inference(jit(deployed(SimpleCNN(), device, dtype)), tiles)


def workload_rnn(jit: Jit, device: Device) -> Step:
    length, batch, width = pick(device, (64, 8, 64), (128, 64, 512))

    class Recurrent(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.rnn = nn.RNN(width, width, num_layers=3)

        def forward(self, x: Tensor) -> Any:
            return self.rnn(x)

    dtype = pick(device, torch.float32, torch.float16)
    inputs = [(torch.randn(length, batch, width, device=device, dtype=dtype),) for _ in range(2)]
    return inference(jit(deployed(Recurrent(), device, dtype)), inputs)


def workload_resnet18(jit: Jit, device: Device) -> Step:
    from torchvision.models import resnet18

    return _classify(jit, calibrated(resnet18(), 224), device, pick(device, 1, 64))


def workload_mobilenet_v3(jit: Jit, device: Device) -> Step:
    from torchvision.models import mobilenet_v3_small

    return _classify(jit, calibrated(mobilenet_v3_small(), 224), device, pick(device, 4, 128))


def workload_vit_tiny(jit: Jit, device: Device) -> Step:
    import timm

    model = timm.create_model("vit_tiny_patch16_224", pretrained=False)
    return _classify(jit, model, device, pick(device, 1, 128))


def workload_bert(jit: Jit, device: Device) -> Step:
    batch, length = pick(device, (2, 128), (32, 512))
    return _encode_with_bert(jit, device, batch, [length, length])


def workload_bert_varying_length(jit: Jit, device: Device) -> Step:
    scale = pick(device, 1, 4)
    lengths = [scale * length for length in (24, 57, 16, 96, 41, 128, 33, 70)]
    return _encode_with_bert(jit, device, pick(device, 2, 16), lengths)


def workload_gpt2(jit: Jit, device: Device) -> Step:
    from transformers import GPT2Config, GPT2LMHeadModel

    small = {
        "n_embd": 256,
        "n_layer": 4,
        "n_head": 4,
        "vocab_size": 4096,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    config = GPT2Config(**pick(device, small, {}))
    model = jit(deployed(GPT2LMHeadModel(config), device))
    shape = pick(device, (2, 128), (4, 1024))
    inputs = [(randint(device, config.vocab_size, *shape),) for _ in range(2)]
    return inference(lambda ids: model(input_ids=ids).logits, inputs)


def workload_llama_prefill(jit: Jit, device: Device) -> Step:
    llama = _llama(device)
    model = jit(llama)

    def prefill(ids: Tensor) -> tuple[Tensor, ...]:
        logits, cache = model(input_ids=ids, use_cache=True, logits_to_keep=1).to_tuple()
        return logits, cache.layers[-1].keys, cache.layers[-1].values

    shape = pick(device, (1, 256), (4, 2048))
    inputs = [(randint(device, llama.config.vocab_size, *shape),) for _ in range(2)]
    return inference(prefill, inputs)


def workload_llama_generate(jit: Jit, device: Device) -> Step:
    """Sixteen greedy tokens with the default cache, which grows on every call of `forward`."""
    model = _llama(device)
    model.forward = jit(model.forward)

    def generate(ids: Tensor) -> Any:
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            min_new_tokens=16,
            max_new_tokens=16,
            output_logits=True,
            return_dict_in_generate=True,
        )
        # `generate` widens the logits, which hides the precision that they were computed in.
        logits = [
            scores.to(model.dtype) for scores in pick(device, output.logits, output.logits[:1])
        ]
        # In bfloat16, rounding decides near ties, after which two correct runs part ways.
        return pick(device, (output.sequences, logits), logits)

    length = pick(device, 24, 128)
    inputs = [(randint(device, model.config.vocab_size, 1, length),) for _ in range(2)]
    return inference(generate, inputs)


def workload_gcn(jit: Jit, device: Device) -> Step:
    from torch_geometric.nn import GCN

    return _label_nodes(jit, GCN(128, pick(device, 64, 256), 3, 40), device)


def workload_gat(jit: Jit, device: Device) -> Step:
    from torch_geometric.nn import GAT

    return _label_nodes(jit, GAT(128, pick(device, 64, 256), 2, 16, heads=4), device)
