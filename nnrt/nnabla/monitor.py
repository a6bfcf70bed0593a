"""Curves, times and pictures of a training run, in the files that nnabla writes for them."""

import importlib
import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.files import PathLike
from nnrt.nnabla.errors import ExtensionError, UsageError, missing_names
from nnrt.nnabla.logger import logger
from nnrt.nnabla.utils._checks import require_choice
from nnrt.nnabla.utils.image_utils import imsave

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Monitor:
    """The folder that the other monitors write to."""

    def __init__(self, save_path: PathLike) -> None:
        self._save_path = save_path
        Path(save_path).mkdir(parents=True, exist_ok=True)

    @property
    def save_path(self) -> PathLike:
        return self._save_path


def _place_of(name: str, monitor: Monitor) -> str:
    return os.path.join(monitor.save_path, name.replace(" ", "-"))  # noqa: PTH118 - as it was typed


def _copy_of(value: Any) -> Array:
    """The present values of a Variable, an NdArray or an array. Its memory will be used again."""
    if not isinstance(value, np.ndarray | np.generic):
        value = value.d if hasattr(type(value), "d") else getattr(value, "data", value)
    return np.array(value)


class _LineMonitor:
    """Reports to the log, and to a file that starts empty, once `interval` indices have passed."""

    def __init__(
        self, name: str, monitor: Monitor | None, interval: int, verbose: bool, suffix: str
    ) -> None:
        self.name, self.interval, self.verbose = name, interval, verbose
        self.flush_at = -1
        self.sp = None if monitor is None else _place_of(name, monitor) + suffix
        if self.sp:
            Path(self.sp).parent.mkdir(parents=True, exist_ok=True)
            Path(self.sp).write_bytes(b"")

    def _is_due(self, index: int) -> bool:
        return index >= self.flush_at + self.interval

    def _report(self, index: int, for_log: str, for_file: str) -> None:
        self.flush_at = index
        if self.verbose:
            logger.info("iter=%s {%s}=%s", index, self.name, for_log)
        if self.sp:
            with Path(self.sp).open("a", encoding="utf-8") as file:
                file.write(f"{index} {for_file}\n")


class MonitorSeries(_LineMonitor):
    """Writes the mean of each interval's values to NAME.series.txt."""

    def __init__(
        self, name: str, monitor: Monitor | None = None, interval: int = 1, verbose: bool = True
    ) -> None:
        super().__init__(name, monitor, interval, verbose, ".series.txt")
        self.buf: list[Array] = []

    def add(self, index: int, value: Any) -> None:
        self.buf.append(_copy_of(value))
        if self._is_due(index):
            mean, self.buf = np.concatenate(self.buf, axis=None).mean(), []
            self._report(index, f"{mean}", f"{mean:g}")


class MonitorTimeElapsed(_LineMonitor):
    """Writes each interval's seconds and iterations, and the seconds in all, to NAME.timer.txt."""

    def __init__(
        self, name: str, monitor: Monitor | None = None, interval: int = 100, verbose: bool = True
    ) -> None:
        super().__init__(name, monitor, interval, verbose, ".timer.txt")
        self.start = self.lap = time.time()

    def add(self, index: int) -> None:
        if self._is_due(index):
            before, self.lap = self.lap, time.time()
            lap, steps, total = self.lap - before, index - self.flush_at, self.lap - self.start
            self._report(index, f"{lap}[sec/{steps}iter] {total}[sec]", f"{lap} {steps} {total}")


class MonitorImage:
    """Saves the first pictures of a batch at index 0 and at the end of each interval.

    `normalize_method` takes them as (pictures, channels, height, width) to the range from 0 to 1.
    """

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        interval: int = 1000,
        verbose: bool = True,
        num_images: int = 16,
        normalize_method: Callable[[Array], Array] | None = None,
    ) -> None:
        self.name, self.interval, self.verbose = name, interval, verbose
        self.num_images = num_images
        self.normalize_method = normalize_method or self.default_normalize_method
        self.save_dir = _place_of(name, monitor)
        Path(self.save_dir).mkdir(parents=True, exist_ok=True)

    def default_normalize_method(self, x: Array) -> Array:
        values = x if x.dtype.kind == "f" else x.astype(np.float64)
        with np.errstate(invalid="ignore"):
            return np.asarray((values - values.min()) / (np.ptp(values) or 1))

    def add(self, index: int, var: Any) -> None:
        """`var` ends in (channels, height, width). Up to 3 channels show; 2 get a blue of 1."""
        if index and (index + 1) % self.interval:
            return
        batch = _copy_of(var)
        if batch.ndim < 3:
            raise UsageError(
                f"expected pictures of (..., channels, height, width), found shape {batch.shape}"
            )
        first = batch.reshape(-1, *batch.shape[-3:])[: self.num_images]
        pictures = self.normalize_method(first)[:, :3]
        if pictures.shape[1] == 2:
            pictures = np.insert(pictures, 2, 255 if pictures.dtype == np.uint8 else 1, axis=1)
        saved = self._save(Path(self.save_dir, f"{index:06}"), pictures)
        if self.verbose:
            logger.info("iter=%s {%s} is saved as %s", index, self.name, saved)

    def _save(self, stem: Path, pictures: Array) -> str:
        for number, picture in enumerate(pictures):
            imsave(f"{stem}-{number:03}.png", picture, channel_first=True)
        return f"{stem}-*.png"


class MonitorImageTile(MonitorImage):
    """Saves the pictures side by side in one file."""

    def _save(self, stem: Path, pictures: Array) -> str:
        imsave(path := f"{stem}.png", tile_images(pictures))
        return path


def tile_images(data: Array, padsize: int = 1, padval: float = 0) -> Array:
    """Lay (pictures, channels, height, width) out in a square grid, with channels last.

    Each picture has `padsize` pixels to its right and below it. One channel gives two axes.
    """
    if data.ndim != 4:
        raise UsageError(f"expected (pictures, channels, height, width), found shape {data.shape}")
    count, channels, height, width = data.shape
    side, tall, wide = math.ceil(math.sqrt(count)), height + padsize, width + padsize
    grid = np.full((side * tall, side * wide, channels), padval, data.dtype)
    for number, picture in enumerate(np.moveaxis(data, 1, 3)):
        row, column = divmod(number, side)
        grid[row * tall :, column * wide :][:height, :width] = picture
    return grid[..., 0] if channels == 1 else grid


def plot_series(filename: PathLike, plot_kwargs: Mapping[str, Any] | None = None) -> None:
    """Draw the file of a `MonitorSeries` on Matplotlib's current axes."""
    _plot(filename, 1, 1, plot_kwargs)


def plot_time_elapsed(
    filename: PathLike,
    elapsed: bool = False,
    unit: str = "s",
    plot_kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Draw the time of each interval, or with `elapsed` the total, in s, m, h or d."""
    require_choice("unit", unit, _SECONDS_IN)
    _plot(filename, 3 if elapsed else 1, _SECONDS_IN[unit], plot_kwargs)


def _plot(path: PathLike, column: int, divisor: int, style: Mapping[str, Any] | None) -> None:
    try:
        pyplot = importlib.import_module("matplotlib.pyplot")
    except ImportError as error:
        raise ExtensionError("plots need Matplotlib; run pip install matplotlib") from error
    table = np.loadtxt(path, usecols=(0, column), ndmin=2)
    pyplot.plot(table[:, 0].astype(int), table[:, 1] / divisor, **(style or {}))


__getattr__ = missing_names(__name__)
