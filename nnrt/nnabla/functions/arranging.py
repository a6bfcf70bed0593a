"""Functions that pick, place and resize."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from nnrt.nnabla.errors import GraphError, UsageError
from nnrt.nnabla.graph.indexing import sliced, tensor_like
from nnrt.nnabla.graph.signatures import apply, whole_numbers

__all__ = [
    "bool_scatter", "gather_nd", "interpolate", "linspace", "pad_packed_sequence",
    "patch_correlation", "scatter_nd", "slice_", "split",
]  # fmt: skip
_Bounds = Sequence[int | None] | None


def linspace(start: float, stop: float, num: int) -> Any:
    if operator.index(num) < 1:
        raise UsageError(f"num must be at least 1, found {num}")
    return apply("Linspace", start=start, stop=stop, num=num)


def split(x: Any, axis: int = 0) -> tuple[Any, ...]:
    if not (parts := apply("Split", x, axis=axis)) or not x.size:
        raise GraphError(f"there is nothing to split in shape {x.shape}")
    return parts if isinstance(parts, tuple) else (parts,)


def slice_(x: Any, start: _Bounds = None, stop: _Bounds = None, step: _Bounds = None) -> Any:
    """A bound of None is open, as in Python."""
    given = [[] if bounds is None else list(bounds) for bounds in (start, stop, step)]
    if max(map(len, given)) > x.ndim:
        raise UsageError(f"expected at most {x.ndim} bounds, found {start}, {stop} and {step}")
    return sliced(x, list(map(slice, *([None] * (x.ndim - len(n)) + n for n in given))))


def gather_nd(data: Any, indices: Any) -> Any:
    return apply("GatherNd", data, tensor_like(data, indices))


def scatter_nd(
    data: Any, indices: Any, shape: Any = None, out: Any = None, add: bool = False
) -> Any:
    """Into zeros of `shape`, or into `out`, whose data it changes if they are no function's."""
    if (shape is None) == (out is None):
        raise TypeError("scatter_nd takes either `shape` or `out`")
    shape = shape if out is None else out.shape
    indices = tensor_like(data, indices)
    return apply("ScatterNd", data, indices, out, shape=shape, add=add, outputs=_in_place(out))


def bool_scatter(input: Any, mask: Any, output: Any = None) -> Any:
    """`output` is as the `out` of `scatter_nd`."""
    return apply("BoolScatter", input, mask, output, outputs=_in_place(output))


def _in_place(x: Any) -> list[Any]:
    return [] if x is None else [x if x._node is None else x._own_array()]


def interpolate(
    x: Any,
    scale: Sequence[float] | None = None,
    output_size: Sequence[int] | None = None,
    mode: str = "linear",
    align_corners: bool = False,
    half_pixel: bool = False,
    half_pixel_for_nn: bool = False,
    channel_last: bool = False,
) -> Any:
    """Resize the spatial axes to `output_size`, or else by `scale`."""
    if output_size is None:
        if scale is None:
            raise UsageError("interpolate needs `scale` or `output_size`")
        sizes = x.shape[: x.ndim - channel_last][-len(scale) :]
        output_size = [math.floor(n * factor) for n, factor in zip(sizes, scale, strict=True)]
    return apply(
        "Interpolate", x, output_size=output_size, mode=mode, align_corners=align_corners,
        half_pixel=half_pixel, half_pixel_for_nn=half_pixel_for_nn, channel_last=channel_last,
    )  # fmt: skip


def patch_correlation(
    x1: Any,
    x2: Any,
    patch: Any = (1, 1),
    shift: Any = (0, 0),
    patch_step: Any = (1, 1),
    shift_step: Any = (1, 1),
    padding: Any = (0, 0, 0, 0),
    channel_last: bool = False,
) -> Any:
    """A lone number stands for both axes. With channels first, the shifts come first too."""

    def each(numbers: Any, count: int = 2) -> list[int]:
        given = whole_numbers(numbers)
        return [n for n in given for _ in range(count // len(given))]

    inputs = (x if channel_last else apply("Transpose", x, axes=(0, 2, 3, 1)) for x in (x1, x2))
    y = apply(
        "PatchCorrelation", *inputs, patch=each(patch), shift=each(shift),
        patch_step=each(patch_step), shift_step=each(shift_step), padding=each(padding, 4),
    )  # fmt: skip
    return y if channel_last else apply("Transpose", y, axes=(0, 3, 4, 1, 2))


def pad_packed_sequence(
    packed_sequence: Any,
    batch_sizes: Any,
    batch_first: bool = False,
    padding_value: float | None = None,
    total_length: int | None = None,
) -> Any:
    """The padded sequences, and their lengths."""

    def padded(x: Any) -> Any:
        settings: dict[str, Any] = {"batch_first": batch_first, "total_length": total_length}
        return apply("PadPackedSequence", x, batch_sizes, **settings)

    y, lengths = padded(packed_sequence)
    if padding_value:
        present, _ = padded(apply("IsNaN", packed_sequence) + 1)
        y = apply("BoolFill", y, apply("LogicalNot", present), value=padding_value)
    return y, lengths
