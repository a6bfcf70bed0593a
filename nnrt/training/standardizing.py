"""Layers that standardize a model's data, so that every runtime takes and gives raw values.

A dataset's recipe has the statistics. They become constants before the first layer, before the
loss's target, and after the executor's prediction.
"""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.entries import STANDARDIZATION
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.names import unused
from nnrt.data.columns import fits
from nnrt.data.dataset import applied_to, encoding_beside, places_of, require_same_columns
from nnrt.data.encoding import Encoding, statistics_of
from nnrt.data.recipe import Recipe
from nnrt.data.sample_reader import USUAL_INPUT, USUAL_TARGET
from nnrt.data.text import CsvStyle
from nnrt.format.bundle import StoredParameter
from nnrt.format.schema import new_function
from nnrt.graph.core import FLOAT32
from nnrt.graph.sizes import hints
from nnrt.network.description import ExecutorSpec, Job, MonitorSpec, Role
from nnrt.network.network import Function, Initializer, Network
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import BINARY_LOSSES, last_step
from nnrt.training.finetune_jobs import main_output
from nnrt.training.finetune_network import Editor

_PREDICTION, _COPY = "prediction", "reconstruction"  # in the names of their layers, like x and y
_PASSING = ("Identity", "Reshape", "Unlink", "Transpose")
_DIFFERENCES = {"SquaredError", "AbsoluteError", "HuberLoss", "EpsilonInsensitiveLoss"}
# A prediction that ends otherwise, as in a ReLU, may not reach a standardized target.
_UNBOUNDED = ("Affine", "onvolution", "AveragePooling", "Mean", "Sum", "Normalization", "Add2")
_NEED_RAW = {"Embed", "OneHot", "MulScalar", "AddScalar", "Log", *BINARY_LOSSES}
_SCALING = ("Sub2", "Add2", "Mul2", "Div2")


def adopt_recipe(model: ModelData, style: CsvStyle, has_heard: bool) -> None:
    """Save what `nnrt.dataset` found of a table or of sounds. The model keeps its own scaling.

    `has_heard` says that its weights were trained on sounds, and so suit them as they came.
    """
    description, saved = model.description, Recipe.saved_in(model.attachments)
    uris = [x.uri for n, x in description.datasets.items() if n in description.training_datasets()]
    places = (place for uri in uris for place in places_of(uri, model.paths))
    # Unlike `Path.is_file`, this leaves a name that is too long to the datasets' own refusal.
    if (path := next(filter(os.path.isfile, places), None)) is None:
        return
    if table := encoding_beside(path, style):
        if saved.table:
            require_same_columns(path, table.input_headings, saved.table)
            table = _keeping(saved.table, table)
        model.attachments = Recipe(table=table).added_to(model.attachments)
        return
    try:
        made = applied_to(path, style)
    except NnrtError:  # which is reported with the datasets' other faults
        return
    if made.sample_rate:
        require(
            saved.sample_rate in (None, made.sample_rate),
            f"{path}: its sounds were made with `sample_rate={made.sample_rate}`, but the model "
            f"takes {saved.sample_rate}; make the dataset again at that rate",
        )
        is_settled = saved.sound_scale is not None or saved.pixels == "unstated"
        is_settled |= saved.sound_level is not None or has_heard
        level = None if is_settled else made.sound_level
        sounds = Recipe(
            sample_rate=made.sample_rate, sound_shape=made.sound_shape, sound_level=level
        )
        model.attachments = sounds.added_to(model.attachments)


def _keeping(old: Encoding, new: Encoding) -> Encoding:
    """The weights suit the statistics that they were trained with."""
    same = {y.name: y for y in old.targets if not y.categories}
    targets = [y if y.categories else same.get(y.name, y) for y in new.targets]
    return new._replace(inputs=old.inputs, targets=targets)


def standardize(model: ModelData, is_frozen: bool) -> list[str]:
    """Add the layers that the saved recipe calls for and a network lacks. Returns lines on them."""
    recipe, lines = Recipe.saved_in(model.attachments), list[str]()
    had_layers = any(name.startswith(STANDARDIZATION) for name in model.parameters)
    if table := recipe.table:
        lines += _inputs(model, table.shape, *statistics_of(table.inputs))
        if table.targets and not table.classes:
            lines += _targets(model, *statistics_of(table.targets))
    elif recipe.sound_level and recipe.sound_shape:
        lines += _inputs(
            model, tuple(recipe.sound_shape), np.zeros(1), np.array([recipe.sound_level])
        )
    require(
        had_layers or not (is_frozen and f"{STANDARDIZATION}x/mean" in model.parameters),
        "the dataset would standardize the input, which frozen weights could not follow; leave "
        "out `freeze`, or make the dataset again with `standardize=False`",
    )
    for job in model.description.jobs():
        for role in (x for x in job.parameters if x.variable.startswith(STANDARDIZATION)):
            role.multiplier = 0
    return lines


def _inputs(model: ModelData, shape: Shape, mean: Array, std: Array) -> list[str]:
    uses = list(_uses(model, USUAL_INPUT))
    if not uses or not (mean.any() or (std != 1).any()):
        return []
    for job, editor, variable in uses:
        if not _has_layers(editor.network, job, USUAL_INPUT):
            for reader in _readers(editor.network, variable):
                if reader.type in _NEED_RAW or _scales(model, editor.network, reader):
                    return [f"The input is not standardized, as it goes to {reader.name!r} first"]
    for job, editor, variable in uses:
        layers = _Layers(model, editor, job, shape, mean, std)
        if not _has_layers(editor.network, job, USUAL_INPUT):
            layers.standardize(variable, USUAL_INPUT)
        copies = [y for y in job.results if y.name == f"{USUAL_INPUT}'"]  # an autoencoder's
        if isinstance(job, ExecutorSpec) and not _has_layers(editor.network, job, _COPY):
            for role in copies:
                layers.restore(role, _COPY)
    return ["The network standardizes its input, so it takes raw values"]


def _targets(model: ModelData, mean: Array, std: Array) -> list[str]:
    description, uses = model.description, list(_uses(model, USUAL_TARGET))
    executors = list(description.executors.values())
    is_done = any(_has_layers(Editor(model, x.network).network, x, _PREDICTION) for x in executors)
    if not (uses and executors and (is_done or mean.any() or (std != 1).any())):
        return []
    predictions = [(job, y) for job in executors for y in job.results if y.name in ("y'", "y")]
    predictions = predictions or [(executors[0], main_output(executors[0]))]
    ends = (last_step(Editor(model, job.network).network, y.variable) for job, y in predictions)
    readers = (f for _, editor, y in uses for f in _readers(editor.network, y))
    if not is_done and not (
        all(end.endswith(_UNBOUNDED) for end in ends)
        and _DIFFERENCES.issuperset(function.type for function in readers)
    ):
        return ["The target is not standardized, as the last layer or the loss may not allow it"]
    for job, editor, variable in uses:
        if not _has_layers(editor.network, job, USUAL_TARGET, _PREDICTION):
            _Layers(model, editor, job, mean.shape, mean, std).standardize(variable, USUAL_TARGET)
    for job, role in predictions:
        if not _has_layers((editor := Editor(model, job.network)).network, job, _PREDICTION):
            _Layers(model, editor, job, mean.shape, mean, std).restore(role, _PREDICTION)
    _refresh(model, mean, std)
    return ["The output is in the target's own units. Losses and monitors use standardized ones"]


def _refresh(model: ModelData, mean: Array, std: Array) -> None:
    """The layers may be those of another target, which the model had before."""
    target = {"y/mean": mean, "y/scale": 1 / std}
    for name, values in (target | {f"{_PREDICTION}/mean": mean, f"{_PREDICTION}/std": std}).items():
        if entry := model.parameters.stored.get(STANDARDIZATION + name):
            model.parameters[STANDARDIZATION + name] = np.resize(values, entry.shape)


def _uses(model: ModelData, column: str) -> Iterator[tuple[Job, Editor, str]]:
    """Each job that reads the column, with its variable. An executor's only input reads `x`."""
    for job in model.description.jobs():
        editor = Editor(model, job.network)
        roles = [role for role in job.inputs if role.name == column]
        if column == USUAL_INPUT and isinstance(job, ExecutorSpec) and len(job.inputs) == 1:
            roles = job.inputs
        needed = editor.network.upstream(job.roots)
        yield from ((job, editor, x.variable) for x in roles if x.variable in needed)


def _has_layers(network: Network, job: Job, *scopes: str) -> bool:
    starts = tuple(f"{STANDARDIZATION}{scope}/" for scope in scopes)
    return any(name.startswith(starts) for name in network.upstream(job.roots))


def _readers(network: Network, variable: str) -> list[Function]:
    """The first functions that do more than pass it on."""
    readers, found, reached = network.readers(), [], [variable]
    for name in reached:
        for function in readers.get(name, ()):
            if function.type in _PASSING:
                reached += (y for y in function.outputs if y not in reached)
            else:
                found.append(function)
    return found


def _scales(model: ModelData, network: Network, function: Function) -> bool:
    """Whether it combines its data with a constant, as the user's own standardization would."""
    optimizers = model.description.optimizers.values()
    trained = {x.variable for job in optimizers for x in job.parameters if x.multiplier}
    trained -= {name for name, x in model.parameters.stored.items() if not x.need_grad}
    data = {x.variable for job in model.description.jobs(network.name) for x in job.inputs}
    is_constant = ((data | trained).isdisjoint(network.upstream([x])) for x in function.inputs)
    return function.type in _SCALING and any(is_constant)


class _Layers:
    """Adds them to one job's network. The statistics run along the last axis of `shape`."""

    def __init__(
        self, model: ModelData, editor: Editor, job: Job, shape: Shape, mean: Array, std: Array
    ) -> None:
        self._model, self._editor, self._network, self._job = model, editor, editor.network, job
        self._shape, self._mean, self._std = shape, mean, std

    def standardize(self, variable: str, scope: str) -> None:
        network = self._network
        readers = network.readers().get(variable, [])
        steps = [("Sub2", "mean", self._mean), ("Mul2", "scale", 1 / self._std)]
        added = self._chain(variable, scope, steps)
        for reader in readers:
            reader.inputs = [added[-1].outputs[0] if x == variable else x for x in reader.inputs]
        network.functions[:0] = added

    def restore(self, role: Role, scope: str) -> None:
        steps = [("Mul2", "std", self._std), ("Add2", "mean", self._mean)]
        self._network.functions += (added := self._chain(role.variable, scope, steps))
        role.data_name, role.variable = role.name, added[-1].outputs[0]

    def _chain(
        self, variable: str, scope: str, steps: list[tuple[str, str, Array]]
    ) -> list[Function]:
        network, shape, added = self._network, self._editor.shape(variable), []
        source = network.variables[variable]
        with located(f"{self._job.name!r}: {variable!r}"):
            require(
                fits(self._shape, sample := hints(shape[1:])),
                f"the network has shape {sample}, but the data have {self._shape}; "
                "build the network for that shape, or give the dataset that it was built for",
            )
            require(source.dtype == FLOAT32, f"expected float32, found {source.dtype}")
        for kind, part, values in steps:
            constant = self._constant(f"{STANDARDIZATION}{scope}/{part}", values, sample)
            taken = [*network.variables, *(function.name for function in network.functions)]
            name = unused(f"{STANDARDIZATION}{scope}/{kind}", taken)
            network.variables[name] = replace(source, name=name, shape=source.shape or shape)
            added.append(new_function(kind, [variable, constant], [name]))
            variable = name
        return added

    def _constant(self, name: str, values: Array, sample: Shape) -> str:
        """It is broadcast where it can be, which spares a small device's memory."""
        if len(values) == 1 or sample[-1] == len(values):
            values = values.reshape(*[1] * len(sample), -1) if sample else values
        else:
            values = np.resize(values, (1, *sample))
        self._model.parameters.stored[name] = StoredParameter(values.astype(np.float32), False)
        for job in self._model.description.jobs(self._network.name):
            if not isinstance(job, MonitorSpec) and all(x.variable != name for x in job.parameters):
                job.parameters.append(Role(name))
        settings = {"is_parameter": True, "initializer": Initializer("Constant")}
        return self._network.declare(name, values.shape, **settings)
