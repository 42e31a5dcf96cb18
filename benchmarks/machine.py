"""What a figure depends on besides the code."""

import platform
import re
import sysconfig
from pathlib import Path
from typing import Any

import torch


def describe_machine(device: str) -> dict[str, Any]:
    # A CPython built without PGO slows eager and torch.compile more than it slows framejit.
    optimised = "--enable-optimizations" in sysconfig.get_config_var("CONFIG_ARGS")
    build = f"{platform.python_compiler()}, {'with' if optimised else 'without'} PGO"
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    setup = {
        "CPython": f"{platform.python_version()} ({build})",
        "torch": str(torch.__version__),
        "CPU": f"{cpu} ({torch.backends.cpu.get_cpu_capability()})",
        "threads": torch.get_num_threads(),
        "device": device,
    }
    if torch.device(device).type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        setup["GPU"] = f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {gpu.total_memory >> 20} MiB)"
        setup["CUDA"] = torch.version.cuda
    return setup
