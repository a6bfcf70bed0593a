"""Binary files of any nnabla release.

The field number of a function's or solver's arguments moved in most releases. Parsing with today's
numbers would drop old arguments, or give them to another function, without an error.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from nnrt.base.arrays import Shape
from nnrt.format import model_pb2 as pb
from nnrt.format import wire_pb2 as wire

Holder = TypeVar("Holder", pb.Function, pb.Solver)

# The field that holds each type's arguments today.
FUNCTION_FIELDS, SOLVER_FIELDS = (
    {
        field.message_type.name.removesuffix("Parameter").lower(): field.name
        for field in holder.DESCRIPTOR.oneofs_by_name["parameter"].fields
        if field.message_type
    }
    for holder in (pb.Function, pb.Solver)
)


def parse_any_release(content: bytes) -> pb.NNablaProtoBuf:
    file = wire.File.FromString(content)
    for network in file.network:
        shapes = {variable.name: tuple(variable.shape.dim) for variable in network.variable}
        network.function[:] = [_function(f, shapes).SerializeToString() for f in network.function]
    for optimizer in file.optimizer:
        if optimizer.HasField("solver"):
            optimizer.solver = _solver(optimizer.solver).SerializeToString()
    renumbered = file.SerializeToString() if file.network or file.optimizer else content
    message = pb.NNablaProtoBuf.FromString(renumbered)
    message.DiscardUnknownFields()
    return message


def _function(data: bytes, shapes: Mapping[str, Shape]) -> pb.Function:
    function, found = _split(wire.Function.FromString(data), pb.Function)
    if field := FUNCTION_FIELDS.get(function.type.lower()):
        for number, payload in found:
            if number >= 1000:
                getattr(function, field).MergeFromString(payload)
                _upgrade_layout(function, number, payload, shapes)
    return function


def _solver(data: bytes) -> pb.Solver:
    solver, found = _split(wire.Solver.FromString(data), pb.Solver)
    if field := SOLVER_FIELDS.get(solver.type.lower()):
        for number, payload in found:
            if 100 <= number < 200:
                getattr(solver, field).MergeFromString(payload)
    return solver


def _split(raw: Message, kind: type[Holder]) -> tuple[Holder, list[tuple[int, bytes]]]:
    """The fields that never moved, and each other message with its field's number."""
    fields: Any = UnknownFieldSet(raw)
    others = [(field.field_number, field.data) for field in fields if isinstance(field.data, bytes)]
    raw.DiscardUnknownFields()
    return kind.FromString(raw.SerializeToString()), others


def _upgrade_layout(
    function: pb.Function, number: int, payload: bytes, shapes: Mapping[str, Shape]
) -> None:
    """Some argument messages changed too. `number` dates the file."""
    if function.type == "AveragePooling" and number <= 1010:
        pooling = function.average_pooling_param
        # Field 5 was `including_pad`. Releases on both sides of the change use number 1010.
        is_new = number == 1010 and _shaped_channel_last(function, shapes)
        if not (pooling.including_pad or is_new):
            pooling.including_pad, pooling.channel_last = pooling.channel_last, False
    elif function.type == "Interpolate" and number == 1136:
        resize = function.interpolate_param
        resize.channel_last, resize.half_pixel = resize.half_pixel, False
    elif function.type == "RandomShift" and not 1169 <= number <= 9000:
        old = wire.RandomShiftBefore117.FromString(payload)
        function.random_shift_param.base_axis = old.base_axis
        function.random_shift_param.seed = old.seed
    elif function.type == "TopKData" and number < 1171:
        function.top_k_data_param.largest = True


def _shaped_channel_last(function: pb.Function, shapes: Mapping[str, Shape]) -> bool:
    """Whether the declared shapes differ on the axis that channels-first pooling leaves alone."""
    axis = -len(function.average_pooling_param.kernel.dim) - 1
    declared = (shapes.get(name, ()) for name in (*function.input, *function.output))
    return len({shape[axis : axis + 1] for shape in declared}) > 1
