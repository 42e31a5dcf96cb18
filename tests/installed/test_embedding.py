"""Uses an installed framejit as a host or an interpreter."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from processes import run

HOST = Path(__file__).parents[2] / "examples" / "host"
PROGRAM = """
import sys, framejit, torch
def double(x): return x * 2
results = [double(torch.ones(())).item() for _ in range(20)]
print(sys.argv[1:], sys.flags.optimize, sys.prefix, framejit.__path__[0], sum(results))
sys.exit(3 if framejit.stats()["replays"] > 0 else 4)
"""


@pytest.mark.parametrize("is_inside", [True, False], ids=["inside", "outside"])
def test_the_interpreter_compiles_in_a_virtual_environment(installed, tmp_path, is_inside):
    if is_inside:
        interpreter, active = installed.interpreter, tmp_path
    else:
        interpreter, active = shutil.copy(installed.interpreter, tmp_path), installed.root
    ended = run(interpreter, "-O", "-c", PROGRAM, "-x", check=False, VIRTUAL_ENV=str(active))
    assert (ended.returncode, ended.stderr) == (3, "")
    assert ended.stdout == f"['-x'] 1 {installed.root} {installed.packages / 'framejit'} 40.0\n"


def test_the_interpreter_has_pythons_options(installed):
    assert run(installed.interpreter, "-V").stdout == run(sys.executable, "-V").stdout
    assert run(installed.interpreter, "--no-such-option", check=False).returncode == 2


def test_the_interpreter_says_if_it_cannot_find_the_package(installed):
    ended = run(installed.interpreter, "-S", "-c", "pass", check=False)
    assert ended.returncode == 1
    assert "No module named 'framejit'" in ended.stderr


def test_the_example_host_builds_as_another_project_and_runs_compiled_code(installed, tmp_path):
    places = f"-DCMAKE_PREFIX_PATH={installed.packages}", f"-DPython_EXECUTABLE={installed.python}"
    run("cmake", "-S", HOST, "-B", tmp_path, "-G", "Ninja", *places)
    run("cmake", "--build", tmp_path)
    ended = run(tmp_path / "host", HOST / "model.py")
    assert ended.stderr == ""
    assert int(re.match(r"(\d+) of 100 calls ran compiled code", ended.stdout)[1]) > 80
