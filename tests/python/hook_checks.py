"""What the tests of the process-wide hook share."""

import contextlib

import differential
import framejit
from framejit import _C

CALLS = 20

assert_same = framejit.disable(differential.assert_same)  # or it would become a root


@contextlib.contextmanager
def hooked():
    framejit.install()
    try:
        yield
    finally:
        framejit.uninstall()


def repeat(fn, *args, calls=CALLS):
    for _ in range(calls):
        result = fn(*args)
    return result


def compiled_names():
    """The roots that have not been given up."""
    return sorted(name for name, verdict, _ in _C.describe_roots(lambda *_: False) if not verdict)
