"""Compile ResNet-18 and GPT-2 as their libraries ship them, check them, and time them."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from statistics import median
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from transformers import GPT2Config, GPT2LMHeadModel

import framejit

PRETRAINED_GPT2 = "distilbert/distilgpt2"
TOLERANCE = 2e-4  # relative to the largest logit
ROUNDS = 15


@dataclass(frozen=True)
class Example:
    name: str
    model: nn.Module
    make_input: Callable[[], Tensor]
    logits_of: Callable[[Any], Tensor]


def resnet18() -> Example:
    model = torchvision.models.resnet18()
    return Example("ResNet-18", model, lambda: torch.randn(1, 3, 224, 224), lambda logits: logits)


def gpt2(pretrained: bool) -> Example:
    if pretrained:
        model = GPT2LMHeadModel.from_pretrained(PRETRAINED_GPT2)
    else:
        sizes = {"n_embd": 256, "n_layer": 4, "n_head": 4, "vocab_size": 4096}
        model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))

    def make_tokens() -> Tensor:
        return torch.randint(model.config.vocab_size, (1, 128))

    return Example("GPT-2", model, make_tokens, attrgetter("logits"))


def seconds_for(fn: Callable[[Tensor], Any], x: Tensor) -> float:
    start = time.perf_counter()
    fn(x)
    return time.perf_counter() - start


@torch.no_grad()
def demonstrate(example: Example, explain: bool) -> None:
    model = example.model.eval()
    model(example.make_input())  # eager's own start-up is not compile time
    framejit.reset()

    fast = framejit.compile(model, fullgraph=True)
    first_call = seconds_for(fast, example.make_input())

    x = example.make_input()  # new values, so that the check is of the compiled code
    got, want = example.logits_of(fast(x)), example.logits_of(model(x))
    torch.testing.assert_close(got, want, rtol=0, atol=TOLERANCE * want.abs().max().item())

    rounds = [(seconds_for(model, x), seconds_for(fast, x)) for _ in range(ROUNDS)]
    eager, compiled = map(median, zip(*rounds))
    stats = framejit.stats()
    size = sum(parameter.numel() for parameter in model.parameters())
    print(
        f"\n{example.name}: {size / 1e6:.1f} M parameters, input {tuple(x.shape)}\n"
        f"  compile time  {first_call:.2f} s, the whole first call\n"
        f"  captured      {stats['recorded_ops']} operators, {stats['missed_ops']} missed\n"
        f"  graphs        {stats['graphs']}\n"
        f"  kernels       {stats['kernels']}\n"
        f"  matches eager largest difference {(got - want).abs().max():.1e}\n"
        f"  speed-up      {eager / compiled:.2f}x: {1e3 * compiled:.1f} ms, "
        f"eager {1e3 * eager:.1f} ms"
    )
    if explain:
        print(f"\n{framejit.explain(fast)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pretrained",
        action="store_true",
        help=f"download {PRETRAINED_GPT2}, rather than use a small GPT-2 with random weights",
    )
    parser.add_argument("--explain", action="store_true", help="print framejit.explain's reports")
    args = parser.parse_args()

    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for example in (resnet18(), gpt2(args.pretrained)):
        demonstrate(example, args.explain)


if __name__ == "__main__":
    main()
