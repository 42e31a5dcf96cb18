"""Runs CPython's regression tests of the language, with each test recorded and then replayed.

A test counts if it passes twice in plain CPython. It then has to pass three times compiled.
"""

import argparse
import contextlib
import fnmatch
import functools
import gc
import importlib.util
import io
import json
import operator
import statistics
import sys
import sysconfig
import tempfile
import unittest
from collections import Counter
from pathlib import Path

import isolation
from cpython_modules import EXCEPTIONS, MODULES

import framejit
from framejit import _C

SECONDS_PER_TEST = 900
MONITORING_TOOL = 4


def cases_of(suite):
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases_of(member)
        elif type(member).__module__.startswith("test."):  # Doctests have no function to compile.
            yield member


def run_case(case, function):
    """Runs a fresh twin of the case, with `function` as its test. Gives unittest's result."""
    twin = type(case)(case._testMethodName)
    setattr(twin, case._testMethodName, functools.wraps(function)(lambda: function(twin)))
    result = unittest.TestResult()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        unittest.TestSuite([twin]).run(result)
    return result


def thrice(function):
    def repeated(twin):
        for _ in range(3):
            function(twin)

    return repeated


def instructions_in_cpython(case, function):
    # A cache of no size is a callback in C that counts its calls.
    counter = functools.lru_cache(maxsize=0)(operator.is_)
    monitoring = sys.monitoring
    monitoring.register_callback(MONITORING_TOOL, monitoring.events.INSTRUCTION, counter)

    def counted(twin):
        monitoring.set_events(MONITORING_TOOL, monitoring.events.INSTRUCTION)
        try:
            function(twin)
        finally:
            monitoring.set_events(MONITORING_TOOL, 0)

    run_case(case, counted)
    return counter.cache_info().misses


def judge(case, counts_instructions):
    function = getattr(type(case), case._testMethodName)
    for _ in range(2):
        result = run_case(case, function)
        if result.skipped or result.expectedFailures or not result.wasSuccessful():
            return {"outcome": "not applicable"}
    framejit.reset()
    compiled = framejit.compile(function)
    results = [run_case(case, compiled) for _ in range(3)]
    # No trace fits a fixture that is made of new classes each time, so keep one if the test allows.
    if not framejit.stats()["replays"] and run_case(case, thrice(function)).wasSuccessful():
        results.append(run_case(case, thrice(compiled)))
    for run, result in enumerate(results, 1):
        for _, trouble in result.errors + result.failures:
            return {"outcome": "failed", "detail": f"in run {run}: {trouble}"}
    verdict = {
        "outcome": "passed",
        "was_replayed": framejit.stats()["replays"] > 0,
        "fallbacks": [reason for _, reason, _ in _C.describe(compiled)["fallbacks"]],
    }
    if counts_instructions:
        verdict["all"] = instructions_in_cpython(case, function)
        verdict["left"] = min(verdict["all"], instructions_in_cpython(case, compiled))
    return verdict


def verdicts_of(cases, counts_instructions):
    gc.freeze()  # The tests collect often, and torch's objects would make that slow.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield from isolation.verdicts_of(
            cases,
            lambda case: judge(case, counts_instructions),
            lambda reason: {"outcome": "failed", "detail": reason},
            SECONDS_PER_TEST,
        )


def import_tests(folder):
    if not (folder / "test_grammar.py").exists():
        sys.exit(f"{folder} does not hold CPython's tests: pass --tests CPYTHON_SOURCE/Lib/test")
    spec = importlib.util.spec_from_file_location("test", folder / "__init__.py")
    sys.modules["test"] = importlib.util.module_from_spec(spec)


def is_excepted(title):
    patterns = " ".join(EXCEPTIONS.values()).split()
    return any(fnmatch.fnmatch(title, pattern) for pattern in patterns)


def summarise(verdicts):
    outcomes = Counter(verdict["outcome"] for verdict in verdicts)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    passed = [verdict for verdict in verdicts if verdict["outcome"] == "passed"]
    print(f"replayed: {sum(verdict['was_replayed'] for verdict in passed)}")
    print(f"never handed to CPython: {sum(not verdict['fallbacks'] for verdict in passed)}")
    if counted := [verdict for verdict in passed if verdict.get("all")]:
        shares = [1 - verdict["left"] / verdict["all"] for verdict in counted]
        left, total = (sum(verdict[key] for verdict in counted) for key in ("left", "all"))
        print(
            f"instructions not run by CPython: {statistics.mean(shares):.1%} of the mean test's,"
            f" {statistics.median(shares):.1%} of the median test's,"
            f" {1 - left / total:.1%} of all {total:,}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help="such as `grammar`")
    parser.add_argument("-k", default="", help="only tests with this in their name")
    parser.add_argument("--tests", type=Path, default=Path(sysconfig.get_path("stdlib"), "test"))
    parser.add_argument("--share", action="store_true", help="count instructions as well")
    parser.add_argument("--json", type=Path, help="where to write every test's verdict")
    options = parser.parse_args()

    import_tests(options.tests.resolve())
    _C.set_test_mode(strict=True)
    sys.monitoring.use_tool_id(MONITORING_TOOL, "framejit's instruction count")
    verdicts = {}
    for name in options.modules:
        module = importlib.import_module(f"test.test_{name}")
        suite = unittest.defaultTestLoader.loadTestsFromModule(module)
        cases = [case for case in cases_of(suite) if options.k in case.id()]
        for case, verdict in zip(cases, verdicts_of(cases, options.share), strict=True):
            title = case.id().removeprefix("test.test_")
            if verdict["outcome"] == "failed" and is_excepted(title):
                verdict["outcome"] = "excepted"
            elif verdict["outcome"] == "failed":
                print(f"FAILED {title} {verdict['detail']}", flush=True)
            verdicts[title] = verdict
        print(f"{name}: {len(cases)} tests", flush=True)
    if options.json:
        options.json.write_text(json.dumps(verdicts, indent=1))
    summarise(list(verdicts.values()))
    return any(verdict["outcome"] == "failed" for verdict in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
