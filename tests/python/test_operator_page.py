"""docs/operators.md, and the tables that it is made from."""

from pathlib import Path

import torch

from framejit import _C
from scripts import list_operators


def test_the_page_is_current():
    written = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    assert written == list_operators.page(), "run scripts/list_operators.py > docs/operators.md"


def test_every_rule_names_an_operator():
    known = set(torch._C._dispatch_get_all_op_names())
    in_place = {name.replace("_.", ".").removesuffix("_") for name in known}
    ruled = _C.fused_operators() | _C.differentiable_operators() | _C.composite_operators()
    assert ruled - known - in_place == set()
