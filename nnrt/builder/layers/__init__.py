"""Layers: functions together with their parameters. Images are (batch, channels, spatial axes...).

A layer's parameters are called `name/W`, `name/b` and so on. Layers with one name share them.
"""

from nnrt.builder.layers.normalization import batch_norm as batch_norm
from nnrt.builder.layers.normalization import dropout as dropout
from nnrt.builder.layers.normalization import filter_response_norm as filter_response_norm
from nnrt.builder.layers.normalization import group_norm as group_norm
from nnrt.builder.layers.normalization import instance_norm as instance_norm
from nnrt.builder.layers.normalization import layer_norm as layer_norm
from nnrt.builder.layers.normalization import local_response_norm as local_response_norm
from nnrt.builder.layers.normalization import tlu as tlu
from nnrt.builder.layers.sequences import attention as attention
from nnrt.builder.layers.sequences import lstm as lstm
from nnrt.builder.layers.spatial import average_pool as average_pool
from nnrt.builder.layers.spatial import blur_pool as blur_pool
from nnrt.builder.layers.spatial import max_pool as max_pool
from nnrt.builder.layers.spatial import min_pool as min_pool
from nnrt.builder.layers.spatial import resize_bilinear as resize_bilinear
from nnrt.builder.layers.spatial import spatial_transformer as spatial_transformer
from nnrt.builder.layers.weighted import convolution as convolution
from nnrt.builder.layers.weighted import dense as dense
from nnrt.builder.layers.weighted import depthwise_convolution as depthwise_convolution
from nnrt.builder.layers.weighted import margin_softmax as margin_softmax
from nnrt.builder.layers.weighted import transposed_convolution as transposed_convolution
