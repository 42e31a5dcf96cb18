"""nn.Module's own machinery: hooks, containers, buffers and modes."""

import contextlib

import torch
from torch import nn


def small_network():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def hooked(jit, register):
    """A step that runs a network under the hooks that `register(model, log)[turn]` installs."""
    model, log = small_network(), []
    fast, installers = jit(model), register(model, log)

    def step(turn):
        log.clear()
        with installers[turn]():
            return fast(torch.rand(2, 3)), list(log)

    return step


def scenario_forward_hooks(jit):
    def register(model, log):
        def note(module, args, output):
            log.append((type(module).__name__, args, output))

        return [
            contextlib.nullcontext,
            lambda: model[0].register_forward_hook(note),
            lambda: model.register_forward_hook(lambda module, args, output: output * 2),
            lambda: nn.modules.module.register_module_forward_hook(note),
        ]

    return hooked(jit, register)


def scenario_forward_pre_hooks(jit):
    def register(model, log):
        def by_keyword(module, args, kwargs):
            return (), {"input": args[0] + 1}

        return [
            contextlib.nullcontext,
            lambda: model[2].register_forward_pre_hook(lambda module, args: args[0] * 2),
            lambda: model[0].register_forward_pre_hook(by_keyword, with_kwargs=True),
            lambda: model.register_forward_pre_hook(lambda module, args: log.append(args)),
        ]

    return hooked(jit, register)


def scenario_hook_removes_itself(jit):
    model = small_network()
    fast = jit(lambda x: (model(x), model(x)))

    def step(turn):
        def once(module, args, output):
            handle.remove()
            return output + turn

        handle = model[1].register_forward_hook(once)
        return fast(torch.rand(3)), len(model[1]._forward_hooks)

    return step


def scenario_hook_runs_even_after_an_error(jit):
    table, log = nn.Embedding(3, 2), []
    table.register_forward_hook(lambda module, args, output: log.append(output), always_call=True)

    @jit
    def look_up(ids):
        try:
            return table(ids) * 2
        except IndexError as error:
            return str(error)

    return lambda turn: (look_up(torch.tensor([turn])), log.pop(), len(log))


def scenario_submodule_and_parameter_replaced(jit):
    model = small_network()
    fast, bias = jit(model), model[0].bias
    activations = (nn.Tanh(), nn.ReLU(), nn.Tanh(), nn.Sequential(nn.SiLU(), nn.Identity()))

    def step(turn):
        model[1] = activations[turn]
        model[0].bias = None if turn == 2 else bias
        return fast(torch.randn(2, 3))

    return step


def scenario_module_containers(jit):
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))
            self.heads = nn.ModuleDict({"a": nn.Tanh(), "b": nn.Softmax(-1)})
            self.gains = nn.ParameterList(torch.rand(3) for _ in range(3))

        def forward(self, x, depth, head):
            for layer, gain in zip(self.layers[:depth], self.gains):
                x = layer(x) * gain
            return self.heads[head](self.layers[-1](x)) if head in self.heads else x

    fast = jit(Mixture())
    return lambda turn: fast(torch.rand(3), 1 + turn % 2, head="abca"[turn])


def scenario_walks_its_own_parameters(jit):
    model = small_network()

    @jit
    def penalty(suffix):
        chosen = [p for name, p in model.named_parameters() if name.endswith(suffix)]
        return sum(p.square().sum() for p in chosen), next(model.parameters()).dtype

    return lambda turn: penalty(("weight", "bias")[turn % 2])


def scenario_buffers_assigned_and_written(jit):
    class Tracker(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(3))
            self.register_buffer("count", torch.zeros((), dtype=torch.long))

        def forward(self, x):
            if self.training:
                self.mean = self.mean.lerp(x, 0.5)
                self.count += 1
            return x - self.mean

    model = Tracker()
    fast = jit(model)

    def step(turn):
        model.train(turn != 2)
        return fast(torch.rand(3)), model.state_dict()

    return step


def scenario_dropout_follows_mode_and_random_stream(jit):
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.ReLU())
    fast = jit(model)

    def step(turn):
        model.train(turn % 2 == 0)
        with torch.set_grad_enabled(turn < 2):
            return fast(torch.rand(2, 3)), torch.rand(2)

    return step


def scenario_thread_state_of_the_caller(jit):
    model = small_network()
    fast = jit(model)
    contexts = (
        torch.enable_grad,
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
    )

    def step(turn):
        with contexts[turn]():
            output = fast(torch.rand(2, 3))
        return output, output.is_inference()

    return step


def scenario_gradients_cross_a_branch_on_data(jit):
    model = small_network()

    @jit
    def loss(x):
        hidden = model[0](x)
        return model[2](hidden.tanh() if x.sum() > 0 else hidden.sin()).square().sum()

    def step(turn):
        x = (torch.rand(2, 3) + 0.5) * (-1) ** turn
        return torch.autograd.grad(loss(x), list(model.parameters()))

    return step
