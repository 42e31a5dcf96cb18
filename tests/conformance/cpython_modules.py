"""Which of CPython's tests `cpython_suite.py` runs, and which of those may fail."""

_MODULES = """
    abc augassign baseexception binop bool class collections compare contains context contextlib
    copy coroutines dataclasses decorators defaultdict descr dict dictcomps dictviews dynamic
    enum enumerate except_star exception_group exception_variations exceptions fstring funcattrs
    functools generator_stop generators global grammar index isinstance iter iterlen itertools
    keywordonlyarg list listcomps named_expressions opcodes operator ordered_dict patma
    positional_only_arg property raise range richcmp scope set slice sort subclassinit super tuple
    type_params types unary unpack with yield_from
"""
MODULES = _MODULES.split()

EXCEPTIONS = {}
