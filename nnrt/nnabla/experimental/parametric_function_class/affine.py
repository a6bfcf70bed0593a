"""A dense layer as an object."""

import math
from collections.abc import Sequence
from typing import Any

from nnrt.nnabla import functions as F
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.experimental.parametric_function_class.module import (
    Weighted,
)
from nnrt.nnabla.parametric_functions.weights import (
    Init,
    Rng,
    dense,
)


class Affine(Weighted):
    """Its result has one axis of features, also where `n_outmaps` is a shape."""

    def __init__(
        self,
        n_inmaps: int,
        n_outmaps: int | Sequence[int],
        base_axis: int = 1,
        w_init: Init = None,
        b_init: Init = None,
        fix_parameters: bool = False,
        rng: Rng = None,
        with_bias: bool = True,
    ) -> None:
        width = math.prod(n_outmaps) if isinstance(n_outmaps, Sequence) else n_outmaps
        own = dense(Variable((n_inmaps,)), width, 0, rng, fix_parameters)
        super().__init__(own, w_init, b_init, with_bias)
        self.base_axis = base_axis

    def __call__(self, inp: Variable) -> Any:
        return F.affine(inp, self.W, self.b, self.base_axis)


Linear = Affine


__getattr__ = missing_names(__name__)
