"""A network as the bytes of an NNB file."""

import bisect
import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape, ceil_div, round_up
from nnrt.base.errors import require
from nnrt.exchange.nnb.annex import Annex
from nnrt.exchange.nnb.formats import Format
from nnrt.exchange.nnb.network import Function, Network
from nnrt.exchange.nnb.rules import CONVOLUTIONS
from nnrt.exchange.nnb.signatures import ENUMS, signature

WORD = 4
HEADER = struct.Struct("<II40sII")  # version, level, five lists, and the blocks' count and bytes
VARIABLE = struct.Struct("<I8sIi")  # id, shape, format and place
_MOST_BYTES = 2**31 - 1

# How a function wants a constant to be stored. "zeros" is a bias for the variable that it names.
_Layout = Literal["plain", "transposed", "first", "zeros"]
_Variable = tuple[str, _Layout]
LAYOUTS: dict[str, dict[int, _Layout]] = {
    "Affine": {1: "transposed"},
    "BinaryConnectAffine": {1: "transposed", 2: "transposed"},
    "BinaryWeightAffine": {1: "transposed", 2: "transposed"},
    "BinaryConnectConvolution": {1: "first"},
    "BinaryWeightConvolution": {1: "first"},
}
_Life = tuple[int, int]  # the first and the last step that need a variable


class _Blocks:
    def __init__(self) -> None:
        self.all: list[bytes] = []

    def add(self, content: bytes) -> int:
        self.all.append(content + bytes(-len(content) % WORD))
        return len(self.all) - 1

    def add_list(self, numbers: Sequence[int]) -> bytes:
        """Returns the reference to it."""
        require(
            all(abs(number) <= _MOST_BYTES for number in numbers),
            f"NNB has 32-bit numbers, which cannot hold {list(numbers)}",
        )
        return struct.pack("<II", len(numbers), self.add(np.array(numbers, "<i4").tobytes()))


def encode(
    network: Network,
    formats: Mapping[str, Format],
    level: int,
    version: int,
    implementations: Mapping[str, int],
    annex: Annex,
) -> tuple[bytes, int]:
    """The file, with its blocks in the order of nnabla's converter, and its buffers' bytes."""
    operands = [_operands(function, formats) for function in network.functions]
    outputs = (y for function in network.functions for y in function.outputs)
    wanted = {*itertools.chain(*operands), *_plain([*network.inputs, *outputs])}
    positions = {name: position for position, name in enumerate(network.shapes)}
    ids = {x: i for i, x in enumerate(sorted(wanted, key=lambda x: (positions[x[0]], x[1])))}

    sizes = {
        name: math.prod(shape) * formats[name].type.bits // 8
        for name, shape in network.shapes.items()
    }
    require(
        sum(sizes[name] for name in network.constants) < _MOST_BYTES >= max(sizes.values()),
        "NNB holds at most 2 GiB, in a file and in a buffer",
    )
    buffers = share_buffers(network, {n: x for n, x in sizes.items() if n not in network.constants})
    unit = WORD if version == 2 else 1

    blocks = _Blocks()
    ends = [
        blocks.add_list([ids[x] for x in _plain(names)])
        for names in (network.inputs, network.outputs)
    ]
    buffer_list = blocks.add_list([ceil_div(size, unit) for size in buffers.sizes])
    records = []
    for (name, layout), number in ids.items():
        shape, data = _stored(network, name, layout)
        # The runtime's loops over axes need at least one.
        shape_list, kind = blocks.add_list(shape or (1,)), formats[name]
        place = -1 - buffers.numbers[name] if data is None else blocks.add(kind.encode(data))
        fields = VARIABLE.pack(number, shape_list, kind.type + 16 * kind.fp_pos, place)
        records.append(blocks.add(fields))
    variable_list = blocks.add_list(records)
    records = []
    for function, inputs in zip(network.functions, operands, strict=True):
        _, number, count = signature(function.type, level)
        head = struct.pack("<HH", number, implementations.get(function.origin.name, 0))
        head += blocks.add_list([ids[x] for x in inputs])
        head += blocks.add_list([ids[y] for y in _plain(function.outputs)])
        records.append(blocks.add(head + _arguments(function, count, blocks)))
    function_list = blocks.add_list(records)
    blocks.add(annex.encoded())

    *index, total = itertools.accumulate(map(len, blocks.all), initial=0)
    lists = buffer_list + variable_list + function_list + b"".join(ends)
    header = HEADER.pack(version, level, lists, len(index), total)
    content = b"".join([header, np.array(index, "<u4").tobytes(), *blocks.all])
    return content, sum(round_up(size, unit) for size in buffers.sizes)


def _plain(names: Sequence[str]) -> list[_Variable]:
    return [(name, "plain") for name in names]


def _operands(function: Function, formats: Mapping[str, Format]) -> list[_Variable]:
    layouts = LAYOUTS.get(function.type, {})
    operands = [(name, layouts.get(i, "plain")) for i, name in enumerate(function.inputs)]
    y = function.outputs[0]
    if function.type in CONVOLUTIONS and len(operands) == 2 and formats[y].type.is_fixed:
        # Without a bias, the runtime's integer convolutions follow a pointer that was never set.
        operands.append((y, "zeros"))
    return operands


def _stored(network: Network, name: str, layout: _Layout) -> tuple[Shape, Array | None]:
    shape, data = network.shapes[name], network.constants.get(name)
    if layout == "zeros":
        (producer,) = (f for f in network.functions if name in f.outputs)
        channels = shape[producer.arguments["base_axis"]]
        return (channels,), np.zeros(channels, np.float32)
    if data is None or layout == "plain":
        return shape, data
    return shape, data.reshape(shape[0], -1).T if layout == "transposed" else data.ravel()[:1]


def _arguments(function: Function, count: int, blocks: _Blocks) -> bytes:
    """A C struct. What an older signature drops has been rewritten or has no effect."""
    record = b""
    for name, value in list(function.arguments.items())[:count]:
        if isinstance(value, bool):
            record += bytes([value])
            continue
        record += bytes(-len(record) % WORD)
        if isinstance(value, tuple):
            record += blocks.add_list(value)
        elif isinstance(value, float):
            with np.errstate(over="ignore"):
                record += np.array(value, "<f4").tobytes()
        else:
            record += struct.pack("<i", ENUMS[name].index(value) if name in ENUMS else value)
    return record


class Buffers(NamedTuple):
    sizes: list[int]  # in bytes
    numbers: dict[str, int]  # by variable


def share_buffers(network: Network, sizes: Mapping[str, int]) -> Buffers:
    """The better of two greedy orders. `sizes` has the variables to place."""
    used = [network.inputs, *([*f.inputs, *f.outputs] for f in network.functions), network.outputs]
    lives: dict[str, _Life] = {}
    for time, names in enumerate(used):
        lives.update({name: (lives.get(name, (time,))[0], time) for name in names})

    largest_first = sorted(sizes, key=lambda name: (-sizes[name], lives[name]))
    earliest_first = sorted(largest_first, key=lambda name: lives[name][0])
    found = (_place(order, sizes, lives) for order in (largest_first, earliest_first))
    return min(found, key=lambda buffers: sum(buffers.sizes))


def _place(order: Sequence[str], sizes: Mapping[str, int], lives: Mapping[str, _Life]) -> Buffers:
    """Each takes the free buffer that has to grow least, and of those the smallest."""
    buffers = Buffers([], {})
    tenants: list[list[_Life]] = []  # the lives in each buffer, in order
    for name in order:
        free = [
            (max(0, sizes[name] - size), size, number)
            for number, size in enumerate(buffers.sizes)
            if _fits(lives[name], tenants[number])
        ]
        number = buffers.numbers[name] = min(free)[-1] if free else len(tenants)
        if not free:
            tenants.append([])
            buffers.sizes.append(0)
        buffers.sizes[number] = max(buffers.sizes[number], sizes[name])
        bisect.insort(tenants[number], lives[name])
    return buffers


def _fits(life: _Life, taken: list[_Life]) -> bool:
    at = bisect.bisect(taken, life)
    return (at == 0 or taken[at - 1][1] < life[0]) and (at == len(taken) or life[1] < taken[at][0])
