"""An NNB file as a model that gives what the device will."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnrt.base.errors import NnrtWarning, located, require
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.data.recipe import Recipe
from nnrt.exchange.nnb import network as nnb
from nnrt.exchange.nnb.annex import Annex
from nnrt.exchange.nnb.decoding import Decoded, decode
from nnrt.exchange.nnb.formats import FLOAT, Format
from nnrt.exchange.nnb.signatures import DEFAULT_LEVEL, HIGHEST_LEVEL
from nnrt.exchange.nnb.steps import on_device
from nnrt.exchange.nnb.validation import float_graph, validate
from nnrt.format.bundle import StoredParameter
from nnrt.functions.registry import InternalType
from nnrt.network.description import Description, ExecutorSpec, Role
from nnrt.network.network import Function, Network
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters

_NAME = "device"


def read_nnb(path: str, content: bytes | None = None) -> ModelData:
    """With `content`, the path only names the file."""
    with located(path):
        content = Path(path).read_bytes() if content is None else content
        refuse_lookalike(content)
        validate(file := decode(content))
        source, annex = file.network, file.annex or _stand_in(file.network)
        inputs, outputs = _roles(source.inputs, annex.inputs), _roles(source.outputs, annex.outputs)
    if file.level > HIGHEST_LEVEL:
        warnings.warn(
            f"{path} has API level {file.level}, so no released nnabla-c-runtime will load it. "
            f"They take up to {HIGHEST_LEVEL}, and Spresense's up to {DEFAULT_LEVEL}",
            NnrtWarning,
            stacklevel=4,
        )
    network = _network(file)
    executor = ExecutorSpec(_NAME, _NAME, inputs, results=outputs)
    executor.parameters = list(map(Role, network.parameters()))
    stored = {name: StoredParameter(source.constants[name], True) for name in network.parameters()}
    description = Description({_NAME: network}, {_NAME: executor})
    return ModelData([path], description, Parameters(stored), annex.attachments)


def require_ordinary(model: ModelData) -> None:
    """No other format, and no training, can keep the device's own arithmetic."""
    require(
        not any(isinstance(kind, InternalType) for kind in model.function_types()),
        f"{model.label}: it has fixed-point numbers or functions that the device computes in its "
        "own way, so it can only be run; use the model that it was made from",
    )


def _stand_in(network: nnb.Network) -> Annex:
    """For a file from another writer, which says nothing of how its inputs are scaled."""
    inputs, outputs = (
        [stem] if len(ends) == 1 else [f"{stem}{i}" for i in range(len(ends))]
        for stem, ends in (("x", network.inputs), ("y", network.outputs))
    )
    return Annex(inputs, outputs, Recipe(pixels="unstated").added_to({}))


def _roles(variables: Sequence[str], names: Sequence[str]) -> list[Role]:
    require(len(names) == len(variables), "its block of names does not fit its network")
    return list(map(Role, variables, names))


def _network(file: Decoded) -> Network:
    """Where the runtime computes just as nnabla does, the functions are the ordinary ones."""
    source, formats = file.network, file.formats
    is_ordinary = set(formats.values()) == {FLOAT} and all(
        _is_ordinary(function, source) for function in source.functions
    )
    network = Network(_NAME, has_types=is_ordinary, has_exact_sizes=True)
    for function in source.functions:
        name, kind, arguments = function.origin.name, function.type, dict(function.arguments)
        if not is_ordinary:
            name, kind = (
                _with_formats(function, formats),
                on_device(function, source.shapes, formats),
            )
            arguments.pop("shape", None)  # which would not follow the number of runs
        network.functions.append(
            Function(name, kind, [*function.inputs], [*function.outputs], arguments)
        )
    # What only clears a buffer for BatchMatmul goes.
    needed = {*source.inputs, *network.upstream(source.outputs)}
    network.functions = [f for f in network.functions if not needed.isdisjoint(f.outputs)]
    needed.update(y for function in network.functions for y in function.outputs)
    for name, shape in source.shapes.items():
        if name in needed:
            network.declare(name, shape, is_parameter=name in source.constants)

    inputs = [network.variables[name] for name in source.inputs]
    if len({x.shape[0] for x in inputs}) == 1 and all(len(x.shape) > 1 for x in inputs):
        network.batch_size = inputs[0].shape[0]
        for x in () if is_ordinary else inputs:
            x.shape = (-1, *x.shape[1:])
    return network


def _is_ordinary(function: nnb.Function, network: nnb.Network) -> bool:
    if function.type.startswith(("Binary", "Dropout")) or function.arguments.get("batch_stat"):
        return False
    found = [y.shape for y in float_graph(function, network.shapes).outputs]
    return found == [network.shapes[y] for y in function.outputs]


def _with_formats(function: nnb.Function, formats: Mapping[str, Format]) -> str:
    """The name to show for a function, which tells how its input and its result are stored."""
    ends = formats[function.inputs[0]], formats[function.outputs[0]]
    return function.origin.name + f" ({ends[0]} to {ends[1]})" * (ends != (FLOAT, FLOAT))
