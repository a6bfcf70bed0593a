"""The final model: weights as levels, and activations that pass through levels."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.base.names import Names
from nnrt.exchange.pruning import with_used_parameters
from nnrt.format import files
from nnrt.format.bundle import Bundle, StoredParameter
from nnrt.network.description import first_of
from nnrt.network.loops import without_loops
from nnrt.runtime.model_data import ModelData
from nnrt.tasks.quantization.plan import Insertion, Plan
from nnrt.tasks.quantization.recorders import LEAST_SCALE, SYMMETRIC, UNSIGNED, Grid, Range

_MOST_BIAS_LEVEL = 2**30  # runtimes hold a bias as an int32, in steps of both scales' product


def with_levels(model: ModelData, plan: Plan, ranges: Mapping[str, Range]) -> ModelData:
    """`model` has one executor and its network, and `ranges` has the plan's activations."""
    description = without_loops(model.description, model.description.networks)
    (network,) = description.networks.values()
    edit = Insertion(network)
    names = Names([*network.variables, *(f.name for f in network.functions)])

    def store(wish: str, values: ArrayLike) -> str:
        return edit.store(names.fresh(wish), values)

    # Trained ranges come with no word of their recorder, but only abs-max makes them symmetric.
    levels = SYMMETRIC if all(least == -most for least, most in ranges.values()) else UNSIGNED
    grids = {name: levels.over(ranges[name]) for name in plan.activations}
    for name, activation in plan.activations.items():
        ones, shape = np.ones((1,) * activation.rank), edit.shape(name)
        grid = [store(f"{name}_{part}", x * ones) for part, x in grids[name]._asdict().items()]
        y = names.fresh(f"{name}_levels")
        edit.call("QuantizeLinear", [name, *grid], y, shape, **levels.arguments)
        y = edit.call("DequantizeLinear", [y, *grid], names.fresh(f"{name}_rounded"), shape)
        edit.substitute(name, y, activation.readers)
    # On x86 without VNNI, ONNX Runtime's products of unsigned and signed bytes overflow.
    zero = 0 if levels is SYMMETRIC else 128
    for name, scale in _weight_scales(model, plan, grids).items():
        steps = np.rint(model.parameters.stored[name].array / scale)
        inputs = [
            store(f"{name}_levels", steps + zero),
            store(f"{name}_scale", scale),
            store(f"{name}_zero_point", np.full_like(scale, zero)),
        ]
        edit.substitute(name, edit.call("DequantizeLinear", inputs, name, edit.shape(name)))
    edit.finish()
    description.list_parameters(network, {})
    return with_used_parameters(model, description, edit.added)


def _weight_scales(model: ModelData, plan: Plan, grids: Mapping[str, Grid]) -> dict[str, Array]:
    stored, scales = model.parameters.stored, {}
    for name, weight in plan.weights.items():
        largest = abs(stored[name].array).max(weight.shared_axes, keepdims=True)
        require(np.isfinite(largest).all(), f"parameter {name!r} holds NaN or infinity")
        scales[name] = np.maximum(largest / SYMMETRIC.highest, LEAST_SCALE)
    for x, name, *rest in (layer.inputs for layer in plan.layers):
        # Folding leaves channels whose weights are nearly 0 beside an ordinary bias.
        if rest and rest[0] in stored and x in grids:
            bias, scale = abs(stored[rest[0]].array), scales[name]
            bias = bias.reshape(scale.shape) if bias.size == scale.size else bias.max()
            scales[name] = np.maximum(scale, bias / (grids[x].scale * _MOST_BIAS_LEVEL))
    return scales


def write_compactly(model: ModelData, path: Path) -> None:
    """An `.nnp` with a byte for each level. nnabla and nnrt both read such parameters as floats."""
    parameters = dict(model.parameters.stored)
    for function in first_of(model.description.networks).functions:
        if function.type == "DequantizeLinear":
            for name in parameters.keys() & {function.inputs[0], function.inputs[2]}:
                array = parameters[name].array
                kind = np.iinfo(np.int8 if array.min() < 0 else np.uint8)
                levels = array.clip(kind.min, kind.max).astype(kind.dtype)
                if np.array_equal(array, levels):
                    parameters[name] = StoredParameter(levels, need_grad=False)
    files.write(path, Bundle(model.description, parameters, dict(model.attachments)))
