"""How a registered function looks to someone who calls it from the builder."""

import inspect
from collections.abc import Sequence

from nnrt.functions import FUNCTIONS
from nnrt.graph.core import Value


def builder_signature(kind: str) -> inspect.Signature:
    function = FUNCTIONS[kind]
    parameters = [*function.inputs, *function.arguments]
    if function.traits.extra_outputs:
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter("all_outputs", keyword, default=False, annotation=bool))
    return inspect.Signature(parameters)


def result_annotation(kind: str) -> object:
    return inspect.signature(FUNCTIONS[kind].definition, eval_str=True).return_annotation


def always_several(kind: str) -> bool:
    return result_annotation(kind) == Sequence[Value] and not FUNCTIONS[kind].traits.extra_outputs
