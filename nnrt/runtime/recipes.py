"""An input's recipe: what the user and the saved model say, and then what the network shows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError
from nnrt.data.class_names import class_names_in
from nnrt.data.fitting import Layout, layout_of
from nnrt.data.recipe import Pixels, Recipe, Resize
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.runtime.bound_network import BoundNetwork, public_name
from nnrt.runtime.executor import describe_executor
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.own_scaling import takes_raw_pixels

CLASS_FUNCTIONS = {"Softmax", "LogSoftmax"}
CLASS_LOSSES = {"SoftmaxCrossEntropy", "CategoricalCrossEntropy", "TopNError"}
BINARY_LOSSES = {"SigmoidCrossEntropy", "BinaryCrossEntropy"}
_FOR_MISSING_VALUES = {"IsNaN", "ResetNaN", "ResetInf"}
_RESIZING: dict[bool | None, Resize | None] = {True: "crop", False: "stretch", None: None}


def recipes_for(
    model: ModelData, job: pb.Executor | pb.Optimizer, names: Iterable[str], given: Recipe
) -> dict[str, Recipe]:
    """Those of the job's inputs `names`. No setting is left to a default that may differ."""
    stated = given.over(Recipe.saved_in(model.attachments))
    executor = job if isinstance(job, pb.Executor) else None
    if stated.resize is None and executor:
        # A crop would move or lose what a network locates.
        stated = stated._replace(resize=_RESIZING[gives_classes(model, executor)])
    variables = {public_name(x): x.variable_name for x in job.data_variable}
    return {name: _with_range(model, job, variables.get(name, name), stated) for name in names}


def _with_range(
    model: ModelData, job: pb.Executor | pb.Optimizer, variable: str, stated: Recipe
) -> Recipe:
    description = model.description
    datasets = by_name(description.dataset)
    trained_on = (name for optimizer in description.optimizer for name in optimizer.dataset_name)
    flags = [datasets[name].no_image_normalization for name in trained_on if name in datasets]
    is_raw = isinstance(job, pb.Executor) and job.no_image_normalization
    pixels: Pixels = "raw" if is_raw or (flags and all(flags)) else stated.pixels or "unit"
    if not stated.states_scaling and takes_raw_pixels(model, job.network_name, variable):
        if pixels != "disputed" and not (pixels == "unit" and flags):
            return stated._replace(scale=1.0, pixels="raw")
        pixels = "disputed"
    return stated._replace(pixels=pixels)


def gives_classes(model: ModelData, executor: pb.Executor) -> bool | None:
    """Whether a picture gets classes, and not places or amounts. None if the model is silent."""
    description = model.description
    executor = by_name(description.executor).get(executor.name, executor)  # with its own outputs
    network = model.network(executor.network_name)
    ends = [f for f in network.function if f.type not in CLASS_LOSSES | BINARY_LOSSES]
    outputs = [y.variable_name for y in executor.output_variable]
    outputs = [y for y in outputs if not any(y in f.input for f in ends)] or outputs
    shapes = _shapes(model, executor, outputs)
    if any(sum(size > 1 for size in shape[1:]) > 1 for shape in shapes):
        return False
    lasts = [_last_step(network, y) for y in outputs]
    if CLASS_FUNCTIONS.issuperset(lasts):
        return True
    if len(outputs) > 1:
        return False
    kinds = {function.type for each in description.network for function in each.function}
    if kinds & (CLASS_LOSSES | BINARY_LOSSES) or class_names_in(model.attachments):
        return True
    is_number = bool(shapes[0]) and math.prod(shapes[0][1:]) == 1 and lasts != ["Sigmoid"]
    return False if description.optimizer or is_number else None


def _shapes(model: ModelData, executor: pb.Executor, variables: Sequence[str]) -> list[Shape]:
    """Building the network takes time, so that is only for a file that leaves shapes out."""
    declared = by_name(model.network(executor.network_name).variable)
    shapes = [tuple(declared[name].shape.dim) if name in declared else () for name in variables]
    if not all(shapes):
        with suppress(NnrtError):  # whatever runs it will say why
            graph = BoundNetwork(model, executor, variables, None).graph
            return [graph.value(name).shape for name in variables]
    return shapes


def _last_step(network: pb.Network, variable: str) -> str:
    for function in reversed(network.function):
        if variable in function.output:
            if function.type not in ("Identity", "Reshape") or not function.input:
                return function.type
            variable = function.input[0]
    return ""


def takes_missing_values(model: ModelData) -> bool:
    functions = (f for network in model.description.network for f in network.function)
    return any(function.type in _FOR_MISSING_VALUES for function in functions)


def may_be_pictures(shapes: Mapping[str, Shape]) -> Sequence[str]:
    """Of inputs, by the shapes of their batches. A lone flat one can take a picture too."""
    return [name for name, shape in shapes.items() if len(shape) > 2 or len(shapes) == 1]


def input_recipes(model: ModelData, executor: pb.Executor) -> dict[str, Recipe]:
    """For the executor's inputs that may be pictures or sounds."""
    declared = by_name(model.network(executor.network_name).variable)
    shapes = {
        public_name(x): tuple(declared[x.variable_name].shape.dim)
        for x in executor.data_variable
        if x.variable_name in declared
    }
    recipes = recipes_for(model, executor, may_be_pictures(shapes), Recipe())
    saved = Recipe.saved_in(model.attachments).resize
    return {n: r if len(shapes[n]) > 2 else r._replace(resize=saved) for n, r in recipes.items()}


def picture_input(model: ModelData, given: Recipe) -> tuple[Layout, Recipe]:
    """The first executor's first input that has the shape of a picture."""
    executor = describe_executor(model, None, None)
    outputs = [entry.variable_name for entry in executor.output_variable]
    inputs = BoundNetwork(model, executor, outputs, None).inputs
    for name, shape in inputs.items():
        if len(shape) > 2 and (layout := layout_of(shape[1:], (1, 1))):
            recipe = recipes_for(model, executor, [name], given)[name]
            return layout, recipe._replace(resize=None) if recipe.resize == "none" else recipe
    raise NnrtError(
        f"{model.label}: expected an input with the shape of an image, found {inputs}; "
        "use --channels and --size"
    )


def with_recipe_saved(model: ModelData, executors: Iterable[pb.Executor]) -> ModelData:
    """Save what the inputs' recipes have in common, before what shows it is cut away."""
    recipes = [x for executor in executors for x in input_recipes(model, executor).values()]
    first = recipes[0].given.items() if recipes else ()
    common = {name: x for name, x in first if all(each.given.get(name) == x for each in recipes)}
    if common.get("pixels") == "unit":
        del common["pixels"]  # which goes without saying
    return replace(model, attachments=Recipe(**common).added_to(model.attachments))
