"""The one resident copy of a model's parameters."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partialmethod
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import require
from nnrt.base.locks import Lock
from nnrt.base.stored import Stored
from nnrt.format.bundle import StoredParameter

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnrt.compiler.program import DeviceCopies, Program


@dataclass(eq=False, repr=False)
class Reader:
    """A program that reads the parameters, and their version when it last looked.

    A new one has seen none but the first: it may share derived weights with an older program.
    """

    program: Program
    version: int = field(default=0, init=False)


class Compiled(NamedTuple):
    reader: Reader
    symbols: Sequence[str]  # whose values its program takes


@dataclass(eq=False)
class Writer:
    """Counts the changes that some programs have made, to tell them from those of others."""

    count: int = 0


class Parameters(MutableMapping[str, Array]):
    """Programs hold the addresses of these arrays, so a parameter is only ever changed in place.

    A change waits for the runs that are under way, so each run sees one set of values.
    """

    def __init__(self, stored: Mapping[str, StoredParameter]) -> None:
        self._stored: dict[str, StoredParameter] = {}
        self._ahead: DeviceCopies | None = None  # where values are newer than here
        self._lock = Lock()
        self._holder: int | None = None  # the thread that is in `held`
        self.version = 0  # moves whenever a value does
        self.made_up: set[str] = set()  # initialized here, and neither trained nor assigned since
        for name, entry in stored.items():
            if entry.is_resident and not entry.array.flags.writeable:
                entry = StoredParameter(entry.copy(), entry.need_grad)
            self._stored[name] = entry

    @property
    def stored(self) -> dict[str, StoredParameter]:
        self.settle()
        return self._stored

    def settle(self) -> None:
        """Fetch what a device has changed: parameters, and also buffers and solver state."""
        if ahead := self._ahead:
            ahead.write_back()
            self._ahead = None

    def ready_for(self, copies: DeviceCopies | None) -> None:
        """Let a program see the latest values, in its `copies` or, with None, in the arrays."""
        if self._ahead is not copies:
            self.settle()
        if copies and copies.version != self.version:
            copies.invalidate()
            copies.version = self.version

    def written_by(self, copies: DeviceCopies | None) -> None:
        self.version += 1
        if copies:
            self._ahead, copies.version = copies, self.version

    def run(
        self,
        reader: Reader,
        feeds: Sequence[Array],
        sizes: Sequence[int] = (),
        copies: DeviceCopies | None = None,
        writer: Writer | None = None,
    ) -> list[Array]:
        """Run on the latest values. Programs that only read them run side by side."""
        is_held = self._holder == threading.get_ident()
        if not writer and not is_held:
            with self._lock.shared():
                if reader.version == self.version:
                    self.ready_for(copies)
                    return reader.program.run(feeds, *sizes)
        # A refresh too, because programs share what it writes.
        with nullcontext() if is_held else self._lock.exclusive():
            self.ready_for(copies)
            if reader.version != self.version:
                reader.program.refresh()
                reader.version = self.version
            results = reader.program.run(feeds, *sizes)
            if writer:
                self.written_by(copies)
                writer.count += 1
                reader.version = self.version  # it derives nothing from what it writes
            return results

    @contextmanager
    def held(self) -> Iterator[None]:
        """No other thread runs or changes anything between the runs in this block."""
        with self._lock.exclusive():
            self._holder = threading.get_ident()
            try:
                yield
            finally:
                self._holder = None

    def changes_besides(self, writer: Writer) -> int:
        with self._lock.shared():
            return self.version - writer.count

    def __getitem__(self, name: str) -> Array:
        with self._lock.shared():
            self.stored[name].copy_to(values := np.empty(self.stored[name].shape, np.float32))
        snapshot = values.view(_Snapshot)
        snapshot._origin, snapshot.flags.writeable = (self, name), False
        return snapshot

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        self.update({name: values})

    def update(self, other: Any = (), /, **more: ArrayLike) -> None:
        """Assign all of them in one change, or none if any is refused."""
        given = dict(other, **more)
        arrays = {name: as_numbers(x, f"parameter {name!r}") for name, x in given.items()}
        with self._lock.exclusive():
            stored = self.stored
            targets = {name: stored[name].array for name in arrays if name in stored}
            for name, target in targets.items():
                found = arrays[name].shape
                require(
                    found == target.shape,
                    f"parameter {name!r}: expected shape {target.shape}, found {found}",
                )
            for name, array in arrays.items():
                if name in targets:
                    targets[name][...] = array
                else:
                    stored[name] = StoredParameter(Stored(array).copy(), need_grad=True)
                self.made_up.discard(name)
                self.version += 1

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        return vars(self) | {"_holder": None}

    def __delitem__(self, name: str) -> None:
        raise TypeError("parameters can be changed and added, but not removed")

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return f"Parameters({ {name: entry.shape for name, entry in self.stored.items()} })"


class _Snapshot(np.ndarray):
    """A copy of a parameter. Item assignment and operators such as `*=` change the parameter too.

    It is otherwise read-only, so that no other edit can be lost.
    """

    _origin: tuple[Parameters, str] | None = None  # which its views and copies do not inherit

    def _edit(self, method: str, *operands: Any) -> Any:
        if self._origin is None:
            return getattr(np.ndarray, method)(self, *operands)
        parameters, name = self._origin
        getattr(values := parameters.stored[name].copy(), method)(*operands)
        parameters[name] = self.base[...] = values  # type: ignore[index]
        return self

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False, /) -> Any:
        return np.asarray(array)[() if scalar else ...]

    def __reduce_ex__(self, protocol: SupportsIndex, /) -> Any:
        return np.array(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


_EDITS = ("setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul")
for _name in _EDITS:
    setattr(_Snapshot, f"__{_name}__", partialmethod(_Snapshot._edit, f"__{_name}__"))
