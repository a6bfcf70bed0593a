"""Saving and loading the table of parameters."""

from collections.abc import Mapping
from typing import Any

from nnrt.format.bundle import Bundle, StoredParameter
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.parameter import get_parameter_or_create, get_parameters
from nnrt.nnabla.storage import files


def save_parameters(
    path: Any, params: Mapping[str, Variable] | None = None, extension: str | None = None
) -> None:
    """By default all of the current scope. An open file needs an `extension`."""
    extension = files.format_of(path, extension)
    parameters = get_parameters(grad_only=False) if params is None else params
    files.write(path, extension, Bundle(parameters=files.stored(parameters)))


def load_parameters(
    path: Any, proto: Any = None, needs_proto: bool = False, extension: str = ".nntxt"
) -> Any:
    """Into the current scope. Its variables take the values in place, and others are made.

    With `needs_proto` or a `proto`, the result is that message, with the parameters added.
    """
    parameters = files.read(path, extension).parameters
    take_parameters(parameters)
    if needs_proto or proto is not None:
        from nnrt.format.messages import as_file
        from nnrt.format.model_pb2 import NNablaProtoBuf

        proto = NNablaProtoBuf() if proto is None else proto
        proto.MergeFromString(as_file(b"", parameters, {}, binary=True))
    return proto


def take_parameters(parameters: Mapping[str, StoredParameter]) -> None:
    """If one does not fit, none is taken."""
    for name, x in get_parameters(grad_only=False).items():
        if name in parameters and parameters[name].shape != x.shape:
            raise UsageError(
                f"parameter {name!r} has shape {x.shape}, "
                f"but the file has it with shape {parameters[name].shape}"
            )
    for name, entry in parameters.items():
        get_parameter_or_create(name, entry.shape, need_grad=entry.need_grad).d = entry.array
