"""The device's copies of stored arrays. Each side is brought up to date only when it is needed."""

from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from nnrt.backends.cuda.device import Block, Device
from nnrt.base.arrays import Array
from nnrt.compiler.program import DeviceCopies


@dataclass(eq=False)
class Mirror:
    array: Array
    block: Block


class Mirrors(DeviceCopies):
    """All programs of one context share them. Only `write_back` activates the device itself."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._by_id: WeakValueDictionary[int, Mirror] = WeakValueDictionary()
        self._behind: WeakValueDictionary[int, Mirror] = WeakValueDictionary()
        self._ahead: set[Mirror] = set()

    def of(self, array: Array) -> Mirror:
        if (mirror := self._by_id.get(id(array))) is None:
            mirror = Mirror(array, self._device.allocate(array.nbytes))
            self._by_id[id(array)] = self._behind[id(array)] = mirror
        return mirror

    def changed_on_host(self, arrays: Iterable[Array]) -> None:
        self._behind.update({id(x): m for x in arrays if (m := self._by_id.get(id(x)))})

    def changed_on_device(self, mirrors: set[Mirror]) -> None:
        self._ahead |= mirrors

    def upload(self) -> None:
        while self._behind:
            _, mirror = self._behind.popitem()
            self._device.upload(mirror.block.ptr, mirror.array)

    def invalidate(self) -> None:
        with self._device:
            self._behind.update(self._by_id)
            self._ahead.clear()  # only a refused step can have left any

    def write_back(self) -> None:
        with self._device:
            for mirror in self._ahead:
                self._device.download(mirror.array, mirror.block.ptr)
            self._device.synchronize()
            self._ahead.clear()
