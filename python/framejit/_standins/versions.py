"""Where the C code that stand-ins replace differs between versions of CPython."""

import functools
import sys

_SINCE_314 = sys.version_info >= (3, 14)

CLOSE_GIVES_RESULT = sys.version_info >= (3, 13)
UNPACKING_COUNTS_ITEMS_OF = (list, tuple, dict) if _SINCE_314 else ()
INDEX_ERROR_SHOWS_ITEM = not _SINCE_314
PARTIAL_BINDS = _SINCE_314
PLACEHOLDER = getattr(functools, "Placeholder", None)
