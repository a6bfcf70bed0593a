"""NVIDIA's GPUs, with cuDNN."""

from typing import Any

from nnrt.nnabla.context import Context
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.ext import cuda, devices

synchronize = device_synchronize = devices.synchronize
clear_memory_cache = devices.clear_memory_cache
get_device_count, get_devices = cuda.get_device_count, cuda.get_devices


def context(device_id: Any = "0", type_config: str = "float", **_: Any) -> Context:
    return devices.opened("cudnn", device_id, type_config)


__getattr__ = missing_names(__name__)
