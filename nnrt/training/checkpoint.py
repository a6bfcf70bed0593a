"""Checkpoints: an ordinary `.nnp`, with all else that a run needs to go on in further members.

docs/training.md describes the format. A change that older releases would misread needs a new
`FORMAT_VERSION`, and `read` must go on opening every earlier one.
"""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.npy import reading_npy
from nnrt.data.augmentation import Flip
from nnrt.format.bundle import Bundle, StoredParameter
from nnrt.format.solver_state import OptimizerId, SolverState, as_members, is_state
from nnrt.network.description import Description
from nnrt.training.controls import Controls
from nnrt.training.history import Epoch, Tally

FORMAT_VERSION = 2
RUN_MEMBER, ARRAYS_MEMBER = "nnrt_run.json", "nnrt_run.npz"


class Settings(NamedTuple):
    """The user's choices that decide a run's numbers. None and empty mean "not given"."""

    seed: int | None = None
    batch_size: int | None = None
    controls: Controls = Controls()
    augment: bool | None = None
    flip: Flip | None = None


@dataclass
class RunState:
    settings: Settings
    layout: dict[str, int | str]  # facts that must still hold for the rest to have a meaning
    iteration: int = 0  # with the seed, this is the schedule's and every random draw's state
    positions: dict[str, int] = field(default_factory=dict)  # rows taken from each dataset
    tally: Tally = field(default_factory=Tally)
    history: list[Epoch] = field(default_factory=list)
    batches: int = 1  # that each of the steps in `iteration` took, one in each process
    # Checkpoints of the first release have neither.
    steps_per_epoch: int | None = None
    digests: dict[str, int] = field(default_factory=dict)  # of each dataset's samples


class HeldArray(NamedTuple):
    optimizer: str | None  # whose summed gradient this is; None for a network's own state
    name: str
    array: Array


class Checkpoint(NamedTuple):
    path: Path
    model: Bundle
    run: RunState | None  # None in one that nnabla wrote
    arrays: list[HeldArray]


@dataclass(frozen=True)
class Snapshot:
    """What is to be saved: a model and, for a checkpoint, the state of its run."""

    description: Description
    parameters: dict[str, StoredParameter]
    attachments: Mapping[str, bytes]
    run: RunState | None = None
    solvers: Mapping[OptimizerId, SolverState] = field(default_factory=dict)
    arrays: Sequence[HeldArray] = ()

    def bundle(self) -> Bundle:
        state = self._members(self.run) if self.run else {}
        attachments = without_any_state(self.attachments) | state
        return Bundle(self.description, self.parameters, attachments)

    def _members(self, run: RunState) -> dict[str, bytes]:
        record = {
            "format_version": FORMAT_VERSION,
            "seed": run.settings.seed,
            "batch_size": run.settings.batch_size,
            "controls": asdict(run.settings.controls),
            "augment": run.settings.augment,
            "flip": run.settings.flip,
            "layout": run.layout,
            "iteration": run.iteration,
            "batches_per_step": run.batches,
            "steps_per_epoch": run.steps_per_epoch,
            "digests": run.digests,
            "positions": run.positions,
            "tally": asdict(run.tally),
            "history": [epoch._asdict() for epoch in run.history],
            "arrays": [{"optimizer": held.optimizer, "name": held.name} for held in self.arrays],
        }
        members = as_members(self.solvers) | {RUN_MEMBER: json.dumps(record).encode()}
        if self.arrays:
            np.savez(buffer := io.BytesIO(), *(held.array for held in self.arrays))
            members[ARRAYS_MEMBER] = buffer.getvalue()
        return members


def without_run_state(members: Mapping[str, bytes]) -> dict[str, bytes]:
    return {name: x for name, x in members.items() if name not in (RUN_MEMBER, ARRAYS_MEMBER)}


def without_any_state(members: Mapping[str, bytes]) -> dict[str, bytes]:
    kept = without_run_state(members)
    return {name: x for name, x in kept.items() if not is_state(name)}


def read(path: Path, model: Bundle) -> Checkpoint:
    """`model` is what the file holds."""
    if RUN_MEMBER not in model.attachments:
        return Checkpoint(path, model, None, [])
    with located(path):
        try:
            record = json.loads(model.attachments[RUN_MEMBER])
            version = _count(record["format_version"])
            require(
                version <= FORMAT_VERSION,
                f"this checkpoint has format version {version}, and this release of nnrt reads up "
                f"to {FORMAT_VERSION}; upgrade nnrt to resume it. It still loads as a model",
            )
            return Checkpoint(path, model, _run_state(record), _arrays(record, model.attachments))
        except (ValueError, TypeError, LookupError, AttributeError, EOFError) as error:
            raise _damaged(error) from error
        except (OverflowError, RecursionError, zipfile.BadZipFile) as error:
            raise _damaged(error) from error


def summed_gradients(record: bytes) -> dict[str, str]:
    """The parameter that each such member of `ARRAYS_MEMBER` belongs to."""
    entries = enumerate(json.loads(record)["arrays"])
    return {f"arr_{i}.npy": x["name"] for i, x in entries if x["optimizer"] is not None}


def _damaged(error: Exception) -> NnrtError:
    return NnrtError(f"expected a run's state in {RUN_MEMBER}, found it damaged ({error!r})")


def _count(number: Any) -> int:
    if type(number) is not int or number < 0:
        raise ValueError(f"{number!r} is not a count")
    return number


def _run_state(record: dict[str, Any]) -> RunState:
    controls = Controls(**record["controls"] | {"freeze": tuple(record["controls"]["freeze"])})
    batch_size, tally = record["batch_size"], record["tally"]
    # Version 1 has no augmentation, and no loss for each optimizer.
    augment, flip, parts = record.get("augment"), record.get("flip"), tally.get("parts", {})
    if flip not in (None, *get_args(Flip)):
        raise ValueError(f"{flip!r} is not a way to flip")
    sums = {n: type(zero)(tally[n]) for n, zero in asdict(Tally()).items() if n != "parts"}
    return RunState(
        Settings(
            _count(record["seed"]), batch_size and _count(batch_size), controls, augment, flip
        ),
        dict(record["layout"]),
        _count(record["iteration"]),
        {name: _count(position) for name, position in record["positions"].items()},
        Tally(**sums, parts={n: (float(x), max(1, _count(k))) for n, (x, k) in parts.items()}),
        [
            Epoch(
                number,
                {name: float(value) for name, value in epoch["values"].items()},
                float(epoch["seconds"]),
                epoch["samples_per_second"] and float(epoch["samples_per_second"]),
                bool(epoch["saved_as_best"]),
                {name: float(loss) for name, loss in epoch.get("losses", {}).items()},
            )
            for number, epoch in enumerate(record["history"], 1)
        ],
        max(1, _count(record.get("batches_per_step", 1))),
        _count(record.get("steps_per_epoch", 0)) or None,
        {name: _count(digest) for name, digest in record.get("digests", {}).items()},
    )


def _arrays(record: dict[str, Any], members: Mapping[str, bytes]) -> list[HeldArray]:
    if not record["arrays"]:
        return []
    with reading_npy(), np.load(io.BytesIO(members[ARRAYS_MEMBER])) as arrays:
        return [
            HeldArray(entry["optimizer"], str(entry["name"]), arrays[f"arr_{i}"].astype(np.float32))
            for i, entry in enumerate(record["arrays"])
        ]
