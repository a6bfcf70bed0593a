"""`Builder`: a model file from variables, datasets, optimizers, monitors and executors."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from fnmatch import fnmatchcase
from typing import NamedTuple

from nnrt.base.errors import listing, located, require
from nnrt.base.files import PathLike
from nnrt.base.names import unused
from nnrt.builder.solvers import Solver
from nnrt.builder.variables import Variable
from nnrt.builder.writing import Numbering, WrittenNetwork, chosen_names
from nnrt.factory.initializers import initial_values
from nnrt.format.bundle import StoredParameter
from nnrt.model import Model
from nnrt.network.description import (
    DatasetSpec,
    Description,
    ExecutorSpec,
    Job,
    MonitorSpec,
    OptimizerSpec,
    Role,
    find,
)
from nnrt.network.network import DeviceHint
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters


class _Job(NamedTuple):
    spec: Job
    roots: Sequence[Variable]
    train: Sequence[str] = ()
    freeze: Sequence[str] = ()


class Builder:
    """Collects what a model file holds. Optimizers get the training form of a network; monitors and
    executors the inference form, with no dropout and with running statistics.
    """

    def __init__(self, batch_size: int = 1) -> None:
        require(batch_size >= 1, f"batch size must be at least 1, found {batch_size}")
        self._batch_size, self._settings = batch_size, Description(device=DeviceHint(["cpu:float"]))
        self._jobs: list[_Job] = []

    def dataset(
        self, name: str, uri: str, *, shuffle: bool = False, scale_images: bool = True
    ) -> None:
        """A CSV file. A relative `uri` is looked up beside the model when it is trained."""
        spec = DatasetSpec(name, uri, self._batch_size, shuffle, takes_raw_pixels=not scale_images)
        self._settings.datasets[name] = spec

    def training(self, epochs: int, steps_per_epoch: int, *, monitor_interval: int = 1) -> None:
        """The length of `nnrt train`. The monitor called "valid_error" picks the best epoch."""
        config = self._settings.training
        config.max_epoch, config.iter_per_epoch = epochs, steps_per_epoch
        config.monitor_interval, config.save_best = monitor_interval, True

    def optimizer(
        self,
        loss: Variable | Sequence[Variable],
        solver: Solver,
        *,
        name: str | None = None,
        dataset: str | None = None,
        train: str | Sequence[str] = "*",
        freeze: str | Sequence[str] = (),
        update_interval: int = 1,
    ) -> None:
        """Minimize the summed means of `loss`, over the parameters that match a pattern in `train`
        and none in `freeze`. Optimizers run in the order that they are added. Those with no `name`
        are called optimizer, optimizer_2 and so on.
        """
        name = name or self._unused("optimizer")
        spec = OptimizerSpec(name, solver=solver._spec, update_interval=update_interval)
        spec.datasets = [dataset] if dataset else []
        patterns = ([x] if isinstance(x, str) else x for x in (train, freeze))
        self._add(_Job(spec, [loss] if isinstance(loss, Variable) else loss, *patterns))

    def monitor(self, name: str, value: Variable, *, dataset: str) -> None:
        """Report the mean of `value` over a dataset."""
        self._add(_Job(MonitorSpec(name, datasets=[dataset]), [value]))

    def executor(
        self, outputs: Mapping[str, Variable], *, name: str | None = None, scale_images: bool = True
    ) -> None:
        if not isinstance(outputs, Mapping):
            raise TypeError('an executor takes its outputs by name, as in {"y": variable}')
        name = name or self._unused("runtime")
        results = [Role("", output) for output in outputs]
        spec = ExecutorSpec(name, results=results, evaluations=1, takes_raw_pixels=not scale_images)
        self._add(_Job(spec, list(outputs.values())))

    def model(self, *, seed: int = 0) -> Model:
        """A model with newly initialized parameters, ready to run, train or save."""
        require(self._jobs, "there is nothing to build; add an executor or an optimizer")
        description = deepcopy(self._settings)
        numbering = Numbering(chosen_names(x for job in self._jobs for x in job.roots))
        parameters: dict[str, StoredParameter] = {}
        for job in self._jobs:
            name, training = job.spec.name, isinstance(job.spec, OptimizerSpec)
            with located(repr(name)):
                network = WrittenNetwork(name, job.roots, training, self._batch_size, numbering)
                description.networks[name] = network.network
                _describe(description, job, network)
                _initialize(parameters, network, seed)
        return Model(ModelData(["the built model"], description, Parameters(parameters), {}))

    def save(self, path: PathLike, *, seed: int = 0) -> None:
        self.model(seed=seed).save(path)

    def _unused(self, stem: str) -> str:
        return unused(stem, {job.spec.name for job in self._jobs})

    def _add(self, job: _Job) -> None:
        name = job.spec.name
        require(job.roots, f"{name!r} needs at least one variable")
        for root in job.roots:
            if not isinstance(root, Variable):
                raise TypeError(f"{name!r} takes variables, found {type(root).__name__}")
        require(
            all(name != other.spec.name for other in self._jobs),
            f"the name {name!r} is taken; each optimizer, monitor and executor needs its own",
        )
        self._jobs.append(job)


def _describe(description: Description, job: _Job, network: WrittenNetwork) -> None:
    spec, parameters, roots = deepcopy(job.spec), network.of_kind("parameter"), network.roots
    spec.network, spec.inputs = spec.name, [Role(name, name) for name in network.of_kind("data")]
    spec.generators = [
        Role(name, type=x.initializer.type, multiplier=x.initializer.multiplier)
        for name, x in network.of_kind("generator").items()
    ]
    if isinstance(spec, ExecutorSpec):
        for role, name in zip(spec.results, roots, strict=True):
            role.variable = name
        spec.parameters = list(map(Role, parameters))
        description.executors[spec.name] = spec
        return
    for name in spec.datasets:
        find(description.datasets, name, "dataset")
    if isinstance(spec, MonitorSpec):
        spec.results = [Role(roots[0], type="Error")]
        description.monitors[spec.name] = spec
        return
    assert isinstance(spec, OptimizerSpec)
    for pattern in (*job.train, *job.freeze):
        require(
            any(fnmatchcase(name, pattern) for name in parameters),
            f"{pattern!r} matches none of the parameters {listing(parameters)}",
        )
    spec.results = list(map(Role, roots))
    for name, origin in parameters.items():
        wanted = any(fnmatchcase(name, pattern) for pattern in job.train)
        spared = any(fnmatchcase(name, pattern) for pattern in job.freeze)
        trained = origin.trainable and wanted and not spared
        spec.parameters.append(Role(name, multiplier=float(trained)))
    description.optimizers[spec.name] = spec


def _initialize(parameters: dict[str, StoredParameter], network: WrittenNetwork, seed: int) -> None:
    for name, origin in network.of_kind("parameter").items():
        shape = network.network.variables[name].shape
        values, how = origin.values, origin.initializer
        if name not in parameters:
            if values is None:
                values = initial_values(how.type, how.multiplier, shape, name, seed)
            parameters[name] = StoredParameter(values, origin.trainable)
        found = parameters[name].array.shape
        require(found == shape, f"parameter {name!r} has both shape {found} and shape {shape}")
