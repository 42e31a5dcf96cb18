"""Python for what the interpreter does in C around a call of Python code.

The tracer inlines these, so that an exit can rebuild every frame that was running. They are hidden
from tracebacks and stack walks, and must behave as the C code does, for CPython finishes them after
an exit. The tracer takes their globals, and the builtins that they name, for constants.
"""

from opcode import opmap
from types import CodeType, FunctionType, SimpleNamespace

from framejit._C import _natives
from framejit._standins import containers, iteration, itertools, objects, statements, tensors


def _hidden(code: CodeType) -> CodeType:
    constants = [_hidden(it) if isinstance(it, CodeType) else it for it in code.co_consts]
    padded = code.replace(co_code=code.co_code + bytes([opmap["NOP"], 0]), co_consts=(*constants,))
    _natives.hide(padded)
    return padded


standins = SimpleNamespace()
for _module in (containers, iteration, itertools, objects, statements, tensors):
    for _name, _function in vars(_module).items():
        if isinstance(_function, FunctionType) and _function.__module__ == _module.__name__:
            _function.__code__ = _hidden(_function.__code__)
            setattr(standins, _name, _function)
