"""Runs distributed_checks.py in two processes under torchrun, once, and reports each check."""

import json
import os
import subprocess
import sys

import pytest

import distributed_checks

RANKS = 2


@pytest.fixture(scope="module")
def ranks(request, tmp_path_factory):
    """The outcomes of the selected checks on each rank."""
    folder = tmp_path_factory.mktemp("ranks")
    selected = [
        test.callspec.params["name"] for test in request.session.items if test.path == request.path
    ]
    # The processes meet through files, as a TCP store would listen on every interface.
    torchrun = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/store"),
        *("--local-addr=127.0.0.1", f"--log-dir={folder}"),
    ]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "OMP_NUM_THREADS": "1",
        "FRAMEJIT_DISABLE": "0",
    }
    launch = subprocess.run(
        [*torchrun, distributed_checks.__file__, folder, *selected],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert launch.returncode == 0, launch.stdout
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(RANKS)]


@pytest.mark.parametrize("name", distributed_checks.CHECKS)
def test_on_two_ranks(ranks, name):
    failures = [f"rank {rank}: {seen[name]}" for rank, seen in enumerate(ranks) if seen[name]]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
