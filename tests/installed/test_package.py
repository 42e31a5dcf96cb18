"""Uses what pip has installed as a newcomer would, from a folder outside the checkout."""

import importlib.metadata
import re
import shutil
from pathlib import Path

from processes import run

CHECKOUT = Path(__file__).parents[2]


def test_the_demo_runs_compiled_code(installed, tmp_path):
    def python(*arguments):
        return run(installed.python, *arguments, cwd=tmp_path, FRAMEJIT_CACHE_DIR=str(tmp_path))

    found = python("-c", "import importlib.util as u; print(u.find_spec('framejit').origin)")
    assert Path(found.stdout.strip()).is_relative_to(installed.packages)
    shown = python(shutil.copy(CHECKOUT / "examples" / "demo.py", tmp_path)).stdout
    assert len(re.findall(r"captured +[1-9]\d+ operators, 0 missed", shown)) == 2
    assert len(re.findall(r"kernels +[1-9]", shown)) == 2


def test_the_launcher_has_help(installed, tmp_path):
    shown = run(installed.python, "-m", "framejit", "--help", cwd=tmp_path).stdout
    assert shown.startswith("usage: python -m framejit")


def test_a_users_program_is_type_checked(installed, tmp_path, tmp_path_factory):
    program = shutil.copy(Path(__file__).with_name("typed_program.py"), tmp_path)
    cache = tmp_path_factory.getbasetemp() / "mypy"
    run(installed.python, "-m", "mypy", "--strict", "--cache-dir", cache, program, cwd=tmp_path)


def test_the_licences_are_shipped(installed):
    [package] = importlib.metadata.distributions(name="framejit", path=[str(installed.packages)])
    assert package.metadata["License-Expression"] == "MIT"
    for name in ("LICENSE", "NOTICE"):
        assert package.read_text(f"licenses/{name}") == (CHECKOUT / name).read_text()
    terms = "".join(path.read_text() for path in installed.packages.glob("framejit/licenses/*"))
    for words in ("LLVM Exceptions", "END OF TERMS AND CONDITIONS", "Mark Adler", "Yann Collet"):
        assert words in terms
