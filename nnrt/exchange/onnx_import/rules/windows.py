"""Where the windows of a convolution or a pooling lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnrt.base.arrays import ceil_div
from nnrt.base.errors import require
from nnrt.functions.checks import per_axis, require_mode
from nnrt.graph.sizes import is_symbolic, larger, smaller

Numbers = Sequence[int] | None


@dataclass(frozen=True)
class Window:
    """Along one axis of `size` cells."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    rounds_up: bool = False

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        slack = self.before + self.size + self.after - self.reach
        if not self.rounds_up:
            return slack // self.stride + 1
        starting_inside = ceil_div(self.before + self.size, self.stride)
        return smaller(ceil_div(slack, self.stride) + 1, starting_inside)

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input."""
        return (self.count - 1) * self.stride + self.reach - self.before - self.size

    @property
    def is_symmetric(self) -> bool:
        """Whether padding both ends as the first gives the same windows."""
        same = replace(self, after=self.before, rounds_up=False)
        return not is_symbolic(self.before) and same.count == self.count


def stated_windows(
    sizes: Sequence[int], kernel: Sequence[int], strides: Numbers, dilations: Numbers, pads: Numbers
) -> list[Window]:
    rank = len(sizes)
    ends = per_axis(tuple(pads or [0] * 2 * rank), 2 * rank, "pads", 0)
    columns = (
        per_axis(tuple(kernel), rank, "the kernel", 1),
        per_axis(tuple(strides or [1] * rank), rank, "strides", 1),
        per_axis(tuple(dilations or [1] * rank), rank, "dilations", 1),
    )
    return list(map(Window, sizes, *columns, ends[:rank], ends[rank:]))


def padded(windows: Sequence[Window], auto_pad: str, ceil_mode: int = 0) -> list[Window]:
    require_mode(auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "auto_pad")
    result = []
    for w in windows:
        if auto_pad.startswith("SAME"):
            needed = (ceil_div(w.size, w.stride) - 1) * w.stride + w.reach - w.size
            w = with_padding(w, larger(0, needed), auto_pad)
        else:
            w = with_padding(w, 0, auto_pad) if auto_pad == "VALID" else w
            w = replace(w, rounds_up=bool(ceil_mode))
        require(w.count >= 1, f"a window of {w.reach} does not fit an axis of size {w.size}")
        result.append(w)
    return result


def with_padding(window: Window, total: int, auto_pad: str) -> Window:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return replace(window, before=before, after=total - before)
