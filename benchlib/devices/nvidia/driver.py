"""The GPUs that CUDA would number 0, 1, … in a given environment. NVML numbers them otherwise.

The driver reads CUDA_VISIBLE_DEVICES once, so it is asked in a process of its own: this file, run as a script.
"""

import ctypes
import json
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple
from uuid import UUID

# The driver's codes for a stub in its place, and for no device.
_NO_GPU = (34, 100)
_LONGEST_WAIT_SECONDS = 120


class Gpu(NamedTuple):
    # Without NVML's prefix. Under MIG it is the instance's.
    uuid: str
    name: str


class DriverError(Exception):
    """There is a driver, and it does not work."""


def visible_gpus(variables: Mapping[str, str]) -> list[Gpu]:
    command = [sys.executable, "-I", __file__]
    try:
        asked = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=_LONGEST_WAIT_SECONDS)
    except subprocess.TimeoutExpired:
        raise DriverError("the CUDA driver does not answer; check nvidia-smi") from None
    if asked.returncode:
        raise DriverError(f"the CUDA driver fails ({asked.stderr.strip().rpartition(chr(10))[2]}); check nvidia-smi")
    return [Gpu(*each) for each in json.loads(asked.stdout)]


def _ask_driver() -> list[Gpu]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    if driver.cuInit(0) in _NO_GPU:
        return []

    def call(name: str, *arguments: object) -> None:
        if code := getattr(driver, name)(*arguments):
            sys.exit(f"{name} gave error {code}")

    count, device, gpus = ctypes.c_int(), ctypes.c_int(), []
    uuid, name = ctypes.create_string_buffer(16), ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    for index in range(count.value):
        call("cuDeviceGet", ctypes.byref(device), index)
        call("cuDeviceGetUuid_v2", uuid, device)  # the first version gives a MIG instance its card's
        call("cuDeviceGetName", name, len(name), device)
        gpus.append(Gpu(str(UUID(bytes=uuid.raw)), name.value.decode()))
    return gpus


if __name__ == "__main__":
    print(json.dumps(_ask_driver()))
