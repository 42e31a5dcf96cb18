"""Check that a wheel is small, and needs only what the GPU machine and a CPU-only torch have."""

import argparse
import importlib.util
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

MAX_MIB = 32
TORCH_LIBRARIES = {"libc10.so", "libgomp.so.1", "libtorch_cpu.so", "libtorch_python.so"}
SYSTEM_LIBRARIES = {
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libgcc_s.so.1",
    "libm.so.6",
    "libstdc++.so.6",
}
# Ubuntu 24.04's.
NEWEST_SYMBOL_VERSIONS = {"GLIBC": (2, 39), "GLIBCXX": (3, 4, 33), "CXXABI": (1, 3, 15)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    wheel = parser.parse_args().wheel
    mib = wheel.stat().st_size / 2**20
    problems = [f"it is larger than {MAX_MIB} MiB"] if mib > MAX_MIB else []
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
        [extension] = Path(folder).rglob("*.so")
        problems += [*_library_problems(extension), *_symbol_problems(extension)]
    print(f"{wheel}: {mib:.1f} MiB")
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _library_problems(extension: Path) -> Iterator[str]:
    headers = _output_of("objdump", "--private-headers", extension)
    needed = set(re.findall(r"NEEDED +(\S+)", headers))
    for library in sorted(needed - TORCH_LIBRARIES - SYSTEM_LIBRARIES):
        yield f"it needs {library}"
    for path in re.findall(r"R(?:UN)?PATH +(\S+)", headers):
        yield f"it looks for libraries in {path}"
    for family, newest in NEWEST_SYMBOL_VERSIONS.items():
        for version in re.findall(rf"\b{family}_([\d.]+)", headers):
            if tuple(map(int, version.split("."))) > newest:
                yield f"it needs {family}_{version}"


def _symbol_problems(extension: Path) -> Iterator[str]:
    """An import would not tell, as it also finds symbols in the CUDA libraries that torch loads."""
    torch = importlib.util.find_spec("torch")
    assert torch and torch.origin
    folder = Path(torch.origin).with_name("lib")
    defined = set().union(*(_symbols(folder / name, "TWVBDRiu") for name in TORCH_LIBRARIES))
    for symbol in sorted(_symbols(extension, "U") - defined):
        # Those with a version name their library, and the interpreter has Python's.
        if "@" not in symbol and not symbol.startswith(("Py", "_Py")):
            yield f"it needs {symbol}, which torch's CPU libraries do not define"


def _symbols(library: Path, kinds: str) -> set[str]:
    lines = _output_of("nm", "--dynamic", "--portability", library).splitlines()
    return {name for name, kind, *_ in map(str.split, lines) if kind in kinds}


def _output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


if __name__ == "__main__":
    sys.exit(main())
