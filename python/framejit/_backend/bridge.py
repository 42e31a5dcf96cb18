"""All that the extension calls: see tracer/backend_capture.cpp and runtime/backend_step.cpp."""

from __future__ import annotations

import linecache
import os
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import device
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils._pytree import tree_leaves

from framejit._backend import forms
from framejit._backend.backend import Backend
from framejit._backend.examples import make_tensor, type_of, with_values
from framejit._backend.forms import Alias, Call, Formula, Graph, Operand, Result, Symbol
from framejit._backend.fx_graph import Labels
from framejit._backend.handlers import could_be_caught
from framejit._backend.inference import infer_results
from framejit._backend.runner import GraphRunner
from framejit._backend.settings import Settings

__all__ = ["Alias", "Call", "Formula", "Graph", "Operand", "Result", "Symbol", "device"]
__all__ += ["compile_graph", "could_be_caught", "describe", "infer_results", "note_operator"]

# Frames that only pass a call on.
_PLUMBING = tuple(
    os.path.join(os.path.dirname(torch.__file__), path)
    for path in ("nn/modules/module.py", "_ops.py", "_library/", "utils/_contextlib.py")
)


class Note(NamedTuple):
    """What the recording saw of an operator besides its call."""

    stack_trace: str
    settings: Settings
    inputs: list[tuple[int, Any]]  # the operands from before its graph, with the trace's numbers
    result_types: list[forms.TensorType | None]
    list_lengths: list[int]


def TensorType(dtype: int, *rest: Any) -> forms.TensorType:
    return forms.TensorType(forms.dtype_numbered(dtype), *rest)


def note_operator(
    frames: list[tuple[CodeType, int]], inputs: list[tuple[int, Any]], returned: Any
) -> Note:
    shown = [frame for frame in frames if not frame[0].co_filename.startswith(_PLUMBING)]
    stack_trace = "".join(
        _frame_text(code.co_filename, code.co_name, line) for code, line in shown or frames
    )
    types = [type_of(x) if isinstance(x, torch.Tensor) else None for x in tree_leaves(returned)]
    results = returned if isinstance(returned, tuple) else ()
    lengths = [len(each) for each in results if isinstance(each, (tuple, list))]
    return Note(stack_trace, Settings.current(), inputs, types, lengths)


def _frame_text(file: str, function: str, line: int) -> str:
    source = linecache.getline(file, line).strip()
    return f'  File "{file}", line {line}, in {function}\n    {source}\n'


def compile_graph(
    backend: Backend, graph: Graph, notes: list[Note], inputs: list[tuple[int, str]]
) -> GraphRunner | str:
    """Raises the backend's errors. A fault of our own is returned, as text."""
    try:
        calls = [*map(_with_seen_results, graph.calls, notes)]
        labels = Labels([name for _, name in inputs], [note.stack_trace for note in notes])
        seen = dict(each for note in notes for each in note.inputs)
        hints = {symbol.name: symbol.hint for symbol in graph.symbols}
        with notes[0].settings.applied(grad_enabled=graph.grad_enabled):
            examples = [
                _example(seen[value], type_, hints)
                for (value, _), type_ in zip(inputs, graph.inputs)
            ]
            arguments = (*hints.values(), *examples)
            return GraphRunner(backend, graph._replace(calls=calls), labels, arguments)
    except BackendCompilerFailed:
        raise
    except Exception as fault:
        return f"{type(fault).__name__}: {fault}"


def _with_seen_results(call: Call, note: Note) -> Call:
    if all(result.type for result in call.results):
        return call._replace(list_lengths=note.list_lengths)
    # Nothing in the graph uses such results, so their types may be those of one run.
    return call._replace(results=[Result(type_, None) for type_ in note.result_types])


def _example(seen: Any, type_: forms.TensorType | type, hints: dict[str, int]) -> Any:
    if not isinstance(type_, forms.TensorType):
        return seen
    wanted = with_values(type_, hints)
    # The rest of the call may have changed it.
    return (
        seen if seen is not None and type_of(seen) == wanted else make_tensor(wanted, is_leaf=False)
    )


def describe(runner: GraphRunner) -> str:
    return runner.describe()
