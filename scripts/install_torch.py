"""Installs torch, without its gigabytes of CUDA libraries where there is no NVIDIA GPU."""

import shutil
import subprocess
import sys

OLDEST, TESTED = "2.11", "2.13.0"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def install(*arguments: str, check: bool = False) -> bool:
    command = [sys.executable, "-m", "pip", "install", "--quiet", *arguments]
    errors = None if check else subprocess.DEVNULL
    return subprocess.run(command, stderr=errors, check=check).returncode == 0


# Only Linux's default build carries CUDA. pip's own sources come first, as a mirror may have it.
cpu_build = f"torch=={TESTED}+cpu"
wants_cpu_build = sys.platform == "linux" and not shutil.which("nvidia-smi")
if not (wants_cpu_build and (install(cpu_build) or install(cpu_build, "--index-url", CPU_INDEX))):
    # This is a range because 2.11 is the last release with a wheel for macOS 13.
    install(f"torch>={OLDEST},<={TESTED}", check=True)
