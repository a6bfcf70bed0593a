"""How one variable's numbers are stored."""

import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, require


class Type(IntEnum):
    """By the runtime's numbers."""

    FLOAT32 = 0
    FIXED16 = 1
    FIXED8 = 2
    SIGN = 3

    @property
    def bits(self) -> int:
        return (32, 16, 8, 1)[self]

    @property
    def is_fixed(self) -> bool:
        return self in (Type.FIXED16, Type.FIXED8)


@dataclass(frozen=True)
class Format:
    """A fixed-point number is an integer divided by `2 ** fp_pos`."""

    type: Type = Type.FLOAT32
    fp_pos: int = 0

    def __post_init__(self) -> None:
        most = self.type.bits - 1 if self.type.is_fixed else 0
        require(
            0 <= self.fp_pos <= most,
            f"the fp_pos of {self.type.name} must be from 0 to {most}, found {self.fp_pos}",
        )

    def __str__(self) -> str:
        return f"{self.type.name}_{self.fp_pos}" if self.type.is_fixed else self.type.name

    @property
    def limit(self) -> int:
        """The integers are from `-limit` to `limit - 1`."""
        return 1 << (self.type.bits - 1)

    def holds(self, values: Array) -> bool:
        bound = self.limit / 2**self.fp_pos
        return not self.type.is_fixed or bool(((-bound <= values) & (values < bound)).all())

    def saturated(self, integers: Array) -> Array:
        return np.clip(integers, -self.limit, self.limit - 1)

    def rounded(self, values: Array) -> Array:
        """The nearest stored values, which is what constants become."""
        if not self.type.is_fixed:
            return np.asarray(values, np.float32)
        return self.from_integers(self.saturated(np.rint(values * 2.0**self.fp_pos)))

    def truncated(self, values: Array) -> Array:
        """The stored values toward zero, which is what the runtime makes of a float result."""
        if not self.type.is_fixed:
            return np.asarray(values, np.float32)
        return self.from_integers(self.saturated(np.trunc(values * 2.0**self.fp_pos)))

    def from_integers(self, integers: Array) -> Array:
        return np.asarray(integers / 2**self.fp_pos, np.float32)

    def integers(self, stored: Array) -> Array:
        return np.asarray(np.nan_to_num(stored) * 2**self.fp_pos, np.int64)

    def encode(self, values: Array) -> bytes:
        if self.type == Type.SIGN:
            return np.packbits(values.ravel() > 0, bitorder="little").tobytes()
        if self.type == Type.FLOAT32:
            return values.astype("<f4").tobytes()
        return self.integers(self.rounded(values)).astype(f"<i{self.type.bits // 8}").tobytes()

    def decode(self, data: bytes, count: int) -> Array:
        if self.type == Type.SIGN:
            bits = np.unpackbits(np.frombuffer(data, np.uint8), count=count, bitorder="little")
            return np.where(bits, np.float32(1), np.float32(-1))
        if self.type == Type.FLOAT32:
            return np.frombuffer(data, "<f4", count)
        return self.from_integers(np.frombuffer(data, f"<i{self.type.bits // 8}", count))


FLOAT = Format()
Setting = Format | Type  # a bare type leaves `fp_pos` to be chosen


def finest(kind: Type, values: Array) -> Format:
    """The format of type `kind` with the highest `fp_pos` that holds `values`."""
    ends = np.array([values.min(), values.max()])
    for position in reversed(range(kind.bits if kind.is_fixed else 1)):
        if (candidate := Format(kind, position)).holds(ends):
            return candidate
    raise NnrtError(f"{kind.name} cannot hold values from {ends[0]:g} to {ends[1]:g}")


def parse(text: object) -> Setting:
    match = re.fullmatch(r"([A-Z0-9]+)(?:_([0-9]{1,4}))?", str(text).strip().upper())
    if not match or match[1] not in Type.__members__:
        raise NnrtError(
            f"expected one of {', '.join(Type.__members__)}, with an optional fp_pos as in "
            f"FIXED16_10; found {text!r}"
        )
    return Type[match[1]] if match[2] is None else Format(Type[match[1]], int(match[2]))
