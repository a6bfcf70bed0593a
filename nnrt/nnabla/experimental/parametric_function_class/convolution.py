"""A convolution as an object."""

from collections.abc import Sequence
from typing import Any

from nnrt.nnabla import functions as F
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.experimental.parametric_function_class.module import Weighted
from nnrt.nnabla.parametric_functions.weights import (
    Init,
    Rng,
    Sizes,
    filters,
)


class Convolution(Weighted):
    _is_transposed = False

    def __init__(
        self,
        inmaps: int,
        outmaps: int,
        kernel: Sequence[int],
        pad: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        group: int = 1,
        w_init: Init = None,
        b_init: Init = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng = None,
        with_bias: bool = True,
    ) -> None:
        own = filters(
            Variable((inmaps,)), outmaps, kernel, group, 0, rng, fix_parameters,
            is_transposed=self._is_transposed,
        )  # fmt: skip
        super().__init__(own, w_init, b_init, with_bias)
        self.base_axis, self.group = base_axis, group
        self.pad, self.stride, self.dilation = pad, stride, dilation

    def __call__(self, inp: Variable) -> Any:
        function = F.deconvolution if self._is_transposed else F.convolution
        return function(
            inp, self.W, self.b, self.base_axis, self.pad, self.stride, self.dilation, self.group
        )


Conv1d = Conv2d = Conv3d = ConvNd = Convolution


__getattr__ = missing_names(__name__)
