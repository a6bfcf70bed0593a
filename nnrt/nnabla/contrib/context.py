"""The name that older programs use for `get_extension_context`."""

from typing import Any

from nnrt.nnabla.context import Context
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.ext_utils import get_extension_context


def extension_context(extension_name: str = "cpu", **kw: Any) -> Context:
    return get_extension_context(extension_name, **kw)


__getattr__ = missing_names(__name__)
