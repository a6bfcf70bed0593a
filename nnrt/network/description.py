"""A model without its parameters: networks, datasets, and the jobs that run the networks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from nnrt.base.errors import NnrtError, listing, suggestion
from nnrt.network.network import DeviceHint, Network

GENERATORS = ("Normal", "Uniform", "Constant", "Range")  # the types of a job's generator variables


@dataclass
class Role:
    """The part that a variable plays in a job. Each kind of part uses some of the fields."""

    variable: str
    data_name: str = ""
    type: str = ""
    multiplier: float = 0.0

    @property
    def name(self) -> str:
        """What callers and datasets know it by."""
        return self.data_name or self.variable


@dataclass
class Job:
    name: str = ""
    network: str = ""
    inputs: list[Role] = field(default_factory=list)
    generators: list[Role] = field(default_factory=list)
    results: list[Role] = field(default_factory=list)  # its outputs, losses or monitored values
    parameters: list[Role] = field(default_factory=list)
    datasets: list[str] = field(default_factory=list)

    @property
    def roots(self) -> list[str]:
        return [role.variable for role in self.results]

    @property
    def outputs(self) -> dict[str, str]:
        """The variable behind each result's name."""
        return {role.name: role.variable for role in self.results}


@dataclass
class ExecutorSpec(Job):
    evaluations: int = 0
    combination: str = ""  # of the evaluations: "last", "std" or else their mean
    takes_raw_pixels: bool = False
    runs_backward: bool = False
    losses: list[Role] = field(default_factory=list)


@dataclass
class MonitorSpec(Job):
    pass


@dataclass
class SolverSpec:
    type: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    weight_decay: float = 0.0
    schedule: str = ""
    schedule_arguments: dict[str, Any] = field(default_factory=dict)
    warmup: str = ""
    warmup_steps: int = 0
    decay: float = 0.0  # of the rate, where there is no schedule
    decay_interval: int = 0
    states: bytes = b""  # that an old file stores here, for `format.solver_state` to read
    device: DeviceHint | None = None


@dataclass
class OptimizerSpec(Job):
    solver: SolverSpec = field(default_factory=SolverSpec)
    update_interval: int = 0
    start_iter: int = 0
    end_iter: int = 0
    order: int = 0


@dataclass
class DatasetSpec:
    name: str
    uri: str = ""
    batch_size: int = 0
    shuffle: bool = False
    takes_raw_pixels: bool = False
    cache_dir: str = ""
    overwrite_cache: bool = False
    create_cache_explicitly: bool = False
    type: str = ""
    variables: list[str] = field(default_factory=list)


@dataclass
class TrainingConfig:
    max_epoch: int = 0
    iter_per_epoch: int = 0
    save_best: bool = False
    monitor_interval: int = 0


@dataclass
class Description:
    """Its tables are by name, in file order."""

    networks: dict[str, Network] = field(default_factory=dict)
    executors: dict[str, ExecutorSpec] = field(default_factory=dict)
    optimizers: dict[str, OptimizerSpec] = field(default_factory=dict)
    monitors: dict[str, MonitorSpec] = field(default_factory=dict)
    datasets: dict[str, DatasetSpec] = field(default_factory=dict)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    device: DeviceHint | None = None
    version: str = ""

    def jobs(self, network: str | None = None) -> list[Job]:
        jobs = [*self.optimizers.values(), *self.monitors.values(), *self.executors.values()]
        return [job for job in jobs if network in (None, job.network)]

    def training_datasets(self) -> list[str]:
        """The names of those that optimizers read."""
        return list(dict.fromkeys(x for job in self.optimizers.values() for x in job.datasets))

    def list_parameters(self, network: Network, sources: Mapping[str, str]) -> None:
        """List what `network` now has. A parameter in `sources` is trained if its source was."""
        for job in self.jobs(network.name):
            if not isinstance(job, MonitorSpec):
                rates = {role.variable: role.multiplier for role in job.parameters}
                job.parameters = [
                    Role(name, multiplier=rates.get(name, rates.get(sources.get(name, name), 0)))
                    for name in network.parameters()
                ]


class _Named(Protocol):
    name: str


Named = TypeVar("Named", bound=_Named)


def by_name(items: Iterable[Named]) -> dict[str, Named]:
    """Of two items with one name, the later wins."""
    return {item.name: item for item in items}


def first_of(table: Mapping[str, Named]) -> Named:
    return next(iter(table.values()))


def find(table: Mapping[str, Named], name: str, kind: str) -> Named:
    if name not in table:
        raise NnrtError(
            f"there is no {kind} called {name!r}; the model has {listing(table)}"
            + suggestion(name, table)
        )
    return table[name]
