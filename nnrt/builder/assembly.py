"""`Builder`: a model file from variables, datasets, optimizers, monitors and executors."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from nnrt.base.errors import listing, located, require
from nnrt.base.files import PathLike
from nnrt.base.naming import unused
from nnrt.builder.modes import in_mode
from nnrt.builder.solvers import Solver
from nnrt.builder.variables import Variable
from nnrt.builder.writing import Numbering, WrittenNetwork, chosen_names
from nnrt.factory.initializers import initial_values
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import StoredParameter, find
from nnrt.model import Model
from nnrt.runtime.model_data import ModelData, Parameters


class _Job(NamedTuple):
    message: pb.Optimizer | pb.Monitor | pb.Executor
    roots: Sequence[Variable]
    train: Sequence[str] = ()
    freeze: Sequence[str] = ()


class Builder:
    """Collects what a model file holds. Optimizers get the training form of a network; monitors and
    executors the inference form, with no dropout and with running statistics.
    """

    def __init__(self, batch_size: int = 1) -> None:
        require(batch_size >= 1, f"batch size must be at least 1, found {batch_size}")
        self._batch_size, self._settings = batch_size, pb.NNablaProtoBuf()
        self._jobs: list[_Job] = []

    def dataset(
        self, name: str, uri: str, *, shuffle: bool = False, scale_images: bool = True
    ) -> None:
        """A CSV file. A relative `uri` is looked up beside the model when it is trained."""
        self._settings.dataset.add(
            name=name,
            uri=uri,
            batch_size=self._batch_size,
            shuffle=shuffle,
            no_image_normalization=not scale_images,
        )

    def training(self, epochs: int, steps_per_epoch: int, *, monitor_interval: int = 1) -> None:
        """The length of `nnrt train`. The monitor called "valid_error" picks the best epoch."""
        config = self._settings.training_config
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
        message = pb.Optimizer(name=name, solver=solver._message, update_interval=update_interval)
        message.dataset_name.extend([dataset] if dataset else [])
        patterns = ([x] if isinstance(x, str) else x for x in (train, freeze))
        self._add(_Job(message, [loss] if isinstance(loss, Variable) else loss, *patterns))

    def monitor(self, name: str, value: Variable, *, dataset: str) -> None:
        """Report the mean of `value` over a dataset."""
        self._add(_Job(pb.Monitor(name=name, dataset_name=[dataset]), [value]))

    def executor(
        self, outputs: Mapping[str, Variable], *, name: str | None = None, scale_images: bool = True
    ) -> None:
        if not isinstance(outputs, Mapping):
            raise TypeError('an executor takes its outputs by name, as in {"y": variable}')
        name = name or self._unused("runtime")
        message = pb.Executor(name=name, num_evaluations=1, no_image_normalization=not scale_images)
        message.output_variable.extend(pb.OutputVariable(data_name=output) for output in outputs)
        self._add(_Job(message, list(outputs.values())))

    def model(self, *, seed: int = 0) -> Model:
        """A model with newly initialized parameters, ready to run, train or save."""
        require(self._jobs, "there is nothing to build; add an executor or an optimizer")
        description = pb.NNablaProtoBuf()
        description.CopyFrom(self._settings)
        description.global_config.default_context.backends.append("cpu:float")
        numbering = Numbering(chosen_names(x for job in self._jobs for x in job.roots))
        parameters: dict[str, StoredParameter] = {}
        for job in self._jobs:
            with located(repr(job.message.name)):
                training = isinstance(job.message, pb.Optimizer)
                roots = in_mode(job.roots, training)
                network = WrittenNetwork(job.message.name, roots, self._batch_size, numbering)
                description.network.append(network.message)
                _describe(description, job, network, [network.names[root] for root in roots])
                _initialize(parameters, network, seed)
        return Model(ModelData(["the built model"], description, Parameters(parameters), {}))

    def save(self, path: PathLike, *, seed: int = 0) -> None:
        self.model(seed=seed).save(path)

    def _unused(self, stem: str) -> str:
        return unused(stem, {job.message.name for job in self._jobs})

    def _add(self, job: _Job) -> None:
        name = job.message.name
        require(job.roots, f"{name!r} needs at least one variable")
        for root in job.roots:
            if not isinstance(root, Variable):
                raise TypeError(f"{name!r} takes variables, found {type(root).__name__}")
        require(
            all(name != other.message.name for other in self._jobs),
            f"the name {name!r} is taken; each optimizer, monitor and executor needs its own",
        )
        self._jobs.append(job)


def _describe(
    description: pb.NNablaProtoBuf, job: _Job, network: WrittenNetwork, roots: Sequence[str]
) -> None:
    message = type(job.message).FromString(job.message.SerializeToString())
    message.network_name = network.message.name
    for name in network.of_kind("data"):
        message.data_variable.add(variable_name=name, data_name=name)
    for name, origin in network.of_kind("generator").items():
        how = origin.initializer
        message.generator_variable.add(variable_name=name, type=how.type, multiplier=how.multiplier)
    parameters = network.of_kind("parameter")

    if isinstance(message, pb.Executor):
        for output, name in zip(message.output_variable, roots, strict=True):
            output.variable_name = name
        message.parameter_variable.extend(pb.ParameterVariable(variable_name=n) for n in parameters)
        description.executor.append(message)
        return
    for name in message.dataset_name:
        find(description.dataset, name, "dataset")
    if isinstance(message, pb.Monitor):
        message.monitor_variable.add(variable_name=roots[0], type="Error")
        description.monitor.append(message)
        return
    for pattern in (*job.train, *job.freeze):
        require(
            any(fnmatchcase(name, pattern) for name in parameters),
            f"{pattern!r} matches none of the parameters {listing(parameters)}",
        )
    message.loss_variable.extend(pb.LossVariable(variable_name=name) for name in roots)
    for name, origin in parameters.items():
        wanted, spared = (
            any(fnmatchcase(name, p) for p in group) for group in (job.train, job.freeze)
        )
        trained = origin.trainable and wanted and not spared
        message.parameter_variable.add(variable_name=name, learning_rate_multiplier=trained)
    description.optimizer.append(message)


def _initialize(parameters: dict[str, StoredParameter], network: WrittenNetwork, seed: int) -> None:
    for name, origin in network.of_kind("parameter").items():
        shape, values, how = network.sources[name][1].shape, origin.values, origin.initializer
        if name not in parameters:
            if values is None:
                values = initial_values(how.type, how.multiplier, shape, name, seed)
            parameters[name] = StoredParameter(values, origin.trainable)
        found = parameters[name].array.shape
        require(found == shape, f"parameter {name!r} has both shape {found} and shape {shape}")
