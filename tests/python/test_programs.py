"""The tracer records each small program whole, and follows the state that changes between calls."""

import pytest

from catalog import SCENARIOS
from differential import Twins, assert_captured


@pytest.mark.parametrize("name", SCENARIOS)
def test_program_is_captured_and_matches_eager(name):
    Twins(SCENARIOS[name]).step_through_all_turns()
    assert_captured()
