"""A sensible call of each function, from which the senseless ones are made.

A recipe takes the first input's shape, and gives the other inputs' shapes and the arguments that
have no default. A function with no recipe takes inputs of one shape.
"""

from math import prod

from nnrt.functions import FUNCTIONS
from nnrt.functions.defaults import Derived


class Whole(tuple):
    """The shape of an input that holds indices, counts or a mask."""


RECIPES = {}


def recipe(names, rank, others=lambda x: [], arguments=lambda x: {}, first=lambda x: x):
    """`rank` is None for any. `first` bends a shape of that rank into one that fits."""
    RECIPES.update(dict.fromkeys(names.split(), (rank, first, others, arguments)))


def given(names, rank=None, **arguments):
    recipe(names, rank, arguments=lambda x: arguments)


def channels(x):
    return (1, x[1], *[1] * (len(x) - 2))


def dense(x):
    return (prod(x[1:]), 5)


def filters(x):
    return (x[0] * 3, x[1], min(3, x[2]), min(3, x[3]))


def recurrent(states, *gates):
    def others(x):
        return [*[(1, 1, x[1], 3)] * states, (1, *gates, 3, x[2] + 3)]

    return others


SIGNAL = {"window_size": 4, "stride": 2, "fft_size": 4}

recipe("Affine", None, lambda x: [dense(x), (5,)])
recipe("BinaryConnectAffine", None, lambda x: [dense(x), dense(x), (5,)])
recipe("BinaryWeightAffine", None, lambda x: [dense(x), dense(x), (5,), (5,)])
recipe("INQAffine", None, lambda x: [dense(x), Whole(dense(x)), (5,)])
recipe("Convolution", 4, lambda x: [filters(x), filters(x)[:1]])
recipe("FusedConvolution", 4, lambda x: [filters(x), *[(1, x[0] * 3, 1, 1)] * 4])
recipe("BinaryConnectConvolution", 4, lambda x: [filters(x)] * 2)
recipe("BinaryWeightConvolution", 4, lambda x: [filters(x), filters(x), filters(x)[:1]])
recipe("INQConvolution", 4, lambda x: [filters(x), Whole(filters(x))])
recipe("Deconvolution", 4, lambda x: [(x[1], 2, 3, 2), (2,)])
recipe("DepthwiseConvolution DepthwiseDeconvolution", 4, lambda x: [filters(x)[1:], x[1:2]])
recipe("DeformableConvolution", 4, lambda x: [(2, x[1], 1, 1), (x[0], 2, *x[2:])])
recipe("AdaptiveSeparableConvolution", 4, lambda x: [(x[0], 2, x[2] - 1, x[3] - 1)] * 2)
recipe("PatchCorrelation", 4, lambda x: [x])
recipe("BatchMatmul", 3, lambda x: [(x[0], x[2], 4)])
recipe("Einsum", 3, lambda x: [(x[2], 4)], lambda x: {"equation": "abc,cd->adb"})
recipe("PReLU", None, lambda x: [x[1:2]])
recipe("RNN", 3, recurrent(1))
recipe("GRU", 3, recurrent(1, 3))
recipe("LSTM", 3, recurrent(2, 4))
given("MaxPooling AveragePooling SumPooling Unpooling", 4, kernel=(2, 2))
recipe(
    "MaxPoolingBackward", 4, lambda x: [(*x[:2], 2 * x[2], 2 * x[3])], lambda x: {"kernel": (2, 2)}
)
given("GlobalAveragePooling RandomErase ImageAugmentation", 4)
recipe(
    "BatchNormalization FusedBatchNormalization SyncBatchNormalization",
    None,
    lambda x: [channels(x)] * 4,
)
recipe("InstanceNormalization GroupNormalization", 4, lambda x: [channels(x)] * 2)
recipe("TensorNormalization", 3, lambda x: [channels(x)] * 2)
recipe("LayerNormalization", None, lambda x: [(1, *x[1:])] * 2)
recipe("WeightNormalization SpectralNorm", None, lambda x: [x[:1]])
recipe("MeanSubtraction", None, lambda x: [x[1:], Whole((1,))])
recipe("MinMaxQuantize", None, lambda x: [(1,) * len(x)] * 4)
recipe("QuantizeLinear DequantizeLinear", None, lambda x: [(1,) * len(x), Whole((1,) * len(x))])
recipe(
    "SoftmaxCrossEntropy CategoricalCrossEntropy ConfusionMatrix TopNError",
    None,
    lambda x: [Whole((*x[:-1], 1))],
)
recipe("AddN MulN Concatenate Stack Sink BroadcastTo", None, lambda x: [x])
recipe("Meshgrid", 1, lambda x: [(3,)])
recipe("Embed", None, lambda x: [(4, 3)], first=Whole)
recipe("OneHot", None, arguments=lambda x: {"shape": (3,)}, first=lambda x: Whole((*x[:-1], 1)))
recipe("Gather", None, lambda x: [Whole((x[0], 2))])
recipe("GatherNd", None, lambda x: [Whole((1, 3))])
recipe("ScatterNd", None, lambda x: [Whole((1, x[0]))], lambda x: {"shape": (4, *x[1:])})
recipe("ScatterAdd", None, lambda x: [Whole(x), x])
recipe("BitShift", None, lambda x: [Whole(x)], first=Whole)
recipe("BoolFill", None, lambda x: [Whole(x)])
recipe("BoolGather BoolScatter", None, lambda x: [Whole(x[:1])])
recipe("PackPaddedSequence", 3, lambda x: [Whole(x[1:2])])
recipe("PadPackedSequence", 2, lambda x: [Whole(x[:1])])
recipe(
    "MatrixDiagPart BatchDet BatchLogdet BatchInv BatchCholesky", 3, first=lambda x: (*x[:2], x[1])
)
given("EyeLike", 2)
recipe("NmsDetection2d", 3, first=lambda x: (*x[:2], 7))
recipe("ONNXNonMaxSuppression", 3, lambda x: [(x[0], 2, x[1])], first=lambda x: (*x[:2], 4))
recipe("FFT IFFT", 4, arguments=lambda x: {"signal_ndim": 1}, first=lambda x: (*x[:3], 2))
given("STFT", 2, **SIGNAL)
recipe("ISTFT", 3, lambda x: [x], lambda x: SIGNAL, first=lambda x: (x[0], 3, x[2]))
recipe("AffineGrid", 3, arguments=lambda x: {"size": (3, 4)}, first=lambda x: (x[0], 2, 3))
recipe("WarpByGrid", 4, lambda x: [(x[0], 3, 2, 2)])
recipe("WarpByFlow", 4, lambda x: [(x[0], 2, *x[2:])])
recipe("RoiAlign", 4, lambda x: [Whole((3, 5))], lambda x: {"output_size": (2, 2)})
given("Interpolate", 4, output_size=(5, 3), mode="linear")
recipe("ONNXResize", None, arguments=lambda x: {"scales": (*[1.0] * (len(x) - 1), 1.5)})
recipe("Reshape", None, arguments=lambda x: {"shape": (-1, prod(x[1:]))})
recipe("Transpose", None, arguments=lambda x: {"axes": tuple(range(len(x)))[::-1]})
recipe("Broadcast", None, arguments=lambda x: {"shape": (*x[:-1], 4)}, first=lambda x: (*x[:-1], 1))
given("Pad", pad_width=(1, 2))
given("Tile", reps=(2, 1))
given("TopKData TopKGrad", k=1)
given("LogicalAndScalar LogicalOrScalar LogicalXorScalar", val=True)
recipe("EpsilonInsensitiveLoss", None, lambda x: [x], lambda x: {"epsilon": 0.1})
given("Arange", start=0, stop=5)
given("Linspace", start=0, stop=1, num=5)
given("Constant Rand Randint Randn RandBinomial RandBeta RandGamma", shape=(2, 3))


def rank_of(kind):
    return RECIPES[kind][0] if kind in RECIPES else None


def sensible_call(kind, x):
    """The shapes of all inputs, and all arguments. `x` has at least two axes, or `rank_of`."""
    definition = FUNCTIONS[kind]
    required = [p for p in definition.inputs if p.default is p.empty and p.kind != p.VAR_POSITIONAL]
    others, arguments = [], {}
    if kind in RECIPES:
        _, first, other_shapes, chosen = RECIPES[kind]
        x = first(x)
        others, arguments = other_shapes(x), dict(chosen(x))
    shapes = [x, *(others or [x] * (len(required) - 1))] if definition.inputs else []
    unset = [p for p in definition.arguments if p.name not in arguments]
    arguments |= {p.name: p.default for p in unset if not isinstance(p.default, Derived)}
    for p in unset:
        if isinstance(p.default, Derived):
            arguments[p.name] = p.default.compute(x, arguments)
    return shapes, arguments
