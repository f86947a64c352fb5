"""Detects the capabilities of this machine that a task may require."""

import platform
import shutil
import sys
from pathlib import Path

from shiftboss_load.macos import tool_output

# NVIDIA's, AMD's for computing, and WSL's. /dev/dri is left out: any screen has one.
_GPU_DEVICES = ("nvidia[0-9]*", "kfd", "dxg")


def detect_capabilities() -> set[str]:
    """Detect capabilities from files and the PATH. No daemon is asked, since one could hang."""
    found = mac_capabilities(platform.machine()) if sys.platform == "darwin" else set()
    if sys.platform == "linux":
        found |= linux_capabilities(Path("/dev"))
    if shutil.which("docker"):
        found.add("docker")
    return found


def linux_capabilities(devices: Path) -> set[str]:
    has_gpu = any(any(devices.glob(pattern)) for pattern in _GPU_DEVICES)
    return {"linux", "gpu"} if has_gpu else {"linux"}


def mac_capabilities(processor: str) -> set[str]:
    found = {"mac", "gpu"} if processor == "arm64" else {"mac"}
    # Every Mac has an xcodebuild on its PATH, which without Xcode only offers to install it.
    if developer := tool_output("xcode-select", "--print-path"):
        for capability, tool in (("xcode", "xcodebuild"), ("simulator", "simctl")):
            if Path(developer, "usr/bin", tool).exists():
                found.add(capability)
    return found
