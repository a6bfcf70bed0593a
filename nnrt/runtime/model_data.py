"""A loaded model: its description and the one resident copy of its parameters."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from nnrt.base.arrays import Array, Shape, aligned_zeros, as_numbers
from nnrt.base.errors import NnrtError, listing, require
from nnrt.base.files import PathLike
from nnrt.base.locks import Lock
from nnrt.format import files
from nnrt.format.bundle import Bundle, Description, StoredParameter, find, serialized_description

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnrt.compiler.program import DeviceCopies, Program
    from nnrt.factory.loops import Expansion
    from nnrt.factory.network import Typing
    from nnrt.format import model_pb2 as pb
    from nnrt.runtime.templates import Template


@dataclass(eq=False, repr=False)
class Reader:
    """A program that reads the parameters, and their version when it last looked.

    A new one has seen none but the first: it may share derived weights with an older program.
    """

    program: Program
    version: int = field(default=0, init=False)


class Parameters(MutableMapping[str, Array]):
    """Programs hold the addresses of these arrays, so a parameter is only ever changed in place.

    A change waits for the runs that are under way, so each run sees one set of values.
    """

    def __init__(self, stored: Mapping[str, StoredParameter]) -> None:
        self._stored: dict[str, StoredParameter] = {}
        self._ahead: DeviceCopies | None = None  # where values are newer than here
        self._lock = Lock()
        self.version = 0  # moves whenever a value does
        self.made_up: set[str] = set()  # initialized here, and neither trained nor assigned since
        for name, entry in stored.items():
            if entry.is_resident and not entry.array.flags.writeable:
                entry = StoredParameter(_owned(entry.array), entry.need_grad)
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
        copies: DeviceCopies | None = None,
        writes: bool = False,
    ) -> list[Array]:
        """Run on the latest values. Programs that only read them run side by side."""
        if not writes:
            with self._lock.shared():
                if reader.version == self.version:
                    self.ready_for(copies)
                    return reader.program.run(feeds)
        with self._lock.exclusive():  # a refresh too, because programs share what it writes
            self.ready_for(copies)
            if reader.version != self.version:
                reader.program.refresh()
                reader.version = self.version
            results = reader.program.run(feeds)
            if writes:
                self.written_by(copies)
            return results

    def __getitem__(self, name: str) -> Array:
        with self._lock.shared():
            return self.stored[name].copy()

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
                    stored[name] = StoredParameter(_owned(array), need_grad=True)
                self.made_up.discard(name)
                self.version += 1

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        return vars(self)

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


def _owned(array: Array) -> Array:
    copy = aligned_zeros(array.shape)
    copy[...] = array
    return copy


@dataclass(eq=False, repr=False)
class ModelData:
    """All that a model holds."""

    paths: Sequence[str]
    description: Description = Description()  # noqa: RUF009 - a descriptor
    parameters: Parameters = field(default_factory=lambda: Parameters({}))
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    # State of the networks that is not saved with the parameters, by name and shape.
    buffers: dict[tuple[str, Shape], Array] = field(default_factory=dict)
    template: Template | None = None  # of an imported model: executors run its bindings instead
    typing: Typing | None = None  # of such a binding
    _expansions: dict[bytes, Expansion] = field(default_factory=dict, init=False)

    @classmethod
    def read(cls, paths: Sequence[str]) -> Self:
        parts = [(path, files.read_one(path)) for path in map(Path, paths)]
        bundle = files.merged(parts)
        description = serialized_description(bundle)
        model = cls(paths, description, Parameters(bundle.parameters), bundle.attachments)
        earlier: set[str] = set()
        for path, part in parts:
            # If it is the first to give any, a mismatch shows as parameters that are missing.
            if earlier and part.parameters and earlier.isdisjoint(part.parameters):
                model.require_use_for(path, part.parameters)
            earlier.update(part.parameters)
        return model

    def declared_parameters(self) -> list[str]:
        """Those of all networks, with their loops written out."""
        names: dict[str, None] = {}
        for network in self.description.network:
            with suppress(NnrtError):  # one that is not being run may be faulty
                network = self.network(network.name)
            names.update((x.name, None) for x in network.variable if x.type == "Parameter")
        return list(names)

    def require_use_for(self, path: PathLike, parameters: Collection[str]) -> None:
        """A parameter file of which no name matches would be passed over."""
        declared = self.declared_parameters()
        require(
            not (self.description.network and set(declared).isdisjoint(parameters)),
            f"{path}: none of its parameters belongs to this model, which has "
            f"{listing(declared, most=3)}; found {listing(parameters, most=3)}",
        )

    @property
    def label(self) -> str:
        """How messages name this model."""
        return ", ".join(self.paths)

    def expansion(self, name: str) -> Expansion:
        from nnrt.factory.loops import Expansion
        from nnrt.format import model_pb2 as pb

        network = find(self.description.network, name, "network")
        key = network.SerializeToString()  # the description may be edited
        if key not in self._expansions:
            self._expansions[key] = Expansion(pb.Network.FromString(key))
        return self._expansions[key]

    def network(self, name: str) -> pb.Network:
        """A network with its loops expanded."""
        return self.expansion(name).network

    def write(self, path: PathLike) -> None:
        # A stored solver state belongs to the parameters that it was saved with.
        attachments = {
            name: content
            for name, content in self.attachments.items()
            if not (self.parameters.version and name.endswith(files.SOLVER_STATE_SUFFIX))
        }
        files.write(path, Bundle(self.description, self.parameters.stored, attachments))
