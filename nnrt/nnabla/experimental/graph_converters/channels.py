"""Which channels each cell of a layer's weight joins."""

import math

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.nnabla.graph.nodes import Function

DENSE = ("Affine", "Convolution", "Deconvolution")
WEIGHTED = (*DENSE, "DepthwiseConvolution", "DepthwiseDeconvolution")


def channels_of_weight(layer: Function) -> tuple[Array, Array]:
    """The numbers of the input and of the output, as arrays of the weight's shape."""
    shape, settings = layer.inputs[1].shape, layer.settings
    first = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    if layer.name == "Affine":
        pair = first, np.arange(math.prod(shape[1:])).reshape(shape[1:])
    elif layer.name == "DepthwiseConvolution":
        pair = first // settings["multiplier"], first
    elif layer.name == "DepthwiseDeconvolution":
        pair = first, first // settings["divisor"]
    else:
        axis = len(shape) - 1 if settings["channel_last"] else 1
        within = np.indices(shape, sparse=True)[axis]
        second = first // (shape[0] // settings["group"]) * shape[axis] + within
        pair = (second, first) if layer.name == "Convolution" else (first, second)
    return np.broadcast_to(pair[0], shape), np.broadcast_to(pair[1], shape)


def by_channel(layer: Function, values: Array, shape: Shape) -> Array | None:
    """`values`, spread over the layer's input or output of this `shape`, as one for each channel.

    None if they differ along another axis.
    """
    axes = list(range(len(shape))[layer.settings["base_axis"] :])
    if layer.name != "Affine":
        axes = [axes[-1 if layer.settings["channel_last"] else 0]]
    if values.size != math.prod(values.shape[axis] for axis in axes):
        return None
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(values, sizes).ravel()


def sum_by_output(outputs: Array, cells: Array) -> Array:
    return np.bincount(outputs.ravel(), cells.ravel())


def has_stored_weights(layer: Function) -> bool:
    """Those that a function computes have no values yet."""
    return not any(x.parent for x in layer.nodes[1:])
