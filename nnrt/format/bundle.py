"""What model files hold, once read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from nnrt.base.arrays import Array
from nnrt.base.errors import listing, require
from nnrt.format import model_pb2 as pb


class StoredParameter(NamedTuple):
    array: Array
    need_grad: bool


@dataclass
class Bundle:
    """A description, its parameters, and the archive members that are only carried along."""

    description: pb.NNablaProtoBuf = field(default_factory=pb.NNablaProtoBuf)
    parameters: dict[str, StoredParameter] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)

    def add_parameter(self, name: str, parameter: StoredParameter) -> None:
        """Of two parameters with one name, the later wins."""
        earlier = self.parameters.get(name, parameter).array.shape
        require(
            earlier == parameter.array.shape,
            f"parameter {name!r} has shape {parameter.array.shape}, but {earlier} before",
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
    require(name in known, f"there is no {kind} called {name!r}; the model has {listing(known)}")
    return known[name]
