"""The functions that the C runtime computes, and how each API level numbers them."""

from typing import NamedTuple

DEFAULT_LEVEL = 39  # that of release 1.24, which the Spresense SDK has
HIGHEST_LEVEL = 44  # that of release 1.39

# (first API level, id, how many of the function's arguments are stored). Dropout is left out,
# because the runtime scales its input.
SIGNATURES = {
    "Abs": [(1, 68, 0)],
    "Add2": [(1, 31, 1)],
    "AddScalar": [(1, 37, 1), (21, 312, 2)],
    "Affine": [(1, 0, 1)],
    "AveragePooling": [(1, 6, 5), (4, 267, 6)],
    "BatchMatmul": [(1, 72, 2)],
    "BatchNormalization": [(1, 22, 4), (28, 326, 6)],
    "BinaryConnectAffine": [(1, 107, 1), (2, 235, 2)],
    "BinaryConnectConvolution": [(1, 108, 5), (2, 233, 6)],
    "BinarySigmoid": [(1, 105, 0)],
    "BinaryTanh": [(1, 106, 0)],
    "BinaryWeightAffine": [(1, 109, 1), (2, 234, 2)],
    "BinaryWeightConvolution": [(1, 110, 5), (2, 232, 6)],
    "CELU": [(1, 20, 2)],
    "CReLU": [(1, 19, 1)],
    "Concatenate": [(1, 74, 1)],
    "Convolution": [(1, 1, 5), (4, 265, 6)],
    "Deconvolution": [(1, 3, 5), (8, 279, 6), (15, 292, 7)],
    "DepthwiseConvolution": [(1, 2, 5)],
    "Div2": [(1, 35, 0), (21, 310, 1)],
    "ELU": [(1, 17, 1)],
    "Exp": [(1, 69, 0)],
    "Flip": [(1, 81, 1)],
    "Identity": [(1, 71, 0)],
    "LeakyReLU": [(1, 15, 1), (2, 128, 2)],
    "Log": [(1, 70, 0)],
    "MatrixDiag": [(1, 84, 0)],
    "MatrixDiagPart": [(1, 85, 0)],
    "MaxPooling": [(1, 5, 4), (4, 266, 5)],
    "Maximum2": [(1, 45, 0)],
    "MaximumScalar": [(1, 47, 1)],
    "MeanSubtraction": [(1, 23, 2)],
    "Minimum2": [(1, 44, 0)],
    "MinimumScalar": [(1, 46, 1)],
    "Mul2": [(1, 34, 0), (21, 309, 1)],
    "MulScalar": [(1, 38, 1), (21, 313, 2)],
    "PReLU": [(1, 21, 1)],
    "Pad": [(1, 123, 3)],
    "Pow2": [(1, 36, 0), (21, 311, 1)],
    "PowScalar": [(1, 39, 1), (21, 314, 2)],
    "RDivScalar": [(1, 41, 1)],
    "RPowScalar": [(1, 42, 1)],
    "RSubScalar": [(1, 40, 1)],
    "ReLU": [(1, 14, 1)],
    "Reshape": [(1, 83, 1), (2, 126, 2)],
    "Round": [(1, 73, 0)],
    "SELU": [(1, 18, 2)],
    "Shift": [(1, 82, 2)],
    "Sigmoid": [(1, 11, 0)],
    "Sign": [(1, 43, 1)],
    "Slice": [(1, 77, 3)],
    "Softmax": [(1, 16, 1)],
    "Split": [(1, 75, 1)],
    "Stack": [(1, 76, 1)],
    "Sub2": [(1, 33, 0), (21, 308, 1)],
    "Sum": [(1, 24, 2)],
    "SumPooling": [(1, 8, 4), (4, 268, 5)],
    "Swish": [(1, 12, 0)],
    "Tanh": [(1, 13, 0)],
    "Transpose": [(1, 78, 1)],
    "Unpooling": [(1, 9, 1), (13, 287, 2)],
}
_DROPOUT = {"Dropout": [(1, 86, 2), (34, 336, 2)]}  # which only other writers store
STORED_AS = {  # the type behind each id, and how many arguments it stores
    number: (kind, count)
    for kind, entries in (SIGNATURES | _DROPOUT).items()
    for _, number, count in entries
}
ENUMS = {"mode": ("constant", "reflect", "repeat"), "border_mode": ("nearest", "reflect")}


class Signature(NamedTuple):
    level: int
    id: int
    arguments: int


def signature(kind: str, level: int) -> Signature:
    return Signature(*max(entry for entry in SIGNATURES[kind] if entry[0] <= level))
