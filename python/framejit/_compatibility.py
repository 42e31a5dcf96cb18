"""Importing this raises ImportError unless the extension can be loaded safely.

The extension depends on the interpreter's private layouts and on torch's C++ ABI, so a mismatch
would crash or give an undefined symbol. Old interpreters must be able to parse this file.
"""

import importlib.machinery
import platform
import sys
import sysconfig
from pathlib import Path

_REBUILD = "In framejit's source folder, run `pip install --no-build-isolation .`"


def _check_interpreter() -> None:
    is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    if (
        sys.implementation.name != "cpython"
        or sys.version_info[:2] not in ((3, 12), (3, 13), (3, 14))
        or is_free_threaded
    ):
        kind = ("free-threaded " if is_free_threaded else "") + platform.python_implementation()
        raise ImportError(
            f"framejit needs CPython 3.12, 3.13 or 3.14 with the GIL, but this is {kind} "
            f"{sys.version_info[0]}.{sys.version_info[1]}. Install it under one of those."
        )


def _check_extension() -> None:
    import torch  # It also loads the libraries that the extension links to.

    extension = Path(__file__).with_name("_C" + importlib.machinery.EXTENSION_SUFFIXES[0])
    try:
        built_for = extension.with_suffix(".torch").read_text().strip()
    except FileNotFoundError:
        raise ImportError(
            f"framejit has not been built for CPython {sysconfig.get_python_version()}: "
            f"{extension} is missing or incomplete. {_REBUILD} with this interpreter."
        ) from None
    # The CPU and CUDA builds of one release differ only after the plus sign, and share an ABI.
    if built_for.partition("+")[0] != torch.__version__.partition("+")[0]:
        raise ImportError(
            f"framejit was built against torch {built_for}, but torch {torch.__version__} is "
            f"installed. {_REBUILD} to build it again, or go back to that torch."
        )


_check_interpreter()
_check_extension()
