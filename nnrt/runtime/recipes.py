"""An input's recipe: what the user and the saved model say, and then what the network shows."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnrt.base.arrays import DType, Shape
from nnrt.base.entries import STANDARDIZATION
from nnrt.base.errors import NnrtError, require
from nnrt.data.class_names import class_names_in
from nnrt.data.fitting import Layout, layout_of
from nnrt.data.recipe import Pixels, Recipe, Resize
from nnrt.data.sample_reader import Reading
from nnrt.graph.sizes import hint_of, hints, name_of, pinned_by
from nnrt.network.description import ExecutorSpec, OptimizerSpec
from nnrt.network.network import Function, Network, Variable
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.jobs import describe_executor
from nnrt.runtime.model_data import ModelData

CLASS_FUNCTIONS = {"Softmax", "LogSoftmax"}
CLASS_LOSSES = {"SoftmaxCrossEntropy", "CategoricalCrossEntropy", "TopNError"}
BINARY_LOSSES = {"SigmoidCrossEntropy", "BinaryCrossEntropy"}
_FOR_MISSING_VALUES = {"IsNaN", "ResetNaN", "ResetInf"}
_RESIZING: dict[bool | None, Resize | None] = {True: "crop", False: "stretch", None: None}
# From the deviation of pixels in photographs to a little past their range.
_LEAST, _MOST = 50, 300
_MOST_CHANNELS = 4
_KEEP_THE_RANGE = {
    *("Identity", "Reshape", "Transpose", "Slice", "Split", "Pad", "Flip", "Shift", "Cast"),
    *("AddScalar", "Add2", "Sub2", "MeanSubtraction", "Interpolate", "MaxPooling"),
    *("AveragePooling", "ImageAugmentation", "RandomCrop", "RandomFlip", "RandomShift"),
}
_KEEP_A_CONSTANT = ("Identity", "Reshape", "Broadcast", "Tile")


def recipes_for(
    model: ModelData, job: ExecutorSpec | OptimizerSpec, names: Iterable[str], given: Recipe
) -> dict[str, Recipe]:
    """Those of the job's inputs `names`. No setting is left to a default that may differ."""
    stated = given.over(Recipe.saved_in(model.attachments))
    executor = job if isinstance(job, ExecutorSpec) else None
    if stated.resize is None and executor:
        # A crop would move or lose what a network locates.
        stated = stated._replace(resize=_RESIZING[gives_classes(model, executor)])
    variables = {x.name: x.variable for x in job.inputs}
    return {name: _with_range(model, job, variables.get(name, name), stated) for name in names}


def _with_range(
    model: ModelData, job: ExecutorSpec | OptimizerSpec, variable: str, stated: Recipe
) -> Recipe:
    datasets, trained_on = model.description.datasets, model.description.training_datasets()
    flags = [datasets[name].takes_raw_pixels for name in trained_on if name in datasets]
    is_raw = isinstance(job, ExecutorSpec) and job.takes_raw_pixels
    pixels: Pixels = "raw" if is_raw or (flags and all(flags)) else stated.pixels or "unit"
    if not stated.states_scaling and takes_raw_pixels(model, job.network, variable):
        if pixels != "disputed" and not (pixels == "unit" and flags):
            return stated._replace(scale=1.0, pixels="raw")
        pixels = "disputed"
    return stated._replace(pixels=pixels)


def gives_classes(model: ModelData, executor: ExecutorSpec) -> bool | None:
    """Whether a picture gets classes, and not places or amounts. None if the model is silent."""
    description = model.description
    executor = description.executors.get(executor.name, executor)  # with its own outputs
    network = model.network(executor.network)
    ends = [f for f in network.functions if f.type not in CLASS_LOSSES | BINARY_LOSSES]
    outputs = executor.roots
    outputs = [y for y in outputs if not any(y in f.inputs for f in ends)] or outputs
    shapes = _shapes(model, executor, outputs)
    if any(sum(size > 1 for size in shape[1:]) > 1 for shape in shapes):
        return False
    lasts = [last_step(network, y) for y in outputs]
    if CLASS_FUNCTIONS.issuperset(lasts):
        return True
    if len(outputs) > 1:
        return False
    kinds = model.function_types()
    if kinds & (CLASS_LOSSES | BINARY_LOSSES) or class_names_in(model.attachments):
        return True
    is_number = bool(shapes[0]) and math.prod(shapes[0][1:]) == 1 and lasts != ["Sigmoid"]
    return False if description.optimizers or is_number else None


def _shapes(model: ModelData, executor: ExecutorSpec, variables: Sequence[str]) -> list[Shape]:
    """Building the network takes time, so that is only for a file that leaves shapes out."""
    declared = model.network(executor.network).variables
    shapes = [hints(declared[name].shape) if name in declared else () for name in variables]
    if not all(shapes):
        with suppress(NnrtError):  # whatever runs it will say why
            graph = BoundNetwork(model, executor, variables, None).graph
            return [graph.value(name).shape for name in variables]
    return shapes


def last_step(network: Network, variable: str) -> str:
    for function in reversed(network.functions):
        if variable in function.outputs:
            if function.type not in ("Identity", "Reshape") or not function.inputs:
                return function.type
            variable = function.inputs[0]
    return ""


def takes_missing_values(model: ModelData) -> bool:
    return not _FOR_MISSING_VALUES.isdisjoint(model.function_types())


def wide_inputs(model: ModelData) -> dict[str, DType]:
    """The data whose type has numbers that float32 lacks."""
    typed = {name: x.variables for name, x in model.description.networks.items() if x.has_types}
    types = {
        role.name: typed[job.network].get(role.variable, Variable()).dtype
        for job in model.description.jobs()
        for role in job.inputs * (job.network in typed)
    }
    return {name: dtype for name, dtype in types.items() if not np.can_cast(dtype, np.float32)}


def reading_for(
    model: ModelData, job: ExecutorSpec, names: Iterable[str], given: Recipe
) -> Reading:
    """For files that are run one by one, and so need not have the sizes that the model shows."""
    recipes, network = recipes_for(model, job, names, given), model.network(job.network)
    settled = {*network.batch_symbols, *model.chosen}
    settled.update(pinned_by(network.conditions))
    is_stated = given.resize or Recipe.saved_in(model.attachments).resize
    free = {}
    for role in (role for role in job.inputs if network.sizes and role.name in recipes):
        symbols = enumerate(map(name_of, network.variables[role.variable].shape))
        free[role.name] = [axis for axis, name in symbols if name and name not in settled]
        if len(free[role.name]) >= 2 and not is_stated and recipes[role.name].resize == "stretch":
            recipes[role.name] = recipes[role.name]._replace(resize="none")
    takes_nan = takes_missing_values(model)
    return Reading(recipes, takes_nan=takes_nan, free_axes=free, wide=wide_inputs(model))


def input_recipes(model: ModelData, executor: ExecutorSpec) -> dict[str, Recipe]:
    """For the executor's inputs that may be pictures or sounds, as a lone flat one may."""
    declared = model.network(executor.network).variables
    shapes = {
        x.name: hints(declared[x.variable].shape) for x in executor.inputs if x.variable in declared
    }
    names = [name for name, shape in shapes.items() if len(shape) > 2 or len(shapes) == 1]
    recipes = recipes_for(model, executor, names, Recipe())
    saved = Recipe.saved_in(model.attachments).resize
    return {
        name: recipe if len(shapes[name]) > 2 else recipe._replace(resize=saved)
        for name, recipe in recipes.items()
        if not recipe.table
    }


def sample_shapes(model: ModelData) -> dict[str, Shape]:
    """Those of the first executor's inputs."""
    executor = describe_executor(model)
    inputs = BoundNetwork(model, executor, executor.roots, None).inputs
    return {name: shape[1:] for name, shape in inputs.items()}


def require_standardization(model: ModelData) -> None:
    """Weights that were trained behind such layers would give nonsense without them."""
    stored = {name for name in model.parameters if name.startswith(STANDARDIZATION)}
    if stored and model.description.networks:
        require(
            not stored.isdisjoint(model.declared_parameters()),
            f"{model.label}: these weights were trained with layers that standardize the data, "
            "which this network lacks; use the network in the results.nnp that they came from",
        )


def picture_input(model: ModelData, given: Recipe) -> tuple[Layout, Recipe]:
    """The first executor's first input that has the shape of a picture."""
    executor = describe_executor(model)
    inputs = BoundNetwork(model, executor, executor.roots, None).inputs
    for name, shape in inputs.items():
        if len(shape) > 2 and (layout := layout_of(shape[1:], (1, 1))):
            recipe = recipes_for(model, executor, [name], given)[name]
            return layout, recipe._replace(resize=None) if recipe.resize == "none" else recipe
    raise NnrtError(
        f"{model.label}: expected an input with the shape of an image, found {inputs}; "
        "use `channels` and `size`"
    )


def with_recipe_saved(model: ModelData, executors: Iterable[ExecutorSpec]) -> ModelData:
    """Save what the inputs' recipes have in common, before what shows it is cut away."""
    recipes = [x for executor in executors for x in input_recipes(model, executor).values()]
    first = recipes[0].given.items() if recipes else ()
    common = {name: x for name, x in first if all(each.given.get(name) == x for each in recipes)}
    if common.get("pixels") == "unit":
        del common["pixels"]  # which goes without saying
    return replace(model, attachments=Recipe(**common).added_to(model.attachments))


def takes_raw_pixels(model: ModelData, network: str, variable: str) -> bool:
    """Whether, before its first layer, it divides by such a number or subtracts such a mean."""
    producers, readers = model.network(network).producers(), model.network(network).readers()

    def constant(name: str) -> float | None:
        """The mean of a parameter or a Constant that has at most a value for each channel."""
        for _ in producers:  # which bounds a cycle
            if (maker := producers.get(name)) is None:
                break
            if maker.type == "Constant":
                return float(hint_of(maker.arguments["val"]))
            if maker.type not in _KEEP_A_CONSTANT or not maker.inputs:
                return None
            name = maker.inputs[0]
        entry = model.parameters.stored.get(name)
        if entry is None or not 0 < np.prod(entry.shape) <= _MOST_CHANNELS:
            return None
        return sum(values := model.parameters[name].ravel().tolist()) / len(values)

    def operand(function: Function, name: str) -> float:
        """The constant that `function` combines `name` with, or 0."""
        if function.type in ("MulScalar", "AddScalar"):
            return float(function.arguments["val"])
        others = [other for other in function.inputs if other != name]
        is_in_order = function.type in ("Mul2", "Add2") or function.inputs[0] == name
        return (constant(others[0]) if others and is_in_order else None) or 0

    factors = {variable: 1.0}
    for name in (reached := list(factors)):
        if 1 / _MOST <= factors[name] <= 1 / _LEAST:
            return True
        for function in readers.get(name, ()):
            factor = float(function.type in _KEEP_THE_RANGE)
            if function.type in ("MulScalar", "Mul2", "Div2") and (x := operand(function, name)):
                factor = 1 / x if function.type == "Div2" else x
            elif function.type in ("AddScalar", "Add2", "Sub2"):
                mean = operand(function, name) * (1 if function.type == "Sub2" else -1)
                if _LEAST <= mean / factors[name] <= _MOST:
                    return True
            for output in function.outputs:
                if output not in factors and factors[name] * factor:
                    factors[output] = factors[name] * factor
                    reached.append(output)
    return False
