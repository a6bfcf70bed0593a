"""Edits of a `ProtoNetwork`."""

from collections.abc import Mapping

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.storage.networks import ProtoNetwork


def rename_variable(proto_network: ProtoNetwork, renames: Mapping[str, str]) -> None:
    """`renames` goes from old names to new ones."""
    proto_network.rename(renames)


__getattr__ = missing_names(__name__)
