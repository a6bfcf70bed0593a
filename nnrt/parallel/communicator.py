"""Several processes that share out a batch, the classes or an image."""

import hashlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from nnrt.base.arrays import Array, Shape, aligned_zeros
from nnrt.base.errors import NnrtError, counted, located, require
from nnrt.format.bundle import Bundle, StoredParameter
from nnrt.format.hdf5 import can_name
from nnrt.graph.core import Value
from nnrt.network.description import Job
from nnrt.parallel import classes, saving, space
from nnrt.parallel.backend import split_backend
from nnrt.parallel.group import Machine, MpiGroup
from nnrt.parallel.rows import SharedNetwork, average, downstream
from nnrt.parallel.slabs import Slab
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.training.checkpoint import Snapshot
from nnrt.training.communicator import Communicator

T = TypeVar("T")
Split = Literal["data", "classes", "space"]


class MpiCommunicator(Communicator):
    def __init__(self, group: MpiGroup, split: Split, sync_batch_norm: bool) -> None:
        self._group, self._split, self._sync_batch_norm = group, split, sync_batch_norm
        self.size, self.is_leader = group.size, group.rank == 0
        if split != "space":
            self.batches, self.batch_index = group.size, group.rank
        self.holds_whole_network = split == "data"
        self._slabs: dict[str, Slab] = {}
        self._machine = Machine(group)
        self._link: str | None = None

    def describe(self) -> list[str]:
        machines = counted(self._machine.count, "machine")
        work = f"the {self._split}, with a batch each" if self.batches > 1 else "each image"
        link = [f"The GPUs talk {self._link}"] if self._link else []
        return [f"{self.size} processes on {machines} split {work}", *link]

    def collect(self, item: T) -> list[T]:
        return self._group.collect(item)

    def highest(self, number: int) -> int:
        return int(self._group.all_reduce("max", np.array([number], np.int32))[0])

    def over_batches(self, number: float) -> float:
        own = number if self.is_leader or self.batches > 1 else 0.0
        return float(self._group.all_reduce("sum", np.array([own]))[0])

    def require_same_files(self, what: str, paths: Iterable[Path]) -> None:
        prints = self.collect([(str(path), _fingerprint(path)) for path in paths])
        for rank, theirs in enumerate(prints):
            require(
                len(theirs) == len(prints[0]),
                f"all processes need the same files for {what}: process 0 has {len(prints[0])}, "
                f"and process {rank} has {len(theirs)}",
            )
            for (first, expected), (other, found) in zip(prints[0], theirs, strict=True):
                require(
                    found == expected,
                    f"the processes were given different files for {what}: {other} of "
                    f"process {rank} differs from {first} of process 0",
                )

    def require_divisible(self, bound: BoundNetwork) -> None:
        space.require_divisible([bound], self._group)

    def own_share(self, context: str, threads: int | None) -> tuple[str, int | None]:
        return self._machine.own_device(context), threads or self._machine.own_cores()

    def joined(self, own: Context) -> Context:
        self.require_same("precision", own.precision)
        self._link = self._machine.link_gpus(own.backend)
        tiled = self._split == "space"
        backend = split_backend(own.backend, self._group, tiled, self._sync_batch_norm)
        return own._replace(backend=backend)

    def read(self, path: Path) -> Bundle:
        if self._split != "data":
            # A fault is reported later, if fine-tuning does not replace the faulty part.
            with suppress(NnrtError), warnings.catch_warnings(action="ignore"):
                description = saving.read_outline(path).description
                self._slabs = self._division(ModelData([], description)) | self._slabs
        bundle = saving.read_slices(path, self._slabs)
        self._keep_slices(bundle.parameters)
        return bundle

    def write(self, path: Path, snapshot: Snapshot) -> None:
        if self._slabs:
            saving.write_whole(path, snapshot, self._slabs, self.is_leader)
        elif self.is_leader:
            super().write(path, snapshot)

    def divide(self, model: ModelData) -> None:
        if self._split == "data" or not model.description.optimizers:
            return
        stored = model.parameters.stored
        sliced = {name: slab for name, slab in self._slabs.items() if name in stored}
        self._slabs = self._division(model) | sliced
        self._keep_slices(stored)
        for name in self._slabs.keys() & stored.keys():
            require(
                stored[name].shape == self._slabs[name].held_shape,
                f"parameter {name!r}: the network expects shape {self._slabs[name].shape}, "
                f"found {stored[name].shape}",
            )
        require(
            not self._slabs or can_name({**stored, **self._slabs}),
            "divided weights are saved in HDF5, which cannot hold this model's parameter names: "
            "one has an empty part, or is a folder of another",
        )

    def held_shape(self, parameter: str, shape: Shape) -> Shape:
        slab = self._slabs.get(parameter)
        return slab.held_shape if slab and slab.shape == shape else shape

    def held(self, parameter: str, array: Array) -> Array:
        slab = self._slabs.get(parameter)
        return array[slab.index] if slab and slab.shape == array.shape else array

    def bound(
        self, model: ModelData, job: Job, roots: Sequence[str], batch_size: int | None
    ) -> BoundNetwork:
        bound = SharedNetwork(model, job, roots, batch_size, self, self._slabs)
        self.values(bound, [] if bound.is_pending else roots)  # refuse before the first step
        return bound

    def values(self, bound: BoundNetwork, names: Sequence[str]) -> list[Value]:
        if self._split != "classes":
            return super().values(bound, names)
        return classes.with_joint_head(bound, names, self._slabs, self._group)

    def averaged(self, bound: BoundNetwork, values: Mapping[Value, Value]) -> dict[Value, Value]:
        if self.batches == 1:
            return dict(values)
        graph = bound.graph
        own = [*(p.value for p in bound.ports), *(graph.sources[n] for n in bound.generated)]
        differing = downstream([*own, graph.key], values.values())
        # The gradient of the class weights already comes from all rows.
        divided = {x for name, x in bound.parameters.items() if name in self._slabs}
        return {
            key: average(x, self._group) if x in differing and key not in divided else x
            for key, x in values.items()
        }

    def _division(self, model: ModelData) -> dict[str, Slab]:
        networks = []
        for name, job in model.description.optimizers.items():
            with located(f"optimizer {name!r}"):
                networks.append(BoundNetwork(model, job, job.roots, None))
        if self._split == "classes":
            return classes.class_weights(networks, self._group)
        space.require_divisible(networks, self._group)
        return space.dense_weights(networks, self._group)

    def _keep_slices(self, parameters: dict[str, StoredParameter]) -> None:
        """Of whatever came in a format that can only be read whole."""
        for name, slab in self._slabs.items():
            if name in parameters and (entry := parameters[name]).shape == slab.shape:
                (held := aligned_zeros(slab.held_shape))[...] = entry.array[slab.index]
                parameters[name] = StoredParameter(held, entry.need_grad)


def _fingerprint(path: Path) -> object:
    """A cache folder may be huge, so only its files' names and sizes count."""
    with located(path):
        if path.is_dir():
            files = filter(Path.is_file, path.iterdir())
            sizes = sorted((file.name, file.stat().st_size) for file in files)
            return hashlib.sha256(repr(sizes).encode()).digest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
