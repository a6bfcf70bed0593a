"""The progress of a training run, as plain lines. `live_table` adds the form for a terminal."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta

import nnrt

from .machine_load import GpuWatcher, LoadMeter
from .output import note

_SECONDS_BETWEEN_PLAIN_LINES = 30


def figures_of(epoch: nnrt.results.Epoch) -> dict[str, float]:
    """By heading: the loss, that of each optimizer if there are several, and the monitors."""
    values = [("loss" if name == "cost" else name, x) for name, x in epoch.values.items()]
    return dict([*values[:1], *_own_losses(epoch.losses), *values[1:]])


def _own_losses(losses: Mapping[str, float]) -> list[tuple[str, float]]:
    return [(f"{name} loss", loss) for name, loss in losses.items()]


def figure(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-4 <= abs(value) < 1e4 else f"{value:.2e}"


class PlainLines(nnrt.Observer):
    def note(self, line: str) -> None:
        note(line)

    def started(
        self, epochs: int, steps_per_epoch: int, history: Sequence[nnrt.results.Epoch]
    ) -> None:
        self._epochs, self._steps = epochs, epochs * steps_per_epoch
        self._gpus = GpuWatcher()
        self._epoch_meter = LoadMeter(self._gpus)
        self._first: tuple[int, float] | None = None  # this process's first step, and its end
        self._last_line = time.monotonic()

    def ended(self) -> None:
        self._gpus.close()

    def stepped(self, epoch: int, iteration: int, tally: nnrt.results.Tally) -> None:
        self._first = self._first or (iteration, time.monotonic())
        self._show_step(epoch, iteration, tally)

    def _show_step(self, epoch: int, iteration: int, tally: nnrt.results.Tally) -> None:
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_PLAIN_LINES:
            share = f"{iteration / self._steps:.0%}"
            self._line(epoch, share, self._status(iteration, tally))

    def finished(self, epoch: nnrt.results.Epoch) -> None:
        self._line(
            epoch.number,
            *(f"{name} {figure(value)}" for name, value in figures_of(epoch).items()),
            _pace(epoch.samples_per_second),
            str(self._epoch_meter.read()),
            self._time_left(self._steps * epoch.number // self._epochs),
        )

    def _status(self, iteration: int, tally: nnrt.results.Tally) -> str:
        losses = (
            f"{n} {figure(x)}" for n, x in _own_losses(tally.losses) or [("loss", tally.cost)]
        )
        parts = (*losses, _pace(tally.samples_per_second), self._time_left(iteration))
        return "  ".join(filter(None, parts))

    def _time_left(self, iteration: int) -> str:
        """From the pace since the first step, which compiles. Monitors and saving count."""
        if not self._first or iteration in (self._first[0], self._steps):
            return ""
        step_seconds = (time.monotonic() - self._first[1]) / (iteration - self._first[0])
        seconds = min(step_seconds * (self._steps - iteration), timedelta.max.days)
        return f"{timedelta(seconds=round(seconds))} left"

    def _line(self, epoch: int, *parts: str) -> None:
        note("  ".join([f"epoch {epoch}/{self._epochs}", *filter(None, parts)]))
        self._last_line = time.monotonic()


def _pace(samples_per_second: float | None) -> str:
    return f"{samples_per_second:,.0f} samples/s" if samples_per_second else ""
