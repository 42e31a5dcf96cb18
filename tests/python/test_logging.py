import logging
import os
import subprocess
import sys

import pytest
import torch

import framejit
from framejit import _log
from source_places import place


def noisy(x, factor):
    x = x.sin() * factor
    print(end="")
    return locals()["x"]


def run():
    fast = framejit.compile(noisy)
    for factor in (2, 2, 3, 3):
        fast(torch.zeros(4), factor)


@pytest.mark.parametrize(
    ("topic", "count", "expected"),
    [
        ("traces", 2, "noisy: recorded trace 0 (entry): 2 operators, 1 kernel, "),
        (
            "recompiles",
            1,
            f"{place(noisy, 'sin')}: recorded trace 1, as factor changed from 2 to 3",
        ),
        ("residuals", 2, f"{place(noisy, 'print')}: print: "),
        ("fallbacks", 1, f"noisy: {place(noisy, 'locals')}: "),
        ("guards", 2, "\n  x is a tensor f32[4]\n"),
        ("kernels", 2, "\n  kernel aten::sin aten::mul.Tensor"),
        ("ir", 2, "aten::sin("),
    ],
)
def test_each_topic_has_its_logger(caplog, topic, count, expected):
    with caplog.at_level(logging.DEBUG, f"framejit.{topic}"):
        run()
    assert [record.name for record in caplog.records] == [f"framejit.{topic}"] * count
    assert expected in caplog.messages[0]


def test_the_parent_logger_switches_all_on(caplog):
    with caplog.at_level(logging.DEBUG, "framejit"):
        run()
    assert len({record.name for record in caplog.records}) == 7


def test_no_python_runs_while_logs_are_off(monkeypatch, caplog):
    monkeypatch.setattr(_log, "_LOGGERS", None)
    with caplog.at_level(logging.INFO):
        run()
    assert framejit.stats()["recordings"] == 2


def test_an_interrupt_in_a_handler_reaches_the_program(caplog, monkeypatch):
    def interrupt(record):
        raise KeyboardInterrupt

    def count_down(x):
        try:
            while x.sum() > 0:
                x = x - 1
        finally:
            ended.append(True)

    ended = []
    monkeypatch.setattr(logging.getLogger("framejit.traces"), "filters", [interrupt])
    with caplog.at_level(logging.DEBUG, "framejit.traces"), pytest.raises(KeyboardInterrupt):
        framejit.compile(count_down)(torch.full((2,), 50.0))
    assert ended == [True]


def test_a_wrong_topic_lists_the_valid_ones():
    with pytest.raises(ValueError, match=r"'recompile' in FRAMEJIT_LOG; valid.*recompiles.*all"):
        _log._switch_on("traces,recompile")


def test_the_environment_sends_topics_to_stderr_once():
    program = """if True:
        import logging, torch, framejit
        fast = framejit.compile(torch.nn.ReLU())
        fast(torch.zeros(2))
        logging.basicConfig(format="own %(name)s")
        fast(torch.zeros(3))
    """
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"FRAMEJIT_LOG": "traces, recompiles,"},
        capture_output=True,
        text=True,
        check=True,
    )
    first, *rest = (line for line in result.stderr.splitlines() if "framejit." in line)
    assert first.startswith("[framejit.traces] ReLU: recorded trace 0 (entry): 1 operator, ")
    assert rest == ["own framejit.traces", "own framejit.recompiles"]
