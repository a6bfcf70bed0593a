"""The model's functions as the runtime's: unchanged wherever it computes them rightly."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape, ceil_div
from nnrt.exchange.nnb.network import Builder, InexpressibleError
from nnrt.exchange.nnb.primitives import write_reduction
from nnrt.exchange.nnb.signatures import ENUMS, SIGNATURES, signature
from nnrt.functions.shapes import OPEN
from nnrt.graph.reductions import Reduce
from nnrt.graph.views import inverse, permuted

_OTHER_NAMES = {"BcAdd2": "Add2"}
_WITH_BIAS = {"Affine": 3, "BinaryConnectAffine": 4, "BinaryWeightAffine": 5}  # inputs
POOLINGS = ("MaxPooling", "AveragePooling", "SumPooling")


def write_function(
    builder: Builder,
    kind: str,
    inputs: Sequence[str],
    shapes: Sequence[Shape],
    given: dict[str, Any],
    level: int,
) -> list[str] | None:
    """The results, which have `shapes`; or None if the function must go through its primitives."""
    x = builder.shape(inputs[0]) if inputs else ()
    if kind == "Dropout":  # which is there for training: its mean effect is none
        return [inputs[0], *(builder.constant(np.ones(shape)) for shape in shapes[1:])]
    if kind in ("BinarySigmoid", "BinaryTanh") and not _has_offset(builder, inputs[0]):
        # The runtime takes 0 as positive and nnabla does not, and sums of signs are often 0.
        y = builder.call("Sign", inputs, x, alpha=-1.0)
        return [y if kind == "BinaryTanh" else builder.call("ReLU", [y], x)]
    if kind in ("Max", "Min") and not (given["with_index"] or given["only_index"]):
        op = Reduce("max" if kind == "Max" else "min", tuple(i % len(x) for i in given["axes"]))
        return [write_reduction(builder, op, inputs[0], shapes[0])]
    if kind == "GlobalAveragePooling" and len(x) == 4:
        kind = "AveragePooling"
        given = {"kernel": x[2:], "pad": (0, 0), "ignore_border": True, "including_pad": True}
    elif kind == "DepthwiseDeconvolution":
        filters = builder.shape(inputs[1])
        inputs = [inputs[0], builder.reshape(inputs[1], (filters[0], 1, *filters[1:])), *inputs[2:]]
        kind, group = "Deconvolution", filters[0] // given.pop("divisor")
        given |= {"group": group, "output_padding": (0,) * len(filters[1:])}
    kind = _OTHER_NAMES.get(kind, kind)
    if kind not in SIGNATURES or _is_wrong(builder, kind, inputs, len(shapes), given):
        return None

    given = _from_the_front(kind, given, len(shapes[0] if kind == "Stack" else x))
    if given.get("channel_last"):
        return [_channels_first(builder, kind, inputs, shapes[0], given, level)]
    if kind in POOLINGS:
        return [_pooling(builder, kind, inputs[0], shapes[0], given, level)]
    if kind == "Slice" and not _slices_forward(given, x, shapes[0]):
        return None
    if kind == "Sum" and not shapes[0]:
        given["keep_dims"] = True  # a scalar is stored with one axis
    if kind == "Split":
        outputs = [builder.result(shape) for shape in shapes]
        builder.add(kind, inputs, outputs, **given)
        return outputs
    return [builder.call(kind, inputs, shapes[0], **given)]


def _has_offset(builder: Builder, x: str) -> bool:
    """Whether `x` comes from a dense layer whose bias keeps its sums from being exactly 0."""
    network = builder.network
    layer = next((f for f in reversed(network.functions) if x in f.outputs), None)
    if layer is None or len(layer.inputs) != _WITH_BIAS.get(layer.type):
        return False
    bias = network.constants.get(layer.inputs[-1])
    return bias is not None and bool((bias != np.rint(bias)).all())


def _is_wrong(
    builder: Builder, kind: str, inputs: Sequence[str], outputs: int, given: dict[str, Any]
) -> bool:
    if any(name in ENUMS and value not in ENUMS[name][:2] for name, value in given.items()):
        return True
    if kind == "BatchNormalization":
        return bool(given["no_scale"] or given["no_bias"] or outputs > 1)
    if kind.startswith("Binary") and len(inputs) > 1:
        if not all(x in builder.network.constants for x in inputs[1:3]):
            raise InexpressibleError("its weights must be parameters")
        return False
    if kind == "Affine":  # its weight is stored transposed
        return inputs[1] not in builder.network.constants
    if kind == "MeanSubtraction":
        return bool(given["update_running_mean"])
    if kind == "Transpose":
        return not given["axes"]
    # BatchMatmul neither clears its output nor broadcasts, and transposes its inputs in place.
    return kind == "BatchMatmul"


def _from_the_front(kind: str, given: dict[str, Any], rank: int) -> dict[str, Any]:
    """The runtime does not count axes from the end."""
    changed: dict[str, Any] = {n: given[n] % rank for n in ("axis", "base_axis") if n in given}
    if "axes" in given:
        axes = [axis % rank for axis in given["axes"]]
        changed["axes"] = tuple(sorted(axes) if kind == "Sum" else axes)
    return given | changed


def _slices_forward(given: dict[str, Any], x: Shape, y: Shape) -> bool:
    """It must also give `y` as it stands, though its stops may be those of another batch size."""
    start, stop, step = given["start"], given["stop"], given["step"]
    return len(start) == len(stop) == len(step) and all(
        0 <= first < size and 0 < stride < OPEN and len(range(size)[first:last:stride]) == count
        for first, last, stride, size, count in zip(
            *map(reversed, (start, stop, step, x, y)), strict=False
        )
    )


def _channels_first(
    builder: Builder,
    kind: str,
    inputs: Sequence[str],
    shape: Shape,
    given: dict[str, Any],
    level: int,
) -> str:
    def order(rank: int, position: int) -> list[int]:
        return [*range(position), rank - 1, *range(position, rank - 1)]

    x, *rest = inputs
    rank = len(shape)
    axes = order(rank, given["base_axis"] if rest else rank - 1 - len(given["kernel"]))
    if rest:
        rest[0] = builder.transpose(rest[0], order(len(builder.shape(rest[0])), 1))
    moved, plain = [builder.transpose(x, axes), *rest], given | {"channel_last": False}
    results = write_function(builder, kind, moved, [permuted(shape, axes)], plain, level)
    assert results
    return builder.transpose(results[0], inverse(axes))


def _pooling(
    builder: Builder, kind: str, x: str, shape: Shape, given: dict[str, Any], level: int
) -> str:
    kernel, pad, sizes = given["kernel"], given["pad"], builder.shape(x)
    stride = given.get("stride") or kernel
    if len(kernel) > 3:
        raise InexpressibleError("nnabla-c-runtime pools over 3 axes at most")
    axes = zip(sizes[::-1], pad[::-1], stride[::-1], shape[::-1], strict=False)
    if not given["ignore_border"] and any(ceil_div(n + p, s) != count for n, p, s, count in axes):
        raise InexpressibleError("it counts its windows as only nnabla 1.0.10 and earlier did")
    skips_padding = kind == "AveragePooling" and any(pad) and not given["including_pad"]
    if skips_padding and signature(kind, level).arguments < len(given):
        raise InexpressibleError(f"API level {level} cannot store including_pad; 4 can")
    if len(kernel) > 1:
        return builder.call(kind, [x], shape, **given | {"stride": stride})
    window = {"kernel": (*kernel, 1), "stride": (*stride, 1), "pad": (*pad, 0)}
    y = builder.call(kind, [builder.reshape(x, (*sizes, 1))], (*shape, 1), **given | window)
    return builder.reshape(y, shape)
