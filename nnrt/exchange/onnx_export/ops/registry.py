"""The table of functions that are written as ONNX operators.

An op has the signature of its function, whose definition has already checked the arguments. It may
also ask for the `function`'s type, all of its `arguments`, the `shapes` of its results and the
`opset`. Whatever it declines, and any output that it leaves out, is exported through the function's
primitives.
"""

from collections.abc import Callable

from nnrt.functions import FUNCTIONS
from nnrt.functions.registry import Body, Definition

OPS: dict[str, Definition] = {}


class DeclinedError(Exception):
    """With these arguments, or in this opset, the operator is not the function."""


def only_if(condition: object) -> None:
    if not condition:
        raise DeclinedError


def op_for(*names: str) -> Callable[[Body], Body]:
    def register(definition: Body) -> Body:
        for name in names:
            assert name in FUNCTIONS and name not in OPS, name
            OPS[name] = Definition(definition)
        return definition

    return register
