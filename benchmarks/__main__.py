"""Time workloads under eager PyTorch and under compilers, and check that the results agree."""

import argparse
import json
import os
import sys
from pathlib import Path

import torch

from benchmarks.bandwidth import copy_gb_per_s
from benchmarks.catalog import (
    ALL_OF_FRAMEJIT,
    COMPILERS,
    FRAMEJIT_MODES,
    TORCH_COMPILE_MODES,
    WORKLOADS,
)
from benchmarks.figures import Results, geomeans, with_figures
from benchmarks.machine import describe_machine
from benchmarks.report import report
from benchmarks.timing import Settings
from benchmarks.workers import measure

# Whether glibc unmaps freed tensors is luck, and changes a step's time severalfold: tell it not to.
KEEP_HEAP = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 36}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("-k", action="append", help="only names containing this; repeatable")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument(
        "--compilers",
        nargs="+",
        choices=COMPILERS,
        help="eager always runs; by default inductor and framejit, and on a GPU both modes of each",
    )
    parser.add_argument(
        "--bandwidth",
        action="store_true",
        help="compare streaming kernels with a large copy; always on for a GPU",
    )
    parser.add_argument("--json", type=Path, help="rewritten after every workload")
    parser.add_argument("--cache-dir", type=Path, help="keep the compilers' caches here")
    parser.add_argument("--warm", action="store_true", help="also time a start with warm caches")
    parser.add_argument("--chart", type=Path, help="draw the results in this SVG or PNG file")
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--round-seconds", type=float, default=0.05)
    parser.add_argument("--timeout", type=float, default=900, help="for a cold start or a round")
    args = parser.parse_args()
    names = [name for name in WORKLOADS if any(part in name for part in args.k or [""])]
    if not names:
        parser.error(f"-k matches none of: {', '.join(WORKLOADS)}")
    has_only_kernels = all(name.startswith("kernels.") for name in names)
    if "framejit-dynamic" in (args.compilers or ()) and not has_only_kernels:
        parser.error("framejit-dynamic runs only the group `kernels`: add -k kernels")
    device = torch.device(args.device)
    on_gpu = device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error(f"--device {device}: torch {torch.__version__} finds no GPU")
    defaults = [*TORCH_COMPILE_MODES, *FRAMEJIT_MODES] if on_gpu else ["inductor", "framejit"]
    os.environ.setdefault("GLIBC_TUNABLES", KEEP_HEAP)  # set it empty for glibc's defaults

    settings = Settings(
        args.device, args.rounds, args.round_seconds, args.timeout, args.cache_dir, args.warm
    )
    setup = describe_machine(args.device)
    if on_gpu or args.bandwidth:
        setup["copy GB/s"] = copy_gb_per_s(device)
    results: Results = {}
    try:
        for name in names:
            rows = measure(name, args.compilers or defaults, settings)
            results[name] = with_figures(rows, setup.get("copy GB/s"))
            print(name, {c: row["verdict"] for c, row in rows.items()}, file=sys.stderr)
            if args.json:
                everything = {**setup, "geomeans": geomeans(results), "results": results}
                args.json.write_text(json.dumps(everything, indent=1) + "\n")
    finally:  # an interrupted run still reports what it finished
        print(report(setup, results))
    if args.chart:
        from benchmarks.chart import draw  # A GPU machine need not have matplotlib.

        draw(results, args.chart)
    ours = [rows[c] for rows in results.values() for c in ("eager", *ALL_OF_FRAMEJIT) if c in rows]
    return 0 if all(row["verdict"].startswith(("ok", "skipped")) for row in ours) else 1


if __name__ == "__main__":
    sys.exit(main())
