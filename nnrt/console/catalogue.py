"""Console's layer types.

A layer is the function of the same name, and has a property for each argument. The table holds
what the registry cannot tell: Console's own defaults, and the inputs after the first.
"""

import functools
import math
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, require, suggestion
from nnrt.console.ini import shown
from nnrt.format.schema import as_stored
from nnrt.functions import FUNCTIONS
from nnrt.functions.defaults import Derived


class Site(NamedTuple):
    """What the shapes of a layer's side inputs follow from."""

    x: Shape  # of the first input, with any batch axis
    arguments: Mapping[str, Any]  # the function's
    sizes: Callable[[str], Shape]  # reads a property

    def axis(self, axis: int) -> int:
        require(-len(self.x) <= axis < len(self.x), f"an input of shape {self.x} lacks that axis")
        return axis % len(self.x)

    def size_along(self, argument: str) -> int:
        return self.x[self.axis(self.arguments[argument])]


class Side(NamedTuple):
    """An input after the first. If no link gives it, it is a parameter or comes from data."""

    name: str
    shape: Callable[[Site], Shape]
    defaults: Mapping[str, str]
    is_optional: bool = False  # the property WithBias decides

    @property
    def is_parameter(self) -> bool:
        return "Initializer" in self.defaults


class LayerType(NamedTuple):
    defaults: Mapping[str, str]  # of its properties
    sides: tuple[Side, ...] = ()  # by pin, from 1
    folder: str = ""  # in the names of its parameters
    is_loss: bool = False
    joins: bool = False  # several links may end at its first pin
    arguments: Mapping[str, str] = {}  # the property behind each argument of its function
    types: Mapping[str, type] = {}  # of those properties, or of their elements


# Console counts these without the batch axis.
AXES = {
    "axis": "0", "axes": "0", "base_axis": "0", "channel_axis": "0", "dim": "0", "batch_axis": "-1",
}  # fmt: skip
# Layers that neither take nor give a value.
NOTES = ("Comment", "Argument", "Constant", "Import", "StructureSearch", "TestNetwork")
_SPELLINGS = {
    "val": "Value", "eps": "Epsilon", "kernel": "KernelShape", "stride": "Strides",
    "pad": "Padding", "shape": "OutShape", "shifts": "Shift", "flip_lr": "FlipLR",
    "flip_ud": "FlipUD", "ema": "EMA", "nms": "NMS", "nms_per_class": "NMSPerClass",
    "signal_ndim": "SignalNDim", "ste_fine_grained": "STEFineGrained",
}  # fmt: skip


def _same(site: Site) -> Shape:
    return site.x


def _labels(site: Site) -> Shape:
    axis = site.axis(site.arguments["axis"])
    return (*site.x[:axis], 1, *site.x[axis + 1 :])


def _along(*names: str) -> Callable[[Site], Shape]:
    """The input's sizes on the axes that these arguments name, and 1 on the others."""

    def shape(site: Site) -> Shape:
        given = (site.arguments[name] for name in names)
        axes = {site.axis(a) for x in given for a in (x if isinstance(x, tuple) else [x])}
        return tuple(size if axis in axes else 1 for axis, size in enumerate(site.x))

    return shape


def _each_feature(site: Site) -> Shape:
    batch = set(map(site.axis, site.arguments["batch_axis"]))
    return tuple(1 if axis in batch else size for axis, size in enumerate(site.x))


def _sample(site: Site) -> Shape:
    return site.x[site.arguments["base_axis"] :]


def _matrix(site: Site) -> Shape:
    return (math.prod(_sample(site)), *site.sizes("OutShape"))


def _channels(site: Site) -> int:
    return site.x[-1] if site.arguments.get("channel_last") else site.size_along("base_axis")


def _share(count: int, site: Site, divisor: str) -> int:
    parts = site.sizes(divisor)[0]
    require(count % parts == 0, f"its {divisor} must divide {count} channels, found {parts}")
    return count // parts


def _filters(site: Site, is_transposed: bool = False) -> Shape:
    kernel, sides = site.sizes("KernelShape"), (site.sizes("OutMaps")[0], _channels(site))
    outer, inner = sides[::-1] if is_transposed else sides
    inner = _share(inner, site, "Group")
    last = site.arguments.get("channel_last")
    return (outer, *kernel, inner) if last else (outer, inner, *kernel)


def _multiplied(site: Site) -> Shape:
    return (_channels(site) * site.sizes("Multiplier")[0],)


def _maps(site: Site, depth: int) -> Shape:
    """One picture for each row of the input, with `depth` channels."""
    if site.arguments.get("channel_last"):
        return (*site.x[:-1], depth)
    return (*site.x[:-3], depth, *site.x[-2:])


def _taps(site: Site) -> int:
    return site.sizes("DeformableGroup")[0] * math.prod(site.sizes("KernelShape"))


def _parameter(
    name: str,
    shape: Callable[[Site], Shape],
    initializer: str = "Constant",
    scale: float = 1,
    rate: float = 1,
) -> Side:
    numbers = {"InitializerMultiplier": str(scale), "LRateMultiplier": str(rate)}
    return Side(name, shape, {"File": "", "Initializer": initializer, **numbers})


def _bias(shape: Callable[[Site], Shape], is_optional: bool = True) -> Side:
    return _parameter("b", shape, scale=0)._replace(is_optional=is_optional)


def _data(
    name: str,
    shape: Callable[[Site], Shape] = _same,
    generator: str = "Constant",
    scale: float = 1,
    dataset: str = "",
) -> Side:
    defaults = {"Dataset": dataset, "Generator": generator, "GeneratorMultiplier": str(scale)}
    return Side(name, shape, defaults)


def _layer(*sides: Side, **defaults: str) -> LayerType:
    return LayerType(defaults, sides)


def _weighted(folder: str, *sides: Side, **defaults: str) -> LayerType:
    optional = {"WithBias": "True"} if any(side.name == "b" for side in sides) else {}
    return LayerType({"ParameterScope": "*Name", **optional, **defaults}, sides, folder)


def _loss(shape: Callable[[Site], Shape] = _same, side: str = "T", **defaults: str) -> LayerType:
    return LayerType(defaults, (_data(side, shape, "None", dataset="y"),), is_loss=True)


def _joining() -> LayerType:
    return LayerType({}, joins=True)


def _normalization(folder: str, shape: Callable[[Site], Shape], **defaults: str) -> LayerType:
    beta, gamma = _parameter("beta", shape, scale=0), _parameter("gamma", shape)
    running = [_parameter(name, shape, scale=0, rate=0) for name in ("mean", "var")]
    return _weighted(folder, beta, gamma, *running[: 2 * (folder == "bn")], **defaults)


def _binary(folder: str, is_dense: bool, has_scale: bool = False) -> LayerType:
    """Console passes `b` where the BinaryWeight functions keep their scale, so they need it."""
    shape, family = (_matrix, "Affine") if is_dense else (_filters, "Convolution")
    return _weighted(
        folder,
        _parameter("W", shape, f"Uniform{family}Glorot"),
        _parameter("Wb", shape, scale=0, rate=0),
        _bias(lambda site: site.sizes("OutShape" if is_dense else "OutMaps"), not has_scale),
        **({"OutShape": "100"} if is_dense else _PADDED | {"OutMaps": "16"}),
    )


def _each(names: str, layer: LayerType) -> dict[str, LayerType]:
    return dict.fromkeys(names.split(), layer)


_WINDOW = {"KernelShape": "5,5", "Padding": "0,0", "Strides": "1,1", "Dilation": "1,1"}
_PADDED = _WINDOW | {"BorderMode": "valid", "Padding": "*ConvolutionPaddingSize"}
_CONVOLUTION = _PADDED | {"OutMaps": "16", "KernelShape": "3,3", "BorderMode": "same"}
_FILTERS = _parameter("W", _filters, "NormalConvolutionGlorot")
_MAP_BIAS = _bias(lambda site: site.sizes("OutMaps"))
_SKIPPED = {"SkipAtTest": "True"}
_GATES = ("Affine", "IGate", "FGate", "OGate")

_FUNCTIONS = {
    "Affine": _weighted(
        "affine",
        _parameter("W", _matrix, "NormalAffineGlorot"),
        _bias(lambda site: site.sizes("OutShape")),
        OutShape="100",
    ),
    "Convolution": _weighted("conv", _FILTERS, _MAP_BIAS, **_CONVOLUTION),
    "Deconvolution": _weighted(
        "deconv",
        _parameter("W", lambda site: _filters(site, True), "NormalConvolutionHeForward"),
        _MAP_BIAS,
        OutMaps="16",
        **_WINDOW,
    ),
    "DepthwiseConvolution": _weighted(
        "depthwise_conv",
        _FILTERS._replace(shape=lambda site: _multiplied(site) + site.sizes("KernelShape")),
        _bias(_multiplied),
        OutMaps="Input[0]*Multiplier",
        Group="Input[0]",
        **_PADDED,
    ),
    "DepthwiseDeconvolution": _weighted(
        "depthwise_deconv",
        _parameter(
            "W",
            lambda site: (_channels(site), *site.sizes("KernelShape")),
            "NormalConvolutionHeForward",
        ),
        _bias(lambda site: (_share(_channels(site), site, "Divisor"),)),
        OutMaps="Input[0]/Divisor",
        Group="Input[0]",
        **_WINDOW,
    ),
    "DeformableConvolution": _weighted(
        "deformable_conv",
        _FILTERS,
        _data("Offset", lambda site: _maps(site, 2 * _taps(site)), "Normal"),
        _data("Mask", lambda site: _maps(site, _taps(site))),
        _MAP_BIAS,
        **_CONVOLUTION,
    ),
    "AdaptiveSeparableConvolution": _weighted(
        "",
        _data("V", lambda site: _maps(site, site.sizes("KernelShape")[0]), "Normal"),
        _data("H", lambda site: _maps(site, site.sizes("KernelShape")[-1])),
        KernelShape="3,3",
    ),
    "Embed": _weighted(
        "embed",
        _parameter("W", lambda site: site.sizes("NumClass") + site.sizes("Shape"), "Uniform"),
        NumClass="100",
        Shape="32",
    ),
    "BinaryConnectAffine": _binary("bicon_affine", is_dense=True),
    "BinaryConnectConvolution": _binary("bicon_conv", is_dense=False),
    "BinaryWeightAffine": _binary("bwn_affine", is_dense=True, has_scale=True),
    "BinaryWeightConvolution": _binary("bwn_conv", is_dense=False, has_scale=True),
    "MinMaxQuantize": _weighted(
        "min_max_quantize",
        _parameter("r", _along(), scale=-6),
        _parameter("R", _along(), scale=6),
        _parameter("l", _along(), scale=0, rate=0),
        _parameter("L", _along(), scale=255, rate=0),
    ),
    "PReLU": _weighted(
        "prelu",
        _parameter(
            "slope",
            lambda site: (site.size_along("base_axis") if site.arguments["base_axis"] else 1,),
            scale=0.25,
        ),
    ),
    **_each(
        "BatchNormalization FusedBatchNormalization",
        _normalization("bn", _along("axes"), Epsilon="0.0001"),
    ),
    "GroupNormalization": _normalization(
        "group_normalization", _along("channel_axis"), NumGroups="4"
    ),
    "InstanceNormalization": _normalization("instance_normalization", _along("channel_axis")),
    "LayerNormalization": _normalization("layer_normalization", _each_feature),
    "NormNormalization": _layer(Axes="-1,0,1,2", Epsilon="1e-12"),
    "SpectralNorm": _weighted("sn", _parameter("u", lambda site: (site.size_along("dim"),))),
    "WeightNormalization": _weighted("wn", _parameter("g", lambda site: (site.size_along("dim"),))),
    "MeanSubtraction": _weighted(
        "mean_subtraction",
        _parameter("mean", _sample, scale=0, rate=0),
        _parameter("t", lambda site: (1,), scale=0, rate=0),
    ),
    **_each(
        "MaxPooling AveragePooling SumPooling",
        _layer(KernelShape="2,2", Strides="*KernelShape", Padding="0,0"),
    ),
    "Unpooling": _layer(KernelShape="2,2"),
    **_each(
        "SquaredError AbsoluteError HuberLoss BinaryCrossEntropy SigmoidCrossEntropy BinaryError",
        _loss(),
    ),
    **_each("CategoricalCrossEntropy SoftmaxCrossEntropy TopNError", _loss(_labels)),
    "EpsilonInsensitiveLoss": _loss(Epsilon="0"),
    "KLMultinomial": _loss(side="q"),
    **_each("Add2 Mul2 Maximum2 Minimum2 AddN MulN Concatenate Stack", _joining()),
    **_each("Equal NotEqual LogicalAnd LogicalOr LogicalXor", _joining()),
    **_each("Sub2 Div2 Pow2 Greater GreaterEqual Less LessEqual", _layer(_data("R"))),
    "BatchMatmul": _layer(_data("R", generator="None")),
    "ATan2": _layer(_data("x")),
    "BroadcastTo": _layer(_data("y"), Axis="-1"),
    "ClipGradByValue": _layer(_data("min", scale=-1), _data("Max")),
    "VATNoise": _layer(_data("Buf", generator="None", dataset="buf"), Epsilon="0.0001"),
    **_each(
        "AddScalar RSubScalar MaximumScalar EqualScalar NotEqualScalar GreaterScalar "
        "GreaterEqualScalar LessScalar LessEqualScalar LogicalAndScalar LogicalOrScalar "
        "LogicalXorScalar",
        _layer(Value="0"),
    ),
    "PowScalar": _layer(Value="2"),
    "Sign": _layer(Alpha="0"),
    **_each("FFT IFFT", _layer(SignalNDim="2")),
    **_each("TopKData TopKGrad", _layer(K="1")),
    "Reshape": _layer(OutShape="100"),
    "Broadcast": _layer(OutShape="*Input"),
    "Transpose": _layer(Axes="0,1,2"),
    "Slice": _layer(Start="0,0,0", Stop="*Input", Step="1,1,1"),
    "Pad": _layer(PadWidth="0,0,0,0"),
    "Shift": _layer(Shift="0,0"),
    "Tile": _layer(Reps="2"),
    "OneHot": _layer(Shape="100"),
    "Interpolate": _layer(OutputSize="32,32", Mode="linear"),
    **_each("Dropout RandomFlip", _layer(**_SKIPPED)),
    "RandomShift": _layer(Shift="0,0", **_SKIPPED),
    "RandomErase": _layer(Replacements="0,1", **_SKIPPED),
    "RandomCrop": _layer(Shape="*Input"),
    "ImageAugmentation": _layer(Shape="*Input", Pad="0,0", ContrastCenter="0.5", **_SKIPPED),
}

_OTHERS = {
    "Input": _layer(
        Size="1,28,28", Order="-1", **_data("", generator="None", dataset="x").defaults
    ),
    "Parameter": _layer(Size="*GraphOutput", **_parameter("", _same, "Normal", 0.01).defaults),
    "WorkingMemory": _layer(Size="1,28,28", **_parameter("", _same, "Normal", rate=0).defaults),
    "Output": _layer(VariableName="y"),
    "RepeatStart": _layer(Times="3"),
    "RepeatEnd": _layer(Times=""),
    "RecurrentInput": _layer(Axis="0"),
    "RecurrentOutput": _layer(Axis="0"),
    "Delay": _layer(_data("Initial", scale=0, dataset="c"), Size="*Input"),
    "Unit": _layer(Network="", ParameterScope="*Name"),
    "LSTM": _layer(
        *(_data(f"{state}.Initial", scale=0, dataset=state.lower()) for state in "HC"),
        *(
            side._replace(name=f"{gate}.{side.name}")
            for gate in _GATES
            for side in _FUNCTIONS["Affine"].sides
        ),
        Size="100",
        Axis="0",
        ParameterScope="*Name",
    ),
    "Argument": _layer(Value="1", Type="Text", Search="False"),
    "Import": _layer(Network=""),
    "TestNetwork": _layer(ModifyForTesting="True"),
    "StructureSearch": _layer(Search="True"),
    "Comment": _layer(Comment=""),
    "Constant": _layer(Value="", ValueType="Text", ArgName=""),
}


def layer_names() -> list[str]:
    return list(dict.fromkeys([*_OTHERS, *_FUNCTIONS, *filter(_is_plain, FUNCTIONS)]))


def _is_plain(name: str) -> bool:
    """Whether a function is a layer with nothing more to know: it has one input and defaults."""
    definition = FUNCTIONS[name]
    is_fixed = not (definition.uses("measure") or definition.uses("declared"))
    has_defaults = all(x.name in AXES or _default(x) for x in definition.arguments)
    has_one_input = [x.kind for x in definition.inputs] == [Parameter.POSITIONAL_OR_KEYWORD]
    return definition.built_in and has_one_input and has_defaults and is_fixed


def _default(argument: Parameter) -> tuple[Any, ...]:
    """Its elements, or none if the builder requires it or works it out."""
    default = argument.default
    if default is argument.empty or isinstance(default, Derived):
        return ()
    return default if isinstance(default, tuple) else (default,)


@functools.cache
def layer_type(name: str) -> LayerType:
    if name in _OTHERS:
        layer = _OTHERS[name]
    elif name in _FUNCTIONS or (name in FUNCTIONS and _is_plain(name)):
        layer = _with_arguments(name, _FUNCTIONS.get(name, _layer()))
    else:
        raise NnrtError(f"there is no layer type {shown(name)}{suggestion(name, layer_names())}")
    sides = {f"{x.name}.{key}": text for x in layer.sides for key, text in x.defaults.items()}
    return layer._replace(defaults={**layer.defaults, **sides})


def _with_arguments(name: str, layer: LayerType) -> LayerType:
    defaults, arguments, types, zeros = dict(layer.defaults), {}, {}, as_stored(name, {})
    for argument in FUNCTIONS[name].arguments:
        key, elements = argument.name.title().replace("_", ""), _default(argument)
        key = key if key in layer.defaults else _SPELLINGS.get(argument.name, key)
        defaults.setdefault(key, AXES.get(argument.name) or ",".join(map(str, elements)))
        arguments[argument.name], types[key] = key, type(zeros[argument.name])
        if types[key] is tuple:
            types[key] = float if float in map(type, elements) else int
    return layer._replace(defaults=defaults, arguments=arguments, types=types)
