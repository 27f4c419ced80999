"""A script that prints the UUID and name of each GPU, in CUDA's order. NVML numbers them otherwise.

The driver reads CUDA_VISIBLE_DEVICES once, so it is asked in a process of its own.
"""

import ctypes
import json
import sys
from uuid import UUID

# The driver's codes for a stub in its place, and for no device.
_NO_GPU = (34, 100)


def _ask_driver() -> list[tuple[str, str]]:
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
        gpus.append((str(UUID(bytes=uuid.raw)), name.value.decode()))
    return gpus


if __name__ == "__main__":
    print(json.dumps(_ask_driver()))
