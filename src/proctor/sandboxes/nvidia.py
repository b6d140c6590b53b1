"""NVIDIA GPUs, as nvidia-smi describes them."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from proctor.core.errors import Fault
from proctor.core.machine import MachineSettings

_SECONDS_TO_LIST = 60
_SECONDS_TO_PROBE = 10
_COMMON_DEVICES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")


@dataclass(frozen=True)
class Gpu:
    index: str
    uuid: str
    name: str
    device: Path
    """Its number is the GPU's minor number, which need not be its index."""

    def is_among(self, types: Sequence[str]) -> bool:
        """Say whether it has one of these types, if any is named. Whole words match, so an A100 is no A10."""
        return not types or any(f" {_words(wanted)} " in f" {_words(self.name)} " for wanted in types)

    @property
    def devices(self) -> list[Path]:
        """All that a process opens to use it."""
        return [self.device, *(self.device.with_name(name) for name in _COMMON_DEVICES)]


def find(listed: Sequence[str], device_folder: Path) -> tuple[Gpu, ...]:
    """Return the listed GPUs in their order, each once."""
    rows, gpus = _query("index,uuid,name", _SECONDS_TO_LIST), {}
    for wanted in listed:
        row = next((row for row in rows if wanted in row[:2]), None)
        if row is None:
            known = ", ".join(f"{index} ({name})" for index, _, name in rows) or "none"
            raise Fault(f"this machine has no GPU {wanted!r}. List only GPUs that it has: {known}.", retry=False)
        minor = re.search(r"Minor Number\s*:\s*(\d+)", _ask(["-q", "-i", row[1]], _SECONDS_TO_LIST))
        if not minor or not (device := device_folder / f"nvidia{minor[1]}").exists():
            raise Fault(f"GPU {wanted} has no device file in {device_folder}. Run nvidia-modprobe -u.", retry=False)
        gpus[row[1]] = Gpu(row[0], row[1], row[2], device)
    return tuple(gpus.values())


def busy(machine: MachineSettings) -> set[str]:
    """Return the UUIDs of the GPUs that something is using. A GPU that gives no figures counts as idle."""
    try:
        rows = _query("uuid,memory.used,utilization.gpu", _SECONDS_TO_PROBE) if machine.gpu_busy_mb else []
    except Fault:
        return set()
    limits = (machine.gpu_busy_mb, machine.gpu_busy_percent)
    return {
        uuid
        for uuid, *figures in rows
        if any(figure.isdigit() and int(figure) > limit for figure, limit in zip(figures, limits, strict=True))
    }


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", name.lower()))


def _query(columns: str, seconds: float) -> list[list[str]]:
    lines = _ask([f"--query-gpu={columns}", "--format=csv,noheader,nounits"], seconds).splitlines()
    rows = ([cell.strip() for cell in line.split(",", 2)] for line in lines)
    return [row for row in rows if len(row) == 3]


def _ask(arguments: Sequence[str], seconds: float) -> str:
    try:
        result = subprocess.run(
            ["nvidia-smi", *arguments], capture_output=True, text=True, errors="replace", timeout=seconds, check=False
        )
    except OSError:
        raise Fault("nvidia-smi is not on PATH. Install NVIDIA's driver, or list no GPU.", retry=False) from None
    except subprocess.TimeoutExpired:
        raise Fault(f"nvidia-smi did not answer within {seconds} s. Check the driver.") from None
    if result.returncode:
        raise Fault(f"nvidia-smi failed ({(result.stdout + result.stderr).strip()[-300:]}). Check the driver.")
    return result.stdout
