"""The entry that holds what nnabla's format has no field for: types, symbols and conditions.

docs/files.md describes it. Without the entry, a network is in floats and has its saved sizes.
"""

import base64
import json
import math
import operator
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nnrt.base.entries import DETAILS
from nnrt.base.errors import NnrtError, require
from nnrt.format.plain_sizes import for_nnabla
from nnrt.graph.core import FLOAT32
from nnrt.graph.sizes import (
    OPERATIONS,
    RELATIONS,
    Assumptions,
    Condition,
    Factor,
    Size,
    hint_of,
    is_symbolic,
)
from nnrt.network.network import Network

FORMAT_VERSION = 1
_SETTINGS = {"has_types": bool, "has_exact_sizes": bool, "batch_symbols": list, "sizes": dict}
_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


def without_details(networks: Mapping[str, Network]) -> tuple[dict[str, Network], bytes]:
    """The networks as nnabla can read them, and the entry, which is empty if they need none."""
    plain, records = dict(networks), {}
    for name, network in networks.items():
        if network.has_types or network.has_exact_sizes:
            network, plain[name] = for_nnabla(network)
            records[name] = _record(network, plain[name])
    entry = json.dumps({"format_version": FORMAT_VERSION, "networks": records})
    return plain, entry.encode() if records else b""


def with_details(networks: dict[str, Network], entry: bytes) -> dict[str, Network]:
    """Changes `networks`, which are as the file has them."""
    if not entry:
        return networks
    try:
        content = json.loads(entry)
        require(
            content["format_version"] <= FORMAT_VERSION,
            f"{DETAILS} has format version {content['format_version']}, and this release of nnrt "
            f"reads up to {FORMAT_VERSION}; upgrade nnrt",
        )
        for name in content["networks"].keys() & networks.keys():
            _apply(content["networks"][name], networks[name])
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise NnrtError(
            f"{DETAILS} is damaged, or the network was edited after it was written ({error!r}). "
            "Without that entry, the network runs in float32 at the sizes that it was saved for"
        ) from error
    return networks


def _record(network: Network, plain: Network) -> dict[str, Any]:
    variables = {
        name: {
            "type": x.dtype != FLOAT32 and x.dtype.name,
            "shape": x.shape != plain.variables[name].shape and _written(x.shape),
            "axis_names": x.axis_names,
            "values": x.values and base64.b64encode(x.values).decode(),
        }
        for name, x in network.variables.items()
    }
    arguments = {
        f.outputs[0]: {name: is_symbolic(x) and _written(x) for name, x in f.arguments.items()}
        for f in network.functions
    }
    return {name: getattr(network, name) for name in _SETTINGS} | {
        "conditions": [_written(condition) for condition in network.conditions],
        "variables": _stated(variables),
        "arguments": _stated(arguments),
    }


def _stated(table: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    rows = {name: {key: x for key, x in row.items() if x} for name, row in table.items()}
    return {name: row for name, row in rows.items() if row}


def _written(item: Any) -> Any:
    if isinstance(item, Size):
        return {"sum": [[n, *map(_written, term)] for term, n in item.terms.items()]}
    if isinstance(item, Factor):
        return item.operands[0] if item.kind == "symbol" else [item.kind, *_written(item.operands)]
    return list(map(_written, item)) if isinstance(item, tuple) else item


def _apply(record: Mapping[str, Any], network: Network) -> None:
    for name, kind in _SETTINGS.items():
        setattr(network, name, kind(record[name]))
    if min(map(operator.index, network.sizes.values()), default=1) < 1:
        raise ValueError("a size is under 1")
    assumptions = Assumptions()
    symbols = {name: assumptions.symbol(name, size) for name, size in network.sizes.items()}
    network.batch_symbols = [name for name in symbols if name in network.batch_symbols]

    def size(item: Any) -> Any:
        if isinstance(item, dict):
            return sum(operator.index(n) * math.prod(map(factor, term)) for n, *term in item["sum"])
        return operator.index(item)

    def factor(item: Any) -> Any:
        return symbols[item] if isinstance(item, str) else OPERATIONS[item[0]](*map(size, item[1:]))

    def matching(item: Any, stated: Any) -> Any:
        if isinstance(stated, tuple):
            return tuple(matching(*pair) for pair in zip(item, stated, strict=True))
        found = size(item)
        if stated not in (-1, hint_of(found), float(np.float32(hint_of(found)))) and found != -1:
            raise ValueError(f"{found} is not {stated}")
        return found

    for left, relation, right, place in record["conditions"]:
        network.conditions.append(
            Condition(size(left), _one_of(RELATIONS, relation), size(right), str(place))
        )
    for name, details in record["variables"].items():
        x = network.variables[name]
        x.dtype = np.dtype(_one_of(_TYPES, details.get("type", "float32")))
        x.shape = matching(details["shape"], x.shape) if "shape" in details else x.shape
        x.axis_names = tuple(map(str, details.get("axis_names", ())))
        if "values" in details:
            x.values = (
                np.frombuffer(base64.b64decode(details["values"]), x.dtype)
                .reshape(x.shape)
                .tobytes()
            )
    producers = network.producers()
    for output, changes in record["arguments"].items():
        arguments = producers[output].arguments
        arguments.update({name: matching(x, arguments[name]) for name, x in changes.items()})


def _one_of(known: Collection[str], name: str) -> str:
    if name not in known:
        raise KeyError(name)
    return name
