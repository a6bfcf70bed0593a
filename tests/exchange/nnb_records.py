"""Reading an NNB file back into its records."""

import math
import struct
from typing import NamedTuple

import numpy as np
from descriptions import arguments

from nnrt.exchange.nnb.signatures import SIGNATURES
from nnrt.format import model_pb2 as pb

KINDS = {id_: (kind, count) for kind, found in SIGNATURES.items() for _, id_, count in found}
BITS = (32, 16, 8, 1)


class Variable(NamedTuple):
    shape: tuple
    type: int
    fp_pos: int
    data: bytes | None


class Function(NamedTuple):
    kind: str
    id: int
    implementation: int
    inputs: tuple
    outputs: tuple
    arguments: dict


class Records:
    def __init__(self, content):
        self.version, self.level = struct.unpack_from("<II", content)
        count, total = struct.unpack_from("<II", content, 48)
        start = 56 + 4 * count
        assert len(content) == start + total
        index = [*struct.unpack_from(f"<{count}I", content, 56), total]
        self.blocks = [content[start + index[i] : start + index[i + 1]] for i in range(count)]
        sizes, variables, functions, self.inputs, self.outputs = (
            self._list(content, offset) for offset in range(8, 48, 8)
        )
        self.buffer_sizes = [size * (4 if self.version == 2 else 1) for size in sizes]
        self.buffers = {}  # by variable
        self.variables = [self._variable(*pair) for pair in enumerate(variables)]
        self.functions = [self._function(self.blocks[block]) for block in functions]

    def _list(self, record, offset):
        count, block = struct.unpack_from("<II", record, offset)
        return struct.unpack(f"<{count}i", self.blocks[block])

    def _variable(self, position, block):
        number, _, kind, place = struct.unpack("<I8sIi", self.blocks[block])
        assert number == position
        if place < 0:
            self.buffers[number] = -1 - place
        data = None if place < 0 else self.blocks[place]
        return Variable(self._list(self.blocks[block], 4), kind % 16, kind // 16, data)

    def _function(self, record):
        number, implementation = struct.unpack_from("<HH", record)
        (kind, count), found, offset = KINDS[number], {}, 20
        for name, like in list(arguments(pb.Function(type=kind)).items())[:count]:
            code = {bool: "?", float: "f", tuple: "8s"}.get(type(like), "i")
            offset += 0 if code == "?" else -offset % 4
            (found[name],) = struct.unpack_from(f"<{code}", record, offset)
            if code == "8s":
                found[name] = self._list(record, offset)
            offset += struct.calcsize(code)
        assert len(record) == offset + -offset % 4 and not any(record[offset:])
        lists = self._list(record, 4), self._list(record, 12)
        return Function(kind, number, implementation, *lists, found)

    @property
    def kinds(self):
        return [function.kind for function in self.functions]

    def array(self, number):
        """A constant's stored numbers, flat."""
        shape, kind, _, data = self.variables[number]
        return np.frombuffer(data, ("<f4", "<i2", "i1")[kind], math.prod(shape))

    def check_buffers(self):
        """Each variable fits its buffer, and is still there whenever it is read."""
        for number, buffer in self.buffers.items():
            shape, kind, *_ = self.variables[number]
            assert math.prod(shape) * BITS[kind] // 8 <= self.buffer_sizes[buffer]
        holders = {}
        steps = [(f.inputs, f.outputs) for f in self.functions]
        for reads, writes in [((), self.inputs), *steps, (self.outputs, ())]:
            holders.update({self.buffers[y]: y for y in writes})
            for x in (*reads, *writes):
                assert x not in self.buffers or holders[self.buffers[x]] == x
