"""What a backend took for granted about the numbers that vary, as a check on each call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

from framejit._backend.fakes import Fakes


class ShapeGuards:
    def __init__(self, fakes: Fakes, positions: Mapping[str, int]) -> None:
        """Make it before the backend runs. `positions` are those of the numbers in a call."""
        self._env = fakes.env
        self._names = fakes.symbols
        self._places = {symbol: f"args[{positions[name]}]" for symbol, name in self._names.items()}
        self._hints = {
            symbol: fakes.numbers[name].node.hint for symbol, name in fakes.symbols.items()
        }
        self._known = set(self._conditions())
        self._guard_count = -1
        self._check: Callable[[tuple[Any, ...]], bool] = bool

    def hold_for(self, args: tuple[Any, ...]) -> bool:
        # More may come later: backward passes are compiled lazily, and so are some backends.
        if self._guard_count != len(self._env.guards):
            self._guard_count = len(self._env.guards)
            self._check = eval(f"lambda args: {self._text(self._places)}", dict(SYMPY_INTERP))
        try:
            return self._check(args)
        except (ArithmeticError, ValueError):  # as from rounding an infinity
            return False

    def __str__(self) -> str:
        return self._text(self._names)

    def _text(self, names: Mapping[Any, str]) -> str:
        printer = _Printer(names)
        added = dict.fromkeys(each for each in self._conditions() if each not in self._known)
        return " and ".join(f"({printer.doprint(each)})" for each in added) or "True"

    def _conditions(self) -> Iterator[Any]:
        env = self._env
        stated = [guard.expr for guard in env.guards]
        for symbol in self._hints:
            if symbol in env.replacements:
                stated.append(sympy.Eq(symbol, env.replacements[symbol]))
            bounds = env.var_to_range[symbol]
            stated += [symbol >= bounds.lower] if bounds.lower.is_Integer else []
            stated += [symbol <= bounds.upper] if bounds.upper.is_Integer else []
        for condition in stated:
            own = condition.free_symbols & self._hints.keys()
            if own != condition.free_symbols:  # The others are symbols that the backend made up.
                yield from (sympy.Eq(symbol, self._hints[symbol]) for symbol in own)
            elif own:
                yield condition


class _Printer(PythonPrinter):
    def __init__(self, names: Mapping[Any, str]) -> None:
        super().__init__()
        self._names = names

    def _print_Symbol(self, expr: Any) -> str:
        return self._names[expr]

    def _print_Float(self, expr: Any) -> str:
        return repr(float(expr))
