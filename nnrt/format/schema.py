"""Between protobuf's messages and the plain data of `nnrt.network`."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from types import GenericAlias
from typing import Any

from google.protobuf.message import Message

from nnrt.format import Encoded
from nnrt.format import model_pb2 as pb
from nnrt.format.details import with_details, without_details
from nnrt.format.old_releases import FUNCTION_FIELDS, SOLVER_FIELDS
from nnrt.functions.registry import InternalType
from nnrt.graph.sizes import is_symbolic
from nnrt.network.description import (
    DatasetSpec,
    Description,
    ExecutorSpec,
    MonitorSpec,
    OptimizerSpec,
    Role,
    SolverSpec,
    TrainingConfig,
    by_name,
)
from nnrt.network.loops import LOOP_FUNCTIONS
from nnrt.network.network import DeviceHint, Function, Initializer, Network, Variable

_ROLE = {"variable": "variable_name"}
_JOB = {
    "network": "network_name",
    "inputs": "data_variable",
    "generators": "generator_variable",
    "parameters": "parameter_variable",
    "datasets": "dataset_name",
    "takes_raw_pixels": "no_image_normalization",
}
_ITEM = {"loops": "repeat_id", "inputs": "input", "outputs": "output", "device": "context"}
_EXECUTOR = _JOB | {
    "results": "output_variable",
    "losses": "loss_variable",
    "evaluations": "num_evaluations",
    "combination": "repeat_evaluation_type",
    "runs_backward": "need_back_propagation",
}
_SOLVER = {
    "device": "context",
    "schedule": "lr_scheduler_type",
    "warmup": "lr_warmup_scheduler_type",
    "decay": "lr_decay",
    "decay_interval": "lr_decay_interval",
    "states": "",
}
_TABLES = {f"{kind}s": kind for kind in ("network", "executor", "optimizer", "monitor", "dataset")}
# Each message's class, and the fields that the two call differently.
_CLASSES: dict[Any, tuple[Any, dict[str, str]]] = {
    pb.Context: (DeviceHint, {}),
    pb.Initializer: (Initializer, {}),
    pb.TrainingConfig: (TrainingConfig, {}),
    pb.Variable: (Variable, _ITEM),
    pb.Function: (Function, _ITEM),
    pb.Network: (Network, {"variables": "variable", "functions": "function"}),
    pb.Dataset: (DatasetSpec, _JOB | {"variables": "variable"}),
    pb.DataVariable: (Role, _ROLE),
    pb.GeneratorVariable: (Role, _ROLE),
    pb.LossVariable: (Role, _ROLE),
    pb.MonitorVariable: (Role, _ROLE),
    pb.OutputVariable: (Role, _ROLE),
    pb.ParameterVariable: (Role, _ROLE | {"multiplier": "learning_rate_multiplier"}),
    pb.Optimizer: (OptimizerSpec, _JOB | {"results": "loss_variable"}),
    pb.Monitor: (MonitorSpec, _JOB | {"results": "monitor_variable"}),
    pb.Executor: (ExecutorSpec, _EXECUTOR),
    pb.Solver: (SolverSpec, _SOLVER),
    pb.NNablaProtoBuf: (Description, _TABLES | {"training": "training_config"}),
}
_LOOP_FIELDS = {
    kind.lower(): "repeat_param" if "Repeat" in kind else "recurrent_param"
    for kind in LOOP_FUNCTIONS
}
_ARGUMENT_FIELDS = {pb.Solver: SOLVER_FIELDS, pb.Function: FUNCTION_FIELDS | _LOOP_FIELDS}


def decode(parts: Sequence[Encoded]) -> Description:
    """The parts merged, as protobuf merges them: lists are joined, and later settings win."""
    message, networks = pb.NNablaProtoBuf(), dict[str, Network]()
    for part in parts:
        own = pb.NNablaProtoBuf.FromString(part.message)
        networks |= with_details(by_name(map(_read, own.network)), part.details)
        own.ClearField("network")
        message.MergeFrom(own)
    return replace(_read(message), networks=networks)  # type: ignore[no-any-return]


def encode(description: Description) -> Encoded:
    networks, details = without_details(description.networks)
    _write(replace(description, networks=networks), message := pb.NNablaProtoBuf())
    return Encoded(message.SerializeToString(), details)


def as_stored(kind: str, given: Mapping[str, Any], is_solver: bool = False) -> dict[str, Any]:
    """All arguments of a type, as a file gives them back: rounded, and zero if left out."""
    message = (pb.Solver if is_solver else pb.Function)(type=kind)
    given = {name: tuple(x) if isinstance(x, list | range) else x for name, x in given.items()}
    symbolic = {name: x for name, x in given.items() if is_symbolic(x)}
    plain = {name: x for name, x in given.items() if name not in symbolic}
    _write_arguments(plain, _holder(message))
    return _read_arguments(_holder(message)) | symbolic


def argument_types(kind: str) -> dict[str, Any]:
    """The Python type of each of a function's arguments, in the file's order."""
    holder, types = _holder(pb.Function(type=kind)), dict[str, Any]()
    for name, zero in _read_arguments(holder).items():
        field = holder.DESCRIPTOR.fields_by_name[name]
        cell = float if field.cpp_type == field.CPPTYPE_FLOAT else int
        types[name] = GenericAlias(tuple, (cell, ...)) if zero == () else type(zero)
    return types


def new_function(
    kind: str, inputs: Sequence[str], outputs: Sequence[str], name: str = "", /, **given: Any
) -> Function:
    arguments = given if isinstance(kind, InternalType) else as_stored(kind, given)
    return Function(name or outputs[0], kind, [*inputs], [*outputs], arguments)


def as_stored_solver(solver: SolverSpec) -> SolverSpec:
    _write(solver, message := pb.Solver())
    return _read(message)  # type: ignore[no-any-return]


@functools.cache
def _pairs(descriptor: Any) -> list[tuple[str, str]]:
    """The attributes of a message's class that it has fields for, with these."""
    plain, names = _CLASSES[getattr(pb, descriptor.name)]
    pairs = ((each.name, names.get(each.name, each.name)) for each in fields(plain))
    return [pair for pair in pairs if pair[1] in descriptor.fields_by_name]


def _holder(message: Any) -> Any:
    """The message that has a function's or a solver's arguments, if its type takes any."""
    name = _ARGUMENT_FIELDS[type(message)].get(message.type.lower())
    return getattr(message, name) if name else None


def _schedule(solver: pb.Solver) -> Any:
    return getattr(solver, f"{solver.lr_scheduler_type.lower()}_scheduler_param", None)


def _read(message: Any) -> Any:
    if isinstance(message, str | int | float):
        return message
    if isinstance(message, pb.Shape):
        return tuple(message.dim)
    if not isinstance(message, Message):
        return list(map(_read, message))
    given = {
        attribute: _read(getattr(message, name))
        for attribute, name in _pairs(message.DESCRIPTOR)
        if name != "context" or message.HasField(name)
    }
    match message:
        case pb.Variable():
            given["is_parameter"] = message.type == "Parameter"
        case pb.Function():
            given["arguments"] = _read_arguments(_holder(message))
        case pb.Network():
            given["variables"] = by_name(given["variables"])
            given["loops"] = {loop.id: loop.times for loop in message.repeat_info}
        case pb.Solver():
            given["arguments"] = _read_arguments(_holder(message))
            given["schedule_arguments"] = _read_arguments(_schedule(message))
            given["warmup_steps"] = message.linear_warmup_scheduler_param.warmup_iter
            given["states"] = pb.Solver(states=message.states).SerializeToString(deterministic=True)
        case pb.NNablaProtoBuf():
            given |= {name: by_name(x) for name, x in given.items() if isinstance(x, list)}
            if message.global_config.HasField("default_context"):
                given["device"] = _read(message.global_config.default_context)
    return _CLASSES[type(message)][0](**given)


def _read_arguments(holder: Any) -> dict[str, Any]:
    names = [] if holder is None else [each.name for each in holder.DESCRIPTOR.fields]
    values = {name: _read(getattr(holder, name)) for name in names if name != "comm"}
    return {name: tuple(x) if isinstance(x, list) else x for name, x in values.items()}


def _write(item: Any, message: Any) -> None:
    for attribute, name in _pairs(message.DESCRIPTOR):
        _set(message, name, getattr(item, attribute))
    match item:
        case Variable():
            message.type = "Parameter" if item.is_parameter else "Buffer"
        case Function():
            _write_arguments(item.arguments, _holder(message))
        case Network():
            message.repeat_info.extend(pb.RepeatInfo(id=n, times=x) for n, x in item.loops.items())
        case SolverSpec():
            message.MergeFromString(item.states)
            _write_arguments(item.arguments, _holder(message))
            _write_arguments(item.schedule_arguments, _schedule(message))
            if item.warmup_steps:
                message.linear_warmup_scheduler_param.warmup_iter = item.warmup_steps
        case Description(device=DeviceHint() as device):
            _set(message.global_config, "default_context", device)


def _write_arguments(arguments: Mapping[str, Any], holder: Any) -> None:
    if holder is not None:
        holder.SetInParent()
        for name, value in arguments.items():
            _set(holder, name, value)


def _set(message: Any, name: str, value: Any) -> None:
    target = getattr(message, name)
    if isinstance(target, str | int | float):
        setattr(message, name, value)
    elif isinstance(target, pb.Shape):
        target.CopyFrom(pb.Shape(dim=value))
    elif isinstance(target, Message):
        if value is not None and value != type(value)():
            _write(value, target)
    else:
        for each in value.values() if isinstance(value, dict) else value:
            _write(each, target.add()) if is_dataclass(each) else target.append(each)


def stated_fields(description: Description, limit: int | None) -> dict[str, Any]:
    """As a file has them, with at most `limit` items of each list."""
    return dict(_fields(pb.NNablaProtoBuf.FromString(encode(description).message), "NNP", limit))


def _fields(message: Message, path: str, limit: int | None) -> Iterator[tuple[str, Any]]:
    """Each value that is set, under the names that lead to it."""
    for field, content in message.ListFields():
        here = f"{path}:{field.name}"
        if isinstance(content, Message):
            yield from _fields(content, here, limit)
        elif isinstance(content, str | int | float):
            yield here, content
        elif field.message_type is None:
            yield here, list(content)[:limit]
        else:
            is_map = field.message_type.GetOptions().map_entry
            keys = list(content) if is_map else range(len(content))
            for key in keys[:limit]:
                yield from _fields(content[key], f"{here}[{key}]", limit)
