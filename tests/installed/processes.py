import os
import subprocess


def run(*command, check=True, cwd=None, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "PYTHONPATH")}
    ended = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True, timeout=3600
    )
    assert ended.returncode == 0 or not check, ended.stdout + ended.stderr
    return ended
