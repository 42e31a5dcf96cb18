"""Unmodified library models at small sizes, as scenarios (see `differential.Twins`)."""

import torch
from torch import nn
from torch.nn.utils import parametrize


def _step(jit, model, make_arguments, select=lambda output: output):
    """A step that gives the outputs and, in grad mode, the gradients of the parameters."""
    fast = jit(model.eval())

    def step(_turn):
        outputs = select(fast(**make_arguments()))
        if not torch.is_grad_enabled():
            return outputs
        first = outputs[0] if isinstance(outputs, tuple) else outputs
        loss = (first * torch.randn(first.shape)).mean()
        return outputs, torch.autograd.grad(loss, [*model.parameters()], allow_unused=True)

    return step


def resnet18(jit):
    import torchvision

    model = torchvision.models.resnet18(num_classes=10)
    for module in model.modules():
        # With their initial values, batch norms are the identity, which would hide a wrong one.
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.running_mean, module.bias):
                nn.init.normal_(tensor, std=0.1)
            for tensor in (module.running_var, module.weight):
                nn.init.uniform_(tensor, 0.8, 1.2)
    return _step(jit, model, lambda: {"x": torch.randn(1, 3, 32, 32)})


def small_gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        n_embd=32, n_layer=2, n_head=2, vocab_size=100, bos_token_id=0, eos_token_id=0
    )
    return GPT2LMHeadModel(config)


def gpt2(jit):
    def select(output):
        logits, cache = output.to_tuple()  # the cache's name differs between releases
        return logits, [(kv.keys, kv.values) for kv in cache.layers]

    return _step(jit, small_gpt2(), lambda: {"input_ids": torch.randint(100, (2, 9))}, select)


def small_bert(**settings):
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        vocab_size=100,
        **settings,
    )
    return BertModel(config)


def bert(jit):
    def make_arguments():
        mask = (torch.arange(9) < torch.randint(4, 9, (2, 1))).long()
        return {"input_ids": torch.randint(100, (2, 9)), "attention_mask": mask}

    def select(output):
        return output.last_hidden_state, output.pooler_output

    return _step(jit, small_bert(), make_arguments, select)


def rnn(jit):
    return _step(jit, nn.RNN(3, 3, 3), lambda: {"input": torch.randn(5, 2, 3)})


def parametrized(jit):
    class Symmetric(nn.Module):
        def forward(self, weight):
            return weight.triu() + weight.triu(1).T

    model = parametrize.register_parametrization(nn.Linear(4, 4), "weight", Symmetric())
    return _step(jit, model, lambda: {"input": torch.randn(2, 4)})


def property_reading_a_cell(jit):
    gain = None

    class Scaled(nn.Linear):
        @property
        def scaled_weight(self):
            return self.weight * gain

        def forward(self, x):
            return (x @ self.scaled_weight + self.bias).tanh()

    def make_arguments():
        nonlocal gain
        gain = torch.rand(4)
        return {"x": torch.randn(2, 4)}

    return _step(jit, Scaled(4, 4), make_arguments)


def geometric_data(jit):
    from torch_geometric.data import Data

    @jit
    def normalise(data):
        data.x = (data.x - data.x.mean(0)).relu()
        return data.x.sum(1)

    def step(_turn):
        x = torch.randn(5, 3, requires_grad=torch.is_grad_enabled())
        data = Data(x=x, edge_index=torch.randint(5, (2, 7)))
        return normalise(data), data.to_dict()

    return step


# Rounding adds up over twenty layers, in which fused kernels sum in another order.
resnet18.tolerance = {"rtol": 1e-4, "atol": 1e-4}

MODELS = {
    model.__name__: model
    for model in (resnet18, gpt2, bert, rnn, parametrized, property_reading_a_cell, geometric_data)
}
LARGE_MODELS = ("resnet18", "gpt2", "bert")
