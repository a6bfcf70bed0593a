"""Layers: functions together with their parameters. Images are (batch, channels, spatial axes...).

A layer's parameters are called `name/W`, `name/b` and so on. Layers with one name share them.
"""

from nnrt.builder.layers.normalization import (
    batch_norm,
    dropout,
    filter_response_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    tlu,
)
from nnrt.builder.layers.sequences import attention, lstm
from nnrt.builder.layers.spatial import (
    average_pool,
    blur_pool,
    max_pool,
    min_pool,
    resize_bilinear,
    spatial_transformer,
)
from nnrt.builder.layers.weighted import (
    convolution,
    dense,
    depthwise_convolution,
    margin_softmax,
    transposed_convolution,
)

__all__ = [
    "attention",
    "average_pool",
    "batch_norm",
    "blur_pool",
    "convolution",
    "dense",
    "depthwise_convolution",
    "dropout",
    "filter_response_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "lstm",
    "margin_softmax",
    "max_pool",
    "min_pool",
    "resize_bilinear",
    "spatial_transformer",
    "tlu",
    "transposed_convolution",
]
