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

# Each reason, with the patterns of the tests that fail for it.
EXCEPTIONS = {
    "CPython's iterators reuse a tuple that nothing else holds, and a trace makes new ones": """
        enumerate.*.test_tuple_reuse itertools.*tuple_reuse
    """,
    "they read how much memory a container has reserved": """
        dict.*.test_splittable_popitem list.*.test_preallocation
    """,
    "they read reference counts, to which a trace adds its own": """
        coroutines.*.test_for_[26] generators.*.test_refcycle
    """,
    "an object dies at the call's end or the next gc.collect(), not when it is dropped": """
        contextlib.*.test_nokeepref exceptions.*.testExceptionCleanupState
    """,
    "the frames in a traceback are copies from when it was raised": """
        exceptions.PEP626Tests.test_lineno_after_other_except
        exceptions.PEP626Tests.test_lineno_in_try raise.TestTracebackType.test_attrs
    """,
    "a traced list.sort misses a change to the list that is undone before the sort ends": """
        sort.*.test_bug453523 sort.*.test_undetected_mutation sort.*.test_key_with_mutating_del
    """,
    "a traced chain or islice cannot be pickled, which CPython 3.14 no longer offers": """
        itertools.TestBasicOps.test_chain_reducible itertools.TestBasicOps.test_islice
    """,
}
