"""The same as `graph_def`."""

from typing import Any

from nnrt.nnabla import graph_def


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(graph_def, name)
