"""All of the layers that are objects, in one place."""

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.experimental.parametric_function_class.affine import Affine, Linear
from nnrt.nnabla.experimental.parametric_function_class.batch_normalization import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    BatchNormalization,
)
from nnrt.nnabla.experimental.parametric_function_class.convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvNd,
    Convolution,
)
from nnrt.nnabla.experimental.parametric_function_class.deconvolution import (
    Deconv1d,
    Deconv2d,
    Deconv3d,
    DeconvNd,
    Deconvolution,
)
from nnrt.nnabla.experimental.parametric_function_class.embed import Embed
from nnrt.nnabla.experimental.parametric_function_class.module import Module

__all__ = [
    "Affine", "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "BatchNormalization", "Conv1d", "Conv2d",
    "Conv3d", "ConvNd", "Convolution", "Deconv1d", "Deconv2d", "Deconv3d", "DeconvNd",
    "Deconvolution", "Embed", "Linear", "Module",
]  # fmt: skip

__getattr__ = missing_names(__name__)
