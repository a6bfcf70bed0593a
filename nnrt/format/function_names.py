"""What Python programs call the functions that files name."""

import re

from nnrt.format.old_releases import FUNCTION_FIELDS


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
