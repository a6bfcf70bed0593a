"""Telling when the default scale of images is probably not the one that a network needs."""

import warnings

import numpy as np

from nnrt.base.errors import NnrtWarning
from nnrt.data.image_choices import ImageChoices
from nnrt.format import model_pb2 as pb
from nnrt.runtime.contents import Contents

# From about 1/255 to the reciprocal of the deviation of pixels in photographs.
_LEAST, _MOST = 1 / 300, 1 / 50
_MOST_CHANNELS = 4
_KEEP_THE_RANGE = {
    *("Identity", "Reshape", "Transpose", "Slice", "Split", "Pad", "Flip", "Shift", "Cast"),
    *("AddScalar", "Add2", "Sub2", "MeanSubtraction", "Interpolate", "MaxPooling"),
    *("AveragePooling", "ImageAugmentation", "RandomCrop", "RandomFlip", "RandomShift"),
}
_KEEP_A_CONSTANT = ("Identity", "Reshape", "Broadcast", "Tile")


def warn_of_doubtful_scale(
    contents: Contents, executor: pb.Executor, choices: ImageChoices
) -> None:
    """Call this once images are known to be fed."""
    if choices.state_scaling or executor.no_image_normalization:
        return
    if factor := own_scale(contents, executor):
        message = (
            f"the network divides its input by {1 / factor:.4g} itself, yet images are scaled by "
            "1/255 first, as the file has it. It probably needs --scale 1 (in Python, scale=1)"
        )
    elif any(path.lower().endswith(".onnx") for path in contents.paths):
        message = (
            "an ONNX file does not state how to scale images, so they go from 0 to 1. "
            "Give --scale, and --mean and --std if the model was trained with them"
        )
    else:
        return
    warnings.warn(message, NnrtWarning, stacklevel=3)


def own_scale(contents: Contents, executor: pb.Executor) -> float | None:
    """The factor with which the network takes pixels of 0 to 255 down, before its first layer."""
    functions = contents.network(executor.network_name).function
    producers = {name: function for function in functions for name in function.output}
    readers: dict[str, list[pb.Function]] = {}
    for function in functions:
        for name in function.input:
            readers.setdefault(name, []).append(function)

    def constant(name: str) -> float | None:
        """The mean of a parameter or a Constant that has at most a value for each channel."""
        for _ in producers:  # which bounds a cycle
            if (maker := producers.get(name)) is None:
                break
            if maker.type == "Constant":
                return maker.constant_param.val
            if maker.type not in _KEEP_A_CONSTANT or not maker.input:
                return None
            name = maker.input[0]
        entry = contents.parameters.stored.get(name)
        if entry is None or not 0 < np.prod(entry.shape) <= _MOST_CHANNELS:
            return None
        return sum(values := contents.parameters[name].ravel().tolist()) / len(values)

    def factor_of(function: pb.Function, name: str) -> float | None:
        others = [other for other in function.input if other != name]
        if function.type == "MulScalar":
            return function.mul_scalar_param.val
        if function.type == "Mul2" and others:
            return constant(others[0])
        if function.type == "Div2" and others and function.input[0] == name:
            return 1 / divisor if (divisor := constant(others[0])) else None
        return 1.0 if function.type in _KEEP_THE_RANGE else None

    factors = {entry.variable_name: 1.0 for entry in executor.data_variable}
    for name in (reached := list(factors)):
        if _LEAST <= factors[name] <= _MOST:
            return factors[name]
        for function in readers.get(name, ()):
            if factor := factor_of(function, name):
                for output in (y for y in function.output if y not in factors):
                    factors[output] = factors[name] * factor
                    reached.append(output)
    return None
