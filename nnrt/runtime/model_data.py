"""All that a loaded model holds."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, listing, require
from nnrt.base.files import PathLike
from nnrt.format import files
from nnrt.format.bundle import Bundle, LazyDescription, encoded
from nnrt.runtime.parameters import Parameters

if TYPE_CHECKING:
    from nnrt.network.description import Job
    from nnrt.network.loops import Expansion
    from nnrt.network.network import Network


class Importer(Protocol):
    """The file that a model was translated from. It covers the cases that one network cannot."""

    problem: str | None  # why the model's own network has no functions

    def bind(self, model: ModelData, job: Job, batch_size: int | None) -> Any:
        """A `BoundNetwork` that translates the file again for data that do not fit the network."""

    def variant(
        self,
        model: ModelData,
        outputs: Sequence[str] = (),
        inputs: Mapping[str, Shape] | None = None,
    ) -> ModelData:
        """The model with other outputs, or inputs of other shapes, in which -1 is the batch."""


@dataclass(eq=False, repr=False)
class ModelData:
    paths: Sequence[str]
    description: LazyDescription = LazyDescription()  # noqa: RUF009 - a descriptor
    parameters: Parameters = field(default_factory=lambda: Parameters({}))
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    # State of the networks that is not saved with the parameters, by name and shape.
    buffers: dict[tuple[str, Shape], Array] = field(default_factory=dict)
    importer: Importer | None = None
    chosen: Mapping[str, int] = field(default_factory=dict)  # the sizes that the user gave
    _expansions: dict[str, Expansion] = field(default_factory=dict, init=False)

    @classmethod
    def read(cls, paths: Sequence[str], contents: Mapping[str, bytes] | None = None) -> Self:
        """`contents` has the files that are not on disk."""
        parts = [
            (Path(path), files.read_one(Path(path), (contents or {}).get(path))) for path in paths
        ]
        bundle = files.merged(parts)
        model = cls(paths, encoded(bundle), Parameters(bundle.parameters), bundle.attachments)
        earlier: set[str] = set()
        for path, part in parts:
            # If it is the first to give any, a mismatch shows as parameters that are missing.
            if earlier and part.parameters and earlier.isdisjoint(part.parameters):
                model.require_use_for(path, part.parameters)
            earlier.update(part.parameters)
        return model

    def choose_sizes(self, sizes: Mapping[str, int]) -> None:
        """What the free axes of a saved model are from now on, where there are no data."""
        from nnrt.network.network import require_sizes_for

        networks, self.chosen = self.description.networks.values(), sizes
        require_sizes_for(dict.fromkeys(name for x in networks for name in x.sizes), sizes)
        for network in networks:
            network.sizes = {name: sizes.get(name, size) for name, size in network.sizes.items()}
            for name in sizes.keys() & network.batch_symbols:
                network.batch_size = sizes[name]
            network.at(network.saved_batch_size, {})  # which checks its conditions
        self.description = encoded(self)  # so that the symbols are read with their new hints

    def declared_parameters(self) -> list[str]:
        """Those of all networks, with their loops written out."""
        names: list[str] = []
        for network in self.description.networks.values():
            with suppress(NnrtError):  # one that is not being run may be faulty
                network = self.network(network.name)
            names += network.parameters()
        return list(dict.fromkeys(names))

    def require_use_for(self, path: PathLike, parameters: Collection[str]) -> None:
        """A parameter file of which no name matches would be passed over."""
        declared = self.declared_parameters()
        require(
            not (self.description.networks and set(declared).isdisjoint(parameters)),
            f"{path}: none of its parameters belongs to this model, which has "
            f"{listing(declared, most=3)}; found {listing(parameters, most=3)}",
        )

    @property
    def label(self) -> str:
        """How messages name this model."""
        return ", ".join(self.paths)

    def expansion(self, name: str, is_recurrent: bool = False) -> Expansion:
        from nnrt.network.description import find
        from nnrt.network.loops import Expansion, has_loops

        network = find(self.description.networks, name, "network")
        if not has_loops(network):
            return Expansion(network)
        if is_recurrent:
            from nnrt.network.recurrence import with_recurrence

            return Expansion(with_recurrence(network))
        if (key := repr(network)) not in self._expansions:  # the description may be edited
            self._expansions[key] = Expansion(network)
        return self._expansions[key]

    def network(self, name: str) -> Network:
        """A network with its loops expanded."""
        return self.expansion(name).network

    def function_types(self) -> set[str]:
        return {f.type for network in self.description.networks.values() for f in network.functions}

    def write(self, path: PathLike) -> None:
        # A stored solver state belongs to the parameters that it was saved with.
        attachments = {
            name: content
            for name, content in self.attachments.items()
            if not (self.parameters.version and name.endswith(files.SOLVER_STATE_SUFFIX))
        }
        files.write(path, Bundle(self.description, self.parameters.stored, attachments))
