"""Runs a program eagerly and compiled, and says where the two differ."""

import contextlib
import io
import random
import re
import signal
import warnings
from pathlib import Path

import torch

import backends
import framejit
from differential import eager, stats_since
from exactness import ExactnessAudit
from framejit import _C
from observation import FILENAME, Describer, first_difference

FORCED_CALLS = 5
WORLD_FILE = Path(__file__).with_name("world.py")
WORLD = compile(WORLD_FILE.read_text(), WORLD_FILE, "exec")


def unchanged(result, *_arguments):
    return result


class Run:
    """One execution of a program's calls, in a world of its own."""

    def __init__(self, code, tamper=unchanged):
        self.tamper = tamper
        self.names = {"__name__": __name__}
        exec(WORLD, self.names)
        exec(code, self.names)
        self.seen = []
        self.forced_exits = self.errors = self.gradients = 0

    def perform(self, jit, **options):
        self.function = jit(self.names["program"], **options)
        torch.default_generator.manual_seed(0)
        self.names["calls"](self.call)
        return self

    def call(self, *arguments, exits=None, under=contextlib.nullcontext):
        """With a seed for `exits`, it calls several times and forces a guard to fail in each."""
        if exits is None:
            self.observe(arguments, under)
            return
        # Most guards stand at the entry, so the search closes in on those that come later.
        chooser, low, high = random.Random(exits), 0, None
        for _ in range(FORCED_CALLS):
            guard = chooser.randint(low + 1, max(high or 2 * low + 50, low + 1))
            before = framejit.stats()
            _C.force_exit(guard)
            self.observe(arguments, under)
            if _C.force_exit_pending():
                high = guard - 1
            elif stats_since(before)["replays"]:
                self.forced_exits += 1
            else:
                low = guard
            _C.force_exit(0)

    def observe(self, arguments, under):
        tensors = [each for each in arguments if torch.is_tensor(each)]
        with contextlib.redirect_stdout(io.StringIO()) as printed, under():
            try:
                result = self.tamper(self.function(*arguments), *arguments)
            except Exception as error:
                result = error
                self.errors += 1
        describe = Describer().describe
        self.seen.append(
            {
                "backward": differentiate(result, [*tensors, *arguments[-1].layer.parameters()]),
                "result": describe(result),
                "arguments": describe(arguments),
                "versions": [each._version for each in tensors],
                "level": self.names["level"],
                "printed": printed.getvalue(),
                "grad mode": torch.is_grad_enabled(),
                "next random number": torch.rand(()).item(),
            }
        )
        self.gradients += bool(tensors) and tensors[-1].grad is not None
        arguments[-1].kept.clear()


def differentiate(result, leaves):
    try:
        for each in result if isinstance(result, tuple) else ():
            if torch.is_tensor(each) and each.requires_grad:
                weights = torch.arange(each.numel()).view(each.shape) % 3 - 1
                each.backward(weights.to(each.dtype), retain_graph=True)
    except RuntimeError as error:
        for leaf in leaves:  # Eager stops at an operator, and we at a region.
            leaf.grad = None
        return str(error)[:60]  # The rest names a node.
    return None


def run_compiled(code, tamper, target, dynamic=None, **test_mode):
    _C.set_test_mode(strict=True, forced_exits=True, **test_mode)
    backend = "eager" if target == "dispatcher" else None
    return Run(code, tamper).perform(framejit.compile, dynamic=dynamic, backend=backend)


class Endless(BaseException):
    pass


@contextlib.contextmanager
def time_limit():
    """Shrinking can take the bound out of a loop."""

    def interrupt(*_):
        raise Endless

    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 5, 0.01)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def events_of(run, target):
    stats = framejit.stats()
    traces = _C.describe(run.function)["traces"]
    replayed = "\n".join(graph for trace in traces if trace["replays"] for graph in trace["graphs"])
    events = {
        "replayed a trace": stats["replays"],
        "left a trace midway": stats["side_exits"],
        "was forced out midway": run.forced_exits,
        "raised an exception": run.errors,
        "computed gradients": run.gradients,
        "handed a frame to CPython": stats["fallbacks"],
        f"replayed kernels: {target}": re.search(r"^ *kernel", replayed, re.MULTILINE),
    }
    return [name for name, count in events.items() if count]


def judge(source, tamper=unchanged):
    """Gives the outcome, with the first difference or else with what happened in the run.

    Tests plant faults with `tamper(result, *arguments)`, which follows each compiled call.
    """
    framejit.reset()
    with warnings.catch_warnings(action="ignore"):
        try:
            code = compile(source, FILENAME, "exec")
            with time_limit():
                want = Run(code).perform(eager)
            settings = {"target": "cpu", **want.names["settings"]}
            backend = backends.Simulated() if settings["target"] == "simulator" else backends.Cpu()
        except (Exception, Endless) as error:
            return {"outcome": "invalid", "detail": repr(error)}
        try:
            with backends.using(backend):
                got = run_compiled(code, tamper, **settings)
            detail = first_difference(tuple(got.seen), tuple(want.seen), "calls")
        except Exception as error:
            detail = f"fault: {error!r}"
        if not detail:
            return {"outcome": "agreed", "counts": events_of(got, settings["target"])}
        with ExactnessAudit(backend.is_gpu) as audit:
            Run(code).perform(eager)
        is_excused = ".values: " in detail and not audit.is_exact
        return {"outcome": "inexact" if is_excused else "diverged", "detail": detail}
