"""Telling whether a network brings pixels of 0 to 255 into range by itself."""

import numpy as np

from nnrt.graph.sizes import hint_of
from nnrt.network.network import Function
from nnrt.runtime.model_data import ModelData

# From the deviation of pixels in photographs to a little past their range.
_LEAST, _MOST = 50, 300
_MOST_CHANNELS = 4
_KEEP_THE_RANGE = {
    *("Identity", "Reshape", "Transpose", "Slice", "Split", "Pad", "Flip", "Shift", "Cast"),
    *("AddScalar", "Add2", "Sub2", "MeanSubtraction", "Interpolate", "MaxPooling"),
    *("AveragePooling", "ImageAugmentation", "RandomCrop", "RandomFlip", "RandomShift"),
}
_KEEP_A_CONSTANT = ("Identity", "Reshape", "Broadcast", "Tile")


def takes_raw_pixels(model: ModelData, network: str, variable: str) -> bool:
    """Whether, before its first layer, it divides by such a number or subtracts such a mean."""
    functions = model.network(network).functions
    producers = {name: function for function in functions for name in function.outputs}
    readers: dict[str, list[Function]] = {}
    for function in functions:
        for name in function.inputs:
            readers.setdefault(name, []).append(function)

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
            for output in (
                y for y in function.outputs if y not in factors and factors[name] * factor
            ):
                factors[output] = factors[name] * factor
                reached.append(output)
    return False
