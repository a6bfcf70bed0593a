"""An embedding as an object."""

import math
from typing import Any

from nnrt.nnabla import functions as F
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.experimental.parametric_function_class.module import (
    Module,
    new_parameter,
)
from nnrt.nnabla.initializer import UniformInitializer
from nnrt.nnabla.parametric_functions.weights import (
    Init,
    or_default,
)


class Embed(Module):
    def __init__(
        self, n_inputs: int, n_features: int, w_init: Init = None, fix_parameters: bool = False
    ) -> None:
        init = or_default(w_init, UniformInitializer((-math.sqrt(3), math.sqrt(3))))
        self.W = new_parameter("W", (n_inputs, n_features), init, not fix_parameters)

    def __call__(self, inp: Variable) -> Any:
        return F.embed(inp, self.W)


__getattr__ = missing_names(__name__)
