"""`python -m framejit` does what `python` does, under the hook."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from framejit import _launch

TRAIN = Path(__file__).parents[2] / "examples" / "train.py"

# Prints all that a program can know about how it was started, and then ends as it is told to.
SELF_PORTRAIT = """
import atexit, sys, traceback
print(sys.argv, sys.path[:2], sorted(globals()), __name__, __package__, __doc__)
print(globals().get("__file__"), __spec__ and __spec__.name, type(__loader__), __builtins__)
print([frame.name for frame in traceback.extract_stack()])
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
def end(): exec(sys.argv[-1])
end()
"""


def python(*arguments, cwd=None):
    ended = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=300
    )
    return ended.returncode, ended.stdout, ended.stderr


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["app/__main__.py", "--help", "-m", "1 / 0"], 1),
        (["-m", "app", "raise KeyboardInterrupt"], -signal.SIGINT),
        (["app", "sys.exit(7)"], 7),
        (["-c", SELF_PORTRAIT, "pass"], 0),
        (["broken.py"], 1),
    ],
    ids=["script", "module", "folder", "command", "syntax_error"],
)
def test_a_program_cannot_tell(tmp_path, arguments, code):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(SELF_PORTRAIT)
    (tmp_path / "broken.py").write_text("def f(:\n")
    want = python(*arguments, cwd=tmp_path)
    assert want[0] == code
    assert python("-m", "framejit", *arguments, cwd=tmp_path) == want


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["--help"], 0, "usage: python -m framejit"),
        ([], 2, "no program to run"),
        (["-m"], 2, "the -m option needs an argument"),
        (["-u", "train.py"], 2, "unknown option -u"),
        (["missing.py"], 2, "can't open file .*missing.py"),
    ],
)
def test_a_wrong_command_line_is_explained(monkeypatch, capsys, arguments, code, text):
    monkeypatch.setattr(sys, "argv", ["framejit", *arguments])
    with pytest.raises(SystemExit) as ended:
        _launch.main()
    assert ended.value.code == code
    assert re.search(text, capsys.readouterr()[code != 0])


def test_an_unmodified_script_is_compiled_and_gives_eagers_losses():
    def losses(output):
        return [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]

    script = [str(TRAIN), "--epochs", "2", "--samples", "80"]
    run_and_count = (
        "import framejit, runpy, sys; del sys.argv[0];"
        "runpy.run_path(sys.argv[0], run_name='__main__'); print(framejit.stats()['replays'])"
    )
    want = losses(python(*script)[1])
    code, output, errors = python("-m", "framejit", "-c", run_and_count, *script)
    assert (code, errors, len(want)) == (0, "", 2)
    assert losses(output) == pytest.approx(want, rel=1e-5)
    assert int(output.split()[-1]) > 20


def test_it_ends_cleanly_with_daemon_threads_in_roots():
    program = """
import framejit, threading, time, torch
waiting = []
@framejit.disable
def wait():  # Not in an operator, where torch itself aborts at shutdown.
    if framejit.stats()["replays"] > 20:
        waiting.append(None)
        while True: time.sleep(0.001)
def step(x):
    y = x + 1
    wait()
    return y * 2
def serve(x):
    while True: step(x)
for _ in range(3): threading.Thread(target=serve, args=(torch.ones(2),), daemon=True).start()
while len(waiting) < 3: time.sleep(0.01)
"""
    assert python("-m", "framejit", "-c", program) == (0, "", "")


def test_the_first_recording_may_come_near_the_recursion_limit():
    program = """
import framejit, sys, torch
def step(x): return x * 2
def descend(depth):
    return descend(depth - 1) if depth else [step(torch.ones(())).item() for _ in range(12)]
sys.setrecursionlimit(60)
assert descend(45) == [2] * 12
assert framejit.stats()["replays"] > 0
"""
    assert python("-m", "framejit", "-c", program) == (0, "", "")
