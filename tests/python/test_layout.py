"""Folders include one another one way only, as docs/architecture.md says."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Each folder, with those that it may include.
USES = {
    "ir": "",
    "tracer/cpython": "ir",
    "guards": "ir tracer/cpython",
    "partition": "ir",
    "tracer": "ir tracer/cpython guards",
    "codegen": "ir guards partition",
    "runtime": "ir tracer/cpython guards partition tracer codegen",
}
# Each library's headers, with the folders that may include them.
USERS = {
    r"internal/": "tracer/cpython",
    r"Python\.h|frameobject\.h": "tracer/cpython guards tracer runtime",
    r"(ATen|c10|torch)/": "guards tracer codegen runtime",
    r"llvm(-c)?/": "codegen",
}


def folder_of(path):
    return max((folder for folder in USES if path.startswith(f"{folder}/")), key=len)


def matches(pattern):
    """Each source file with each match in it."""
    files = {path for folder in USES for path in (ROOT / folder).rglob("*.[ch]*")}
    for path in sorted(files):
        for match in re.findall(pattern, path.read_text(), re.MULTILINE):
            yield str(path.relative_to(ROOT)), match


def includes(opening):
    return matches(rf'^#include {opening}([^">]+)')


@pytest.mark.parametrize("folder", USES)
def test_a_folder_includes_only_those_below_it(folder):
    below = list(USES)[: list(USES).index(folder)]
    assert set(USES[folder].split()) <= set(below)
    found = [(file, header) for file, header in includes('"') if folder_of(file) == folder]
    assert found
    allowed = {folder, *USES[folder].split()}
    assert [(file, header) for file, header in found if folder_of(header) not in allowed] == []


@pytest.mark.parametrize("headers", USERS)
def test_a_library_is_included_only_where_it_belongs(headers):
    files = {file for file, header in includes("<") if re.match(headers, header)}
    assert files
    assert [file for file in files if folder_of(file) not in USERS[headers].split()] == []


def test_one_folder_calls_cpythons_private_functions():
    callers = {folder_of(file) for file, _ in matches(r"\b_Py(?!CFunction_CAST)\w+\(")}
    assert callers == {"tracer/cpython"}
