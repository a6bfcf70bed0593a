"""NVIDIA's GPUs. As in nnabla, importing it fails where there is none."""

from typing import Any

from nnrt.backends.cuda.program import open_gpu
from nnrt.nnabla.context import Context, chosen_kind
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.ext import devices

synchronize = device_synchronize = devices.synchronize
clear_memory_cache = devices.clear_memory_cache


def context(device_id: Any = "0", type_config: str = "float", **_: Any) -> Context:
    return devices.opened("cuda", device_id, type_config)


def get_device_count() -> int:
    return 1 if chosen_kind("cuda") == "cpu" else open_gpu(0).device.count


def get_devices() -> list[str]:
    return list(map(str, range(get_device_count())))


class StreamEventHandler:
    """Programs use it to let the GPU catch up. Here, no work is left running on one."""

    def __init__(self, device_id: int = -1) -> None:
        self.device_id = device_id

    def event_synchronize(self) -> None:
        pass

    add_default_stream_event = default_stream_synchronize = event_synchronize


devices.require_gpu()


__getattr__ = missing_names(__name__)
