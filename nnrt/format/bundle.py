"""What model files hold, once read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.base.limits import check_growth
from nnrt.base.stored import Extent, Stored
from nnrt.format import Encoded

if TYPE_CHECKING:
    from nnrt.network.description import Description


class StoredParameter(Stored):
    def __init__(self, array: Array | Extent, need_grad: bool) -> None:
        super().__init__(array)
        self.need_grad = need_grad


class LazyDescription:
    """A dataclass's field for a description, which may stay encoded until it is first read.

    A warm start never reads it, and so does not even import protobuf.
    """

    def __get__(self, holder: Any, kind: object = None) -> Description:
        if holder is None:
            return ()  # type: ignore[return-value]  # dataclasses ask for the default
        if isinstance(parts := holder._description, tuple):
            from nnrt.format.schema import decode

            holder._description = decode(parts)
        return holder._description  # type: ignore[no-any-return]

    def __set__(self, holder: Any, description: Description | tuple[Encoded, ...]) -> None:
        holder._description = description


def encoded(holder: Any) -> tuple[Encoded, ...]:
    """The description of a bundle or a model, without decoding it."""
    if isinstance(content := holder._description, tuple):
        return content
    from nnrt.format.schema import encode

    return (encode(content),)


@dataclass(eq=False, repr=False)
class Bundle:
    """A description, its parameters, and the archive members that are only carried along."""

    description: LazyDescription = LazyDescription()
    parameters: dict[str, StoredParameter] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)
    _growth: int = field(default=0, init=False)

    def grow(self, added: int) -> None:
        """Count what unpacking is about to add. One limit holds for all parts of a file."""
        self._growth += max(0, added)
        check_growth(self._growth)

    def add_description(self, serialized: bytes) -> None:
        self.description = (*encoded(self), Encoded(serialized))

    def add_parameter(self, name: str, parameter: StoredParameter) -> None:
        """Of two parameters with one name, the later wins."""
        earlier = self.parameters.get(name, parameter).shape
        require(
            earlier == parameter.shape,
            f"parameter {name!r} has shape {parameter.shape}, but {earlier} before",
        )
        self.parameters[name] = parameter
