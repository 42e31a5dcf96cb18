"""Finds the test subjects in cases/ and programs/, and names them `file.function`."""

import importlib
from pathlib import Path

from programs._state import as_scenario


def _collect(folder, prefix):
    return {
        f"{file.stem}.{name.removeprefix(prefix)}": value
        for file in sorted((Path(__file__).parent / folder).glob("[!_]*.py"))
        for name, value in vars(importlib.import_module(f"{folder}.{file.stem}")).items()
        if name.startswith(prefix)
    }


def cases_in(*groups):
    return [name for name in CASES if name.partition(".")[0] in groups]


CASES = _collect("cases", "case_")
CAPTURED_CASES = cases_in(
    "attributes",
    "autograd",
    "modules",
    "shapes",
    "side_effects",
    "control_flow",
    "guards",
    "numerics",
    "aliasing",
    "late_errors",
    "lifetimes",
    "torch_state",
    "varying",
)
SCENARIOS = {
    **{name: as_scenario(program) for name, program in _collect("programs", "program_").items()},
    **_collect("programs", "scenario_"),
}
