"""The processor."""

from typing import Any

from nnrt.nnabla.context import Context
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.ext import devices

synchronize = device_synchronize = devices.synchronize
clear_memory_cache = devices.clear_memory_cache


def context(type_config: str = "float", **_: Any) -> Context:
    return devices.opened("cpu", "0", type_config)


def get_device_count() -> int:
    return 1


def get_devices() -> list[str]:
    return [""]


__getattr__ = missing_names(__name__)
