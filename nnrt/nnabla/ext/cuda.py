"""NVIDIA's GPUs. As in nnabla, importing it fails where there is none."""

from typing import Any

from nnrt.backends.cuda.program import open_gpu
from nnrt.nnabla.context import Context
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.ext import devices

synchronize = device_synchronize = devices.synchronize
clear_memory_cache = devices.clear_memory_cache


def context(device_id: Any = "0", type_config: str = "float", **_: Any) -> Context:
    return devices.opened("cuda", device_id, type_config)


def get_device_count() -> int:
    return open_gpu(0).device.count


def get_devices() -> list[str]:
    return list(map(str, range(get_device_count())))


devices.require_gpu()


__getattr__ = missing_names(__name__)
