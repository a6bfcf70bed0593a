"""The messages of model files."""

from typing import Any

from nnrt.format import model_pb2
from nnrt.nnabla.errors import missing_names


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(model_pb2, name):
        missing_names(__name__)(name)
    return getattr(model_pb2, name)
