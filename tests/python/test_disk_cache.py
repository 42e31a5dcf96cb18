"""A later process loads the kernels that an earlier one compiled."""

import subprocess
import sys

PROGRAM = """
import framejit, torch
torch.manual_seed(0)
def step(x):
    return (x.sin() * x.atan()).softmax(-1) + 1
fast, x = framejit.compile(step), torch.randn(33, 65)
for _ in range(2):
    torch.testing.assert_close(fast(x), step(x))
assert framejit.stats()["kernels"] and framejit.stats()["replays"]
"""


def test_a_second_process_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEJIT_CACHE_DIR", str(tmp_path))

    def entries_after_a_run():
        subprocess.run([sys.executable, "-c", PROGRAM], check=True)
        return {file: file.stat().st_ino for file in tmp_path.glob("kernels/llvmcache-*")}

    first = entries_after_a_run()
    assert first
    assert entries_after_a_run() == first
