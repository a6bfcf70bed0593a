"""Layers: functions that find their parameters in the current scope, or create them there.

Each also takes a `name`, which is a further scope round its parameters. An argument that ends in
`_init` is an initializer or an array. With `fix_parameters`, this call sends no gradient to them.
"""

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.parameter import get_parameter as get_parameter
from nnrt.nnabla.parameter import get_parameter_or_create as get_parameter_or_create
from nnrt.nnabla.parametric_functions.attention import *  # noqa: F403
from nnrt.nnabla.parametric_functions.binary import *  # noqa: F403
from nnrt.nnabla.parametric_functions.factorized import *  # noqa: F403
from nnrt.nnabla.parametric_functions.linear import *  # noqa: F403
from nnrt.nnabla.parametric_functions.normalization import *  # noqa: F403
from nnrt.nnabla.parametric_functions.quantized import *  # noqa: F403
from nnrt.nnabla.parametric_functions.recurrent import *  # noqa: F403
from nnrt.nnabla.parametric_functions.scoping import (
    parametric_function_api as parametric_function_api,
)

__getattr__ = missing_names(__name__)
