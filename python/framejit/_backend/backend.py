"""Calls a backend as torch.compile does."""

from __future__ import annotations

import contextlib
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.exc import BackendCompilerFailed, InvalidBackend, RestartAnalysis
from torch._guards import TracingContext, tracing
from torch._ops import OpOverload

from framejit._backend.examples import make_tensor, type_of
from framejit._backend.fakes import Fakes
from framejit._backend.outputs import Outputs
from framejit.partition import split_graph
from framejit.partition._effects import effects_of

type Compiled = Callable[..., tuple[Any, ...]]


class Backend:
    """A backend with the arguments of `compile` that concern it."""

    def __init__(
        self,
        backend: str | Callable[..., Any],
        mode: str | None,
        options: Mapping[str, Any],
        dynamic: bool | None,
        splitting_ops: tuple[str, ...],
    ) -> None:
        self._arguments = (backend, mode, dict(options), dynamic, splitting_ops)
        self._splitting_ops = splitting_ops
        self._compiler: Any
        try:
            if backend == "inductor":
                self._compiler = torch._TorchCompileInductorWrapper(mode, dict(options), dynamic)
            else:
                self._compiler = torch._TorchCompileWrapper(backend, mode, dict(options), dynamic)
        except InvalidBackend as error:
            names = ", ".join(map(repr, torch.compiler.list_backends(exclude_tags=())))
            raise ValueError(
                f"invalid backend {backend!r}; valid values: None, a callable, {names}"
            ) from error
        self.__name__: str = self._compiler.compiler_name
        self.refuted: set[str] = set()  # operators whose results were not as presumed
        self.twins: dict[type, type] = {}  # of autograd Functions, whose `forward` it compiles

    def __reduce__(self) -> tuple[Any, ...]:
        return Backend, self._arguments

    def compile(
        self, gm: fx.GraphModule, examples: Sequence[Any], fakes: Fakes, skipped: Iterable[str]
    ) -> Compiled:
        """Operators that are `skipped` are left to torch, as the splitting operators are."""
        if not (names := [*self._splitting_ops, *skipped]):
            return self._call(gm, examples, fakes)
        known = {id(n.meta["example_value"]): x for n, x in zip(_placeholders(gm), examples)}
        whole, pieces = split_graph(gm, names)
        for piece in pieces:
            compiled = piece.graph.forward
            if not piece.is_splitting_graph and not _writes_shared_input(piece.graph):
                _annotate_output(piece.graph)
                shown = [_example(node, known) for node in _placeholders(piece.graph)]
                compiled = _in_this_grad_mode(self._call(piece.graph, shown, fakes))
            delattr(whole, piece.submod_name)  # which makes room for what is no module
            setattr(whole, piece.submod_name, compiled)
        return _without_global_hooks(whole)

    def _call(self, gm: fx.GraphModule, examples: Sequence[Any], fakes: Fakes) -> Compiled:
        # So the backend gets our fake tensors, symbols and all, when it converts the examples.
        for node, example in zip(_placeholders(gm), examples, strict=True):
            if isinstance(example, torch.Tensor):
                converter = fakes.mode.fake_tensor_converter
                converter.set_tensor_memo(example, node.meta["example_value"])
        outputs = Outputs(gm, self.__name__)
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        random_state = random.getstate()
        try:
            with (
                torch.random.fork_rng(gpus),
                torch.set_grad_enabled(torch.is_grad_enabled()),
                _traceable_lstm(gm),
                tracing(TracingContext(fakes.mode)),
            ):
                compiled: Compiled = self._compiler(gm, [*examples])
            if not callable(compiled):
                raise TypeError(f"a backend must return a callable, not {type(compiled).__name__}")
        except RestartAnalysis:
            raise
        except Exception as error:
            raise BackendCompilerFailed(self, error, None) from error
        finally:
            random.setstate(random_state)
        run = _without_global_hooks(compiled)
        return lambda *args: outputs.conform(run(*args))


@contextlib.contextmanager
def _traceable_lstm(gm: fx.GraphModule) -> Iterator[None]:
    """AOTAutograd fails on the oneDNN kernel that an LSTM in training would be traced to."""
    lstms = gm.graph.find_nodes(op="call_function", target=torch.ops.aten.lstm.input)
    is_training = any(node.meta["example_value"][0].requires_grad for node in lstms)
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(was_enabled and not is_training)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def _without_global_hooks(compiled: Compiled) -> Compiled:
    """The user's hooks on every module are not meant for a graph."""
    if not isinstance(compiled, fx.GraphModule):
        return compiled
    has_own_hooks = compiled._forward_hooks or compiled._forward_pre_hooks
    return compiled if has_own_hooks else compiled.forward


def _in_this_grad_mode(piece: Compiled) -> Compiled:
    """A piece is compiled for this mode, and repeats the switches of the pieces before it."""
    grad_enabled = torch.is_grad_enabled()

    def run(*args: Any) -> tuple[Any, ...]:
        torch._C._set_grad_enabled(grad_enabled)
        return piece(*args)

    return run


def _placeholders(gm: fx.GraphModule) -> list[fx.Node]:
    return [*gm.graph.find_nodes(op="placeholder")]


def _writes_shared_input(gm: fx.GraphModule) -> bool:
    """A backend takes its inputs to lie apart, but an earlier piece may have made views."""

    def storages(nodes: Iterable[fx.Node]) -> list[torch.UntypedStorage]:
        fakes = [node.meta["example_value"] for node in nodes]
        return [fake.untyped_storage() for fake in fakes if isinstance(fake, torch.Tensor)]

    owners = Counter(storages(_placeholders(gm)))
    calls = [node for node in gm.graph.nodes if isinstance(node.target, OpOverload)]
    written = storages(each for node in calls for each in effects_of(node, gm).writes)
    return any(owners[storage] > 1 for storage in written)


def _annotate_output(gm: fx.GraphModule) -> None:
    output = gm.graph.output_node()
    output.meta["example_value"] = tuple(n.meta["example_value"] for n in output.all_input_nodes)
    output.stack_trace = output.prev.stack_trace


def _example(node: fx.Node, known: Mapping[int, Any]) -> Any:
    fake = node.meta["example_value"]
    if id(fake) in known or not isinstance(fake, torch.Tensor):
        return known.get(id(fake), fake)
    return make_tensor(type_of(fake), is_leaf=fake.is_leaf)
