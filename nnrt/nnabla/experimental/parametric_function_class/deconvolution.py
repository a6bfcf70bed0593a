"""A transposed convolution as an object."""

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.experimental.parametric_function_class.convolution import Convolution


class Deconvolution(Convolution):
    _is_transposed = True


Deconv1d = Deconv2d = Deconv3d = DeconvNd = Deconvolution


__getattr__ = missing_names(__name__)
