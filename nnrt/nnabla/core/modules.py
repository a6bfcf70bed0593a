"""Two ready-made modules, for images."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnrt.nnabla import functions as F
from nnrt.nnabla import parametric_functions as PF
from nnrt.nnabla.core.module import Module
from nnrt.nnabla.errors import missing_names


class ConvBn(Module):
    """A padded convolution, batch normalization, and the activation `act`."""

    def __init__(
        self,
        outmaps: int,
        kernel: int | Sequence[int] = 1,
        stride: int | Sequence[int] = 1,
        act: Callable[[Any], Any] | None = None,
    ) -> None:
        self.outmaps, self.kernel, self.stride, self.act = outmaps, kernel, stride, act

    def call(self, x: Any, training: bool = True) -> Any:
        kernel, stride = np.broadcast_to(self.kernel, 2), np.broadcast_to(self.stride, 2)
        y = PF.convolution(x, self.outmaps, kernel, kernel // 2, stride, with_bias=False)
        y = PF.batch_normalization(y, batch_stat=training)
        return y if self.act is None else self.act(y)


class ResUnit(Module):
    """ResNet's bottleneck block."""

    def __init__(self, channels: int, stride: int = 1, skip_by_conv: bool = True) -> None:
        self.conv1 = ConvBn(channels // 4, act=F.relu)
        self.conv2 = ConvBn(channels // 4, 3, stride, act=F.relu)
        self.conv3 = ConvBn(channels)
        self.skip, self.skip_by_conv = ConvBn(channels, 1, stride), skip_by_conv

    def call(self, x: Any, training: bool = True) -> Any:
        y = self.conv3(self.conv2(self.conv1(x, training), training), training)
        return F.relu(y + (self.skip(x, training) if self.skip_by_conv else x))


__getattr__ = missing_names(__name__)
