"""What model files hold, once read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, listing, require, suggestion
from nnrt.base.limits import check_growth
from nnrt.base.stored import Extent, Stored

if TYPE_CHECKING:
    from nnrt.format import model_pb2 as pb


class StoredParameter(Stored):
    def __init__(self, array: Array | Extent, need_grad: bool) -> None:
        super().__init__(array)
        self.need_grad = need_grad


class Description:
    """A dataclass's field for a description, which may stay serialized until it is first read.

    A warm start never reads it, and so does not even import protobuf.
    """

    def __get__(self, holder: Any, kind: object = None) -> pb.NNablaProtoBuf:
        if holder is None:
            return b""  # type: ignore[return-value]  # dataclasses ask for the default
        if isinstance(content := holder._description, bytes):
            from nnrt.format import model_pb2 as pb

            holder._description = content = pb.NNablaProtoBuf.FromString(content)
        return content  # type: ignore[no-any-return]

    def __set__(self, holder: Any, description: pb.NNablaProtoBuf | bytes) -> None:
        holder._description = description


def serialized_description(holder: Any) -> bytes:
    content: pb.NNablaProtoBuf | bytes = holder._description
    return content if isinstance(content, bytes) else content.SerializeToString()


@dataclass(eq=False, repr=False)
class Bundle:
    """A description, its parameters, and the archive members that are only carried along."""

    description: Description = Description()
    parameters: dict[str, StoredParameter] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)
    _growth: int = field(default=0, init=False)

    def grow(self, added: int) -> None:
        """Count what unpacking is about to add. One limit holds for all parts of a file."""
        self._growth += max(0, added)
        check_growth(self._growth)

    def add_description(self, serialized: bytes) -> None:
        self.description = serialized_description(self) + serialized  # which protobuf merges

    def add_parameter(self, name: str, parameter: StoredParameter) -> None:
        """Of two parameters with one name, the later wins."""
        earlier = self.parameters.get(name, parameter).shape
        require(
            earlier == parameter.shape,
            f"parameter {name!r} has shape {parameter.shape}, but {earlier} before",
        )
        self.parameters[name] = parameter


class _Named(Protocol):
    name: str


Named = TypeVar("Named", bound=_Named)


def by_name(items: Iterable[Named]) -> dict[str, Named]:
    """Of two items with one name, the later wins."""
    return {item.name: item for item in items}


def find(items: Iterable[Named], name: str, kind: str) -> Named:
    known = by_name(items)
    if name not in known:
        raise NnrtError(
            f"there is no {kind} called {name!r}; the model has {listing(known)}"
            + suggestion(name, known)
        )
    return known[name]
