"""Time workloads under eager PyTorch and under compilers, and check that the results agree."""

import argparse
import json
import os
import sys
from pathlib import Path

from benchmarks.catalog import COMPILERS, WORKLOADS
from benchmarks.machine import describe_machine
from benchmarks.report import Results, report
from benchmarks.timing import Settings
from benchmarks.workers import measure

# Whether glibc unmaps freed tensors is luck, and changes a step's time severalfold: tell it not to.
KEEP_HEAP = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 36}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("-k", action="append", help="only names containing this; repeatable")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--compilers",
        nargs="+",
        choices=COMPILERS,
        default=["inductor", "framejit"],
        help="eager always runs",
    )
    parser.add_argument("--json", type=Path, help="rewritten after every workload")
    parser.add_argument("--cache-dir", type=Path, help="keep caches here, to measure warm starts")
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--round-seconds", type=float, default=0.05)
    parser.add_argument("--timeout", type=float, default=900, help="for a cold start or a round")
    args = parser.parse_args()
    names = [name for name in WORKLOADS if any(part in name for part in args.k or [""])]
    if not names:
        parser.error(f"-k matches none of: {', '.join(WORKLOADS)}")
    os.environ.setdefault("GLIBC_TUNABLES", KEEP_HEAP)  # set it empty for glibc's defaults

    settings = Settings(args.device, args.rounds, args.round_seconds, args.timeout, args.cache_dir)
    setup = describe_machine(args.device)
    results: Results = {}
    for name in names:
        results[name] = measure(name, args.compilers, settings)
        print(name, {c: row["verdict"] for c, row in results[name].items()}, file=sys.stderr)
        if args.json:
            args.json.write_text(json.dumps({**setup, "results": results}, indent=1) + "\n")
    print(report(setup, results))
    ours = [rows[c] for rows in results.values() for c in ("eager", "framejit") if c in rows]
    return 0 if all(row["verdict"] == "ok" for row in ours) else 1


if __name__ == "__main__":
    sys.exit(main())
