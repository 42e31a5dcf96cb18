"""Gives each compiler a fresh process, and has the processes take turns.

Caches start empty, except for Inductor's precompiled header, which is built once per machine. Idle
processes are suspended, so that their threads cannot spin while another is being timed.
"""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Generator
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.results import verdict_on_results
from benchmarks.steps import UnavailableError
from benchmarks.timing import Row, Settings, phases


def measure(name: str, compilers: list[str], settings: Settings) -> dict[str, Row]:
    rows: dict[str, Row] = {compiler: {"verdict": "ok"} for compiler in ["eager", *compilers]}
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        lives = {c: contextlib.closing(_worker(name, c, Path(scratch, c), settings)) for c in rows}
        workers = {compiler: stack.enter_context(life) for compiler, life in lives.items()}
        for compiler in [*rows] * (settings.rounds + 4):  # cold, sizing, rounds, totals, exit
            if rows[compiler]["verdict"] == "ok":
                rows[compiler].update(next(workers[compiler]))
            if rows["eager"]["verdict"] != "ok":
                return {"eager": rows["eager"]}
        for compiler, row in rows.items():
            if compiler != "eager" and row["verdict"] == "ok":
                row["verdict"] = verdict_on_results(Path(scratch, compiler), Path(scratch, "eager"))
        for compiler in compilers if settings.starts_again else ():  # This overwrites results.
            if rows[compiler]["verdict"] == "ok":
                rows[compiler].update(
                    _warm_start(name, compiler, Path(scratch, compiler), settings)
                )
    return rows


def _warm_start(name: str, compiler: str, folder: Path, settings: Settings) -> Row:
    """The cold phase again, in a process that finds the caches which the first left in `folder`."""
    with contextlib.closing(_worker(name, compiler, folder, settings)) as worker:
        update = next(worker)
    return {"warm_s": update["cold_s"]} if "cold_s" in update else update


def _worker(name: str, compiler: str, folder: Path, settings: Settings) -> Generator[Row]:
    """`phases` in a fresh process, which runs only while its next update is awaited."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(theirs, name, compiler, folder, settings))
    child.start()
    assert child.pid
    theirs.close()
    update: Row = {}
    try:
        while pipe.poll(settings.timeout):
            update = pipe.recv()
            os.killpg(child.pid, signal.SIGSTOP)
            yield update
            os.killpg(child.pid, signal.SIGCONT)
            pipe.send("continue")
        verdict = f"TIMEOUT after {settings.timeout:.0f} s"
    except (EOFError, OSError):
        child.join(settings.timeout)
        finished = "step_ms" in update and child.exitcode == 0
        verdict = "ok" if finished else f"CRASH: exit status {child.exitcode}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.join()
    yield {"verdict": verdict}


def _serve(pipe: Connection, name: str, compiler: str, folder: Path, settings: Settings) -> None:
    os.setpgid(0, 0)  # so that the processes a compiler starts are suspended and ended with it
    os.dup2(2, 1)  # standard output is for the report
    folder.mkdir(exist_ok=True)
    cache = settings.cache_dir.resolve() / compiler if settings.cache_dir else folder
    for tool in ("TORCHINDUCTOR", "TRITON", "FRAMEJIT"):
        os.environ[f"{tool}_CACHE_DIR"] = str(cache / tool.lower())
    try:
        for update in phases(name, compiler, folder, settings):
            pipe.send(update)
            pipe.recv()
    except UnavailableError as reason:
        pipe.send({"verdict": f"skipped: {reason}"})
    except Exception as error:
        traceback.print_exc()
        pipe.send({"verdict": f"ERROR: {error!r:.200}"})
