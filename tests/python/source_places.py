"""Finds a test's own lines, as reports name them."""

import inspect


def place(function, text):
    """The file and number of the function's only line that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    (offset,) = (offset for offset, line in enumerate(lines) if text in line)
    return f"{function.__code__.co_filename}:{first + offset}"
