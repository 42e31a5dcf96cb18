"""Runs a program under the hook, as Python's own command line would."""

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType
from typing import Any, NoReturn

import framejit._C as _C
from framejit._hook import install

_USAGE = "usage: python -m framejit [-h] (script | -m module | -c command) [arg] ..."
_HELP = f"""{_USAGE}

Runs a Python program, and compiles its hot functions and modules that do tensor work.

  script      a file, or a folder or zip file that has a __main__.py
  -m module   run a module, as `python -m` does
  -c command  run a string, as `python -c` does
  arg ...     the program's own arguments

Python's options go first, as in `python -u -m framejit train.py`.

environment variables:
  FRAMEJIT_DISABLE=1   compile nothing
  FRAMEJIT_CACHE_DIR   where compiled kernels are kept, by default ~/.cache/framejit
  FRAMEJIT_LOG         topics to log, separated by commas"""

type _Program = tuple[Callable[..., Any], *tuple[Any, ...]]  # a function and its arguments

# What the interpreter itself calls for `-m`.
_run_module_as_main = vars(runpy)["_run_module_as_main"]


def main() -> None:
    try:
        program = _prepare(sys.argv[1:])
        install()
        _C.call_without_callers(*program)
    except SystemExit:
        raise
    except BaseException as error:
        # The interpreter gets the error, since it knows how to end after each kind.
        _report_without_our_frames(error)
        raise


def _prepare(arguments: list[str]) -> _Program:
    match arguments:
        case ["-h" | "--help", *_]:
            print(_HELP)
            sys.exit(0)
        case [] | ["--"]:
            _fail(f"no program to run\n{_USAGE}")
        case ["-m" | "-c" as option]:
            _fail(f"the {option} option needs an argument\n{_USAGE}")
        case ["-m", module, *rest]:
            _new_main(["-m", *rest])
            return _run_module_as_main, module
        case ["-c", command, *rest]:
            _set_first_path("")
            return exec, compile(command, "<string>", "exec"), _new_main(["-c", *rest])
        case ["--", *rest]:
            return _prepare_script(rest)
        case [option, *rest] if option.startswith(("-m", "-c")):
            return _prepare([option[:2], option[2:], *rest])
        case [option, *_] if option.startswith("-"):
            _fail(f"unknown option {option}\n{_USAGE}")
        case _:
            return _prepare_script(arguments)


def _prepare_script(arguments: list[str]) -> _Program:
    path = os.path.join(os.getcwd(), arguments[0])
    if pkgutil.get_importer(path) is not None:
        sys.path[: 0 if sys.flags.safe_path else 1] = [path]
        _new_main(arguments)
        return _run_module_as_main, "__main__", False
    is_source = not path.endswith(".pyc")
    loader = (SourceFileLoader if is_source else SourcelessFileLoader)("__main__", path)
    try:
        content = loader.get_data(path)
    except OSError as error:
        _fail(f"can't open file {path!r}: [Errno {error.errno}] {error.strerror}")
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    names = _new_main(arguments)
    names.update(__file__=path, __cached__=None, __loader__=loader)
    return exec, compile(content, path, "exec") if is_source else loader.get_code("__main__"), names


def _new_main(argv: list[str]) -> dict[str, Any]:
    sys.argv[:] = argv
    names = vars(sys.modules["__main__"])
    names.clear()
    names.update(vars(ModuleType("__main__")), __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        names["__annotations__"] = {}
    names["__builtins__"] = builtins
    return names


def _set_first_path(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _fail(message: str) -> NoReturn:
    print(f"python -m framejit: {message}", file=sys.stderr)
    sys.exit(2)


def _report_without_our_frames(error: BaseException) -> None:
    theirs = error.__traceback__
    while theirs is not None and theirs.tb_frame.f_globals is globals():
        theirs = theirs.tb_next
    report = sys.excepthook

    def report_once(
        kind: type[BaseException], value: BaseException, _: TracebackType | None
    ) -> None:
        sys.excepthook = report
        sys.last_traceback = theirs
        report(kind, value.with_traceback(theirs), theirs)

    sys.excepthook = report_once
