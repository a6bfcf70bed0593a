"""How a registered function looks to someone who calls it from the builder."""

import inspect
import re
from collections.abc import Sequence

from nnrt.format.old_releases import FUNCTION_FIELDS
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import Value


def snake_case(kind: str) -> str:
    """nnabla's own Python name, which its argument field has too."""
    if field := FUNCTION_FIELDS.get(kind.lower()):
        return field.removesuffix("_param")
    return _WHOLE_WORDS.get(kind) or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind).lower()


_WHOLE_WORDS = {
    "ReLU6": "relu6",
    "SoftSign": "softsign",
    "IsNaN": "isnan",
    "IsInf": "isinf",
    "NonZero": "nonzero",
}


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
