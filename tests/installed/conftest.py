"""Installs framejit in fresh virtual environments, which borrow torch but see no checkout."""

import shutil
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from processes import run


def pytest_addoption(parser):
    parser.addoption("--build-dir", help="test what `cmake --install` makes of this folder")
    parser.addoption(
        "--pip",
        action="append",
        default=[],
        help="test what pip makes of this wheel or URL; may be repeated",
    )


def pytest_generate_tests(metafunc):
    sources = metafunc.config.getoption("pip")
    if not sources and not metafunc.config.getoption("build_dir"):
        raise pytest.UsageError("say what to install, with --pip or --build-dir")
    if sources:
        names = ["wheel" if source.endswith(".whl") else "source" for source in sources]
        metafunc.parametrize("installed", sources, indirect=True, ids=names, scope="session")


@pytest.fixture(scope="session")
def installed(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("environment")
    venv.create(root, symlinks=True)
    python = root / "bin" / "python"
    packages = Path(sysconfig.get_path("platlib", "venv", {"platbase": root}))
    (packages / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))
    if source := getattr(request, "param", None):
        run(python, "-m", "pip", "install", "--no-index", "--no-build-isolation", source)
    else:
        run("cmake", "--install", request.config.getoption("build_dir"), "--prefix", packages)
        shutil.move(packages / "bin" / "framejit-python", root / "bin")
    return SimpleNamespace(
        root=root, python=python, packages=packages, interpreter=root / "bin" / "framejit-python"
    )
