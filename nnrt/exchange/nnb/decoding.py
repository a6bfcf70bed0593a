"""The bytes of an NNB file as a network. The file is untrusted, so every number is checked."""

import math
import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnrt.base.arrays import Shape, ceil_div
from nnrt.base.errors import located, require
from nnrt.base.limits import MAX_RANK, check_growth
from nnrt.exchange.nnb.annex import MARK, Annex
from nnrt.exchange.nnb.encoding import HEADER, LAYOUTS, VARIABLE, WORD
from nnrt.exchange.nnb.formats import Format, Type
from nnrt.exchange.nnb.network import Function, Network
from nnrt.exchange.nnb.signatures import ENUMS, STORED_AS
from nnrt.format.schema import as_stored
from nnrt.graph.core import Origin

_FUNCTION = struct.Struct("<HH8s8s")
_CODES = {bool: "?", float: "f", tuple: "8s"}  # of arguments. All others are whole numbers
_LAST_LEVEL = 5000  # above it, the field holds the checksum of a file from before there were levels


class Decoded(NamedTuple):
    network: Network  # in which no variable is written twice
    formats: dict[str, Format]
    level: int
    annex: Annex | None
    cleared: set[str]  # the outputs whose buffer held zeros before their function ran


class _Variable(NamedTuple):
    shape: Shape
    format: Format
    buffer: int
    data: bytes | None


def decode(content: bytes) -> Decoded:
    _expect(len(content) >= HEADER.size, f"only {len(content)} bytes")
    version, level, lists, count, total = HEADER.unpack_from(content)
    require(
        version in (2, 3),
        f"expected an NNB file of version 2 or 3, found one that starts with {content[:4]!r}",
    )
    blocks = _Blocks(content, count, total)
    sizes, variables, functions, inputs, outputs = (
        blocks.list_at(reference) for (reference,) in struct.iter_unpack("8s", lists)
    )
    capacities = [size * (WORD if version == 2 else 1) for size in sizes]
    tracer = _Tracer([_variable(blocks, number) for number in variables], capacities)
    network, counts = tracer.network, Counter[str]()
    tracer.require_apart(inputs)
    network.inputs = [tracer.write(x, f"input_{i}") for i, x in enumerate(inputs)]
    for number in functions:
        kind, reads, writes, arguments = _function(blocks, number)
        counts[kind] += 1
        with located(origin := Origin(f"{kind}_{counts[kind]}", kind)):
            tracer.call(origin, reads, writes, arguments)
    _expect(outputs, "no output")
    network.outputs = list(map(tracer.read, outputs))
    level = 1 if level > _LAST_LEVEL else level
    return Decoded(network, tracer.formats, level, blocks.annex(), tracer.cleared)


def _expect(condition: object, finding: str) -> None:
    require(condition, f"the NNB file is damaged: it has {finding}")


class _Blocks:
    """Each block is handed out once, so that the work is bounded by the size of the file."""

    def __init__(self, content: bytes, count: int, total: int) -> None:
        start = HEADER.size + WORD * count
        _expect(
            start + total <= len(content),
            f"{len(content):,} bytes, where its header gives {start + total:,}",
        )
        self._bounds = np.append(np.frombuffer(content, "<u4", count, HEADER.size), total)
        _expect((self._bounds[:-1] <= self._bounds[1:]).all(), "blocks that are out of order")
        self._content, self._count, self._taken = memoryview(content)[start:], count, set[int]()

    def take(self, number: int, least: int) -> bytes:
        _expect(0 <= number < self._count, f"a reference to block {number} of {self._count}")
        _expect(number not in self._taken, f"two records in block {number}")
        self._taken.add(number)
        block = bytes(self._content[self._bounds[number] : self._bounds[number + 1]])
        _expect(len(block) >= least, f"{len(block)} bytes in block {number}, which needs {least}")
        return block

    def list_at(self, reference: bytes) -> tuple[int, ...]:
        count, number = struct.unpack("<II", reference)
        return struct.unpack_from(f"<{count}i", self.take(number, WORD * count)) if count else ()

    def annex(self) -> Annex | None:
        last = b"" if self._count - 1 in self._taken else self.take(self._count - 1, 0)
        return Annex.decoded(last) if last.startswith(MARK) else None


def _variable(blocks: _Blocks, number: int) -> _Variable:
    _, axes, bits, place = VARIABLE.unpack_from(blocks.take(number, VARIABLE.size))
    shape, (position, kind) = blocks.list_at(axes) or (1,), divmod(bits % 256, 16)
    _expect(len(shape) <= MAX_RANK, f"a variable with {len(shape)} axes")
    _expect(kind < len(Type), f"a variable of the unknown type {kind}")
    stored_as = Format(Type(kind), position if Type(kind).is_fixed else 0)
    return _Variable(shape, stored_as, -1 - place, None if place < 0 else blocks.take(place, 0))


def _function(blocks: _Blocks, number: int) -> tuple[str, Shape, Shape, dict[str, Any]]:
    """Its type, the ids of its inputs and of its outputs, and its arguments."""
    record = blocks.take(number, _FUNCTION.size)
    function_id, _, inputs, outputs = _FUNCTION.unpack_from(record)
    require(
        function_id in STORED_AS,
        f"it has a function with the id {function_id}, which nnabla-c-runtime lacks; "
        "`nnrt export` of the original model rewrites such functions, or names them",
    )
    (kind, count), offset = STORED_AS[function_id], _FUNCTION.size
    arguments = as_stored(kind, {})
    for name, blank in list(arguments.items())[:count]:
        code = "<" + _CODES.get(type(blank), "i")
        offset += 0 if isinstance(blank, bool) else -offset % WORD
        _expect(offset + struct.calcsize(code) <= len(record), f"a {kind} without its {name}")
        (value,) = struct.unpack_from(code, record, offset)
        offset += struct.calcsize(code)
        if name in ENUMS:
            _expect(0 <= value < len(ENUMS[name]), f"a {kind} with the unknown {name} {value}")
            value = ENUMS[name][value]
        arguments[name] = blocks.list_at(value) if isinstance(blank, tuple) else value
    if kind == "AveragePooling" and count < len(arguments):
        # Old files have `including_pad` in the place of `channel_last`. The runtime heeds neither.
        arguments |= {"channel_last": False, "including_pad": True}
    return kind, blocks.list_at(inputs), blocks.list_at(outputs), arguments


class _Tracer:
    """Follows what each buffer holds as the functions run, and names every result."""

    def __init__(self, variables: Sequence[_Variable], capacities: Sequence[int]) -> None:
        self._variables, self._capacities = variables, capacities
        self._holders: dict[int, tuple[int, str]] = {}  # the id and the name, by buffer
        self._zeros, self._growth = set[str](), 0
        self.network, self.formats, self.cleared = Network(), dict[str, Format](), set[str]()

    def call(self, origin: Origin, reads: Shape, writes: Shape, arguments: dict[str, Any]) -> None:
        _expect(reads and writes, "a function with no input or no output")
        if origin.type.startswith("Binary") and len(reads) > 2:
            # The runtime never reads the float weights, of which a file may hold only the first.
            reads = (reads[0], reads[2], *reads[2:])
        layouts = LAYOUTS.get(origin.type, {})
        inputs = [self.read(x, layouts.get(i) == "transposed") for i, x in enumerate(reads)]
        names = (
            [origin.name]
            if len(writes) == 1
            else [f"{origin.name}_{i}" for i in range(len(writes))]
        )
        before = self._holders.get(self._used(writes[0]).buffer)
        if before and before[0] == writes[0] and before[1] in self._zeros:
            self.cleared.add(names[0])
        outputs = list(map(self.write, writes, names))
        self.require_apart([*set(reads), *writes])
        source = self.network.constants.get(inputs[0])
        if origin.type == "Pad" and source is not None and source.size == 1:
            self._zeros.update(() if source.item() or arguments["constant_value"] else outputs)
        self.network.functions.append(Function(origin.type, inputs, outputs, arguments, origin))

    def write(self, number: int, name: str) -> str:
        shape, stored_as, buffer, data = self._used(number)
        _expect(data is None, f"a result or an input in variable {number}, which is a constant")
        _expect(stored_as.type != Type.SIGN, f"a buffer of type SIGN in variable {number}")
        _expect(buffer < len(self._capacities), f"no buffer {buffer}, for variable {number}")
        _expect(
            (size := _bytes(shape, stored_as)) <= self._capacities[buffer],
            f"a buffer of {self._capacities[buffer]:,} bytes for variable {number}, of {size:,}",
        )
        self._holders[buffer] = number, name
        self.network.shapes[name], self.formats[name] = shape, stored_as
        return name

    def read(self, number: int, is_transposed: bool = False) -> str:
        shape, stored_as, buffer, data = self._used(number)
        if data is None:
            require(not is_transposed, "nnabla-c-runtime needs its weights to be constants")
            holder, name = self._holders.get(buffer, (None, ""))
            _expect(holder == number, f"no value in variable {number} where that is needed")
            return name
        name = f"{'weights' if is_transposed else 'parameter'}_{number}"
        if name not in self.network.constants:
            size = _bytes(shape, stored_as)
            _expect(size <= len(data), f"{len(data):,} bytes of variable {number}'s {size:,}")
            self._growth += WORD * math.prod(shape) - size
            check_growth(self._growth)
            values = stored_as.decode(data, math.prod(shape))
            values = values.reshape(-1, shape[0]).T if is_transposed else values
            self.network.constants[name] = np.array(values.reshape(shape), order="C")
            self.network.shapes[name], self.formats[name] = shape, stored_as
        return name

    def require_apart(self, numbers: Sequence[int]) -> None:
        """For variables that are in use at one time."""
        buffers = [x.buffer for x in map(self._used, numbers) if x.data is None]
        _expect(len(set(buffers)) == len(buffers), "variables that overwrite each other")

    def _used(self, number: int) -> _Variable:
        _expect(0 <= number < len(self._variables), f"no variable {number}")
        variable = self._variables[number]
        _expect(min(variable.shape) > 0, f"a variable of shape {variable.shape}")
        return variable


def _bytes(shape: Shape, stored_as: Format) -> int:
    return ceil_div(math.prod(shape) * stored_as.type.bits, 8)
