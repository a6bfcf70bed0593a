"""What layers share: naming parameters, and sizes for each spatial axis."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import ArrayLike

from nnrt.base.arrays import Shape, ceil_div
from nnrt.base.errors import require
from nnrt.builder.sources import Initializer, weight
from nnrt.builder.variables import Variable
from nnrt.graph.sizes import larger

Sizes = int | Sequence[int]
# "same" gives ceil(size / stride) outputs, with any odd cell of padding at the end.
Padding = Literal["same", "valid"] | int | Sequence[int]
Init = Initializer | ArrayLike


class Scope:
    """Makes the parameters of one layer."""

    def __init__(self, name: str | None, kind: str) -> None:
        self._name, self._kind = name, kind

    def __call__(
        self,
        part: str,
        shape: Shape,
        init: Init,
        fans: tuple[int, int] | None = None,
        trainable: bool = True,
    ) -> Variable:
        name = None if self._name is None else f"{self._name}/{part}"
        return weight(name, f"{self._kind}/{part}", shape, init, fans, trainable)


def per_axis(x: Variable, sizes: Sizes) -> Shape:
    rank = x.ndim - 2
    require(rank >= 1, f"expected (batch, channels, spatial axes...), found shape {x.shape}")
    found = (sizes,) * rank if isinstance(sizes, int) else tuple(sizes)
    require(len(found) == rank, f"expected one number or {rank} for shape {x.shape}, found {sizes}")
    return found


def margins_for(
    x: Variable, padding: Padding, kernel: Shape, stride: Shape, dilation: Shape | None = None
) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis."""
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis(x, padding)]
    require(
        padding in ("same", "valid"),
        f'padding must be "same", "valid" or numbers, found {padding!r}',
    )
    require(min(stride) >= 1, f"stride must be at least 1, found {stride}")
    axes = zip(x.shape[2:], kernel, stride, dilation or (1,) * len(kernel), strict=True)
    totals = [
        larger(0, (ceil_div(size, s) - 1) * s + (k - 1) * d + 1 - size) for size, k, s, d in axes
    ]
    return [(n // 2, n - n // 2) if padding == "same" else (0, 0) for n in totals]
