"""The entry that holds what nnabla's format has no field for: types, symbols and conditions.

docs/files.md describes it. Without the entry, a network is in floats and has its saved sizes.
"""

import base64
import json
import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.base.entries import DETAILS
from nnrt.base.errors import SIGNS_OF_DAMAGE, NnrtError, require
from nnrt.base.names import Names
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
    large_symbol,
    substituted,
)
from nnrt.graph.views import permuted
from nnrt.network.network import Function, Network, with_sizes

FORMAT_VERSION = 1
_SETTINGS = {
    "has_types": bool,
    "has_exact_sizes": bool,
    "batch_symbols": list,
    "may_be_empty": list,
    "sizes": dict,
}
_TYPES = {dtype.name: dtype for dtype in map(np.dtype, "?bBhHiIqQefd")}
_BATCH = large_symbol("batch", 1)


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
    except (*SIGNS_OF_DAMAGE, RecursionError) as error:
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
        setattr(network, name, kind(record.get(name, ())))
    if min(map(operator.index, network.sizes.values()), default=1) < 1:
        raise ValueError("a size is under 1")
    symbols = Assumptions().symbols(network.sizes, network.may_be_empty)
    network.batch_symbols = [name for name in symbols if name in network.batch_symbols]
    network.may_be_empty = [name for name in symbols if name in network.may_be_empty]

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
        if relation not in RELATIONS:
            raise KeyError(relation)
        network.conditions.append(Condition(size(left), relation, size(right), str(place)))
    for name, details in record["variables"].items():
        x = network.variables[name]
        x.dtype = _TYPES[details.get("type", "float32")]
        x.shape = matching(details["shape"], x.shape) if "shape" in details else x.shape
        x.axis_names = tuple(map(str, details.get("axis_names", ())))
        if "values" in details:
            values = np.frombuffer(base64.b64decode(details["values"]), x.dtype)
            x.values = values.reshape(x.shape).tobytes()
    producers = network.producers()
    for output, changes in record["arguments"].items():
        arguments = producers[output].arguments
        arguments.update({name: matching(x, arguments[name]) for name, x in changes.items()})


def for_nnabla(network: Network) -> tuple[Network, Network]:
    """An equal network in nnabla's forms, and that one in numbers, with any free batch.

    To nnabla a leading -1 is the batch size itself, and only Reshape infers any other axis.
    """
    saved = network.sizes | dict.fromkeys(network.batch_symbols, network.saved_batch_size)
    values = saved | dict.fromkeys(network.batch_symbols, _BATCH)
    writer = _Writer(network, values)
    is_pinned = any(is_symbolic(substituted(x.left - x.right, values)) for x in network.limits)
    is_free = not is_pinned and all(map(writer.add, network.functions))
    network = writer.network if is_free else network

    def number(item: Any, is_declared: bool = False) -> Any:
        if isinstance(item, tuple):
            return tuple(number(each, is_declared) for each in item)
        if is_declared and item == -1 and not is_free:
            return network.saved_batch_size
        return -1 if is_symbolic(size := substituted(item, values if is_free else saved)) else size

    variables = {n: replace(x, shape=number(x.shape, True)) for n, x in network.variables.items()}
    functions = [
        replace(f, arguments={name: number(x) for name, x in f.arguments.items()})
        for f in network.functions
    ]
    return network, replace(network, variables=variables, functions=functions)


class _Writer:
    def __init__(self, network: Network, values: Mapping[str, int]) -> None:
        self.network = replace(network, variables=dict(network.variables), functions=[])
        self._values, self._names = values, Names(network.variables)

    def add(self, function: Function) -> bool:
        """Whether -1 can stand for all that follows the batch size in the function."""
        given = with_sizes(function, self._values).arguments
        varying = [name for name, value in given.items() if is_symbolic(value)]
        if varying and (varying != ["shape"] or function.type == "ScatterNd"):
            return False
        shape = given["shape"] if varying else ()
        axes = [axis for axis, size in enumerate(shape) if is_symbolic(size)]
        leads, is_reshape = shape[:1] == (_BATCH,), function.type == "Reshape"
        if len(axes) > 1 + (leads and is_reshape):
            return False
        if not axes or leads or (is_reshape and axes != [0]):
            self.network.functions.append(function)
        elif is_reshape:
            spare = (1, *function.arguments["shape"])
            x = self._step(function, function.inputs[0], "Reshape", spare, shape=spare)
            self._end(function, x, "Sum", axes=(0,), keep_dims=False)
        elif function.type == "Broadcast" and shape[axes[0]] == _BATCH:
            order = (axes[0], *range(1, axes[0]), 0, *range(axes[0] + 1, len(shape)))
            (x,), target = function.inputs, permuted(function.arguments["shape"], order)
            turned = permuted(self.network.variables[x].shape, order)
            x = self._step(function, x, "Transpose", turned, axes=order)
            x = self._step(function, x, "Broadcast", target, shape=target)
            self._end(function, x, "Transpose", axes=order)
        else:
            return False
        return True

    def _step(self, old: Function, x: str, kind: str, result: Shape, **given: Any) -> str:
        dtype = self.network.variables[old.outputs[0]].dtype
        y = self.network.declare(self._names.fresh(f"{x}/{kind}"), result, dtype=dtype)
        self.network.functions.append(Function(y, kind, [x], [y], given))
        return y

    def _end(self, old: Function, x: str, kind: str, **given: Any) -> None:
        self.network.functions.append(replace(old, type=kind, inputs=[x], arguments=given))
