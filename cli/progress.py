"""The progress of a training run: a bar on a terminal, plain lines anywhere else."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from nnrt.training.run import Epoch

from .output import printable

_SECONDS_BETWEEN_PLAIN_LINES = 30


class TrainingDisplay:
    def __init__(self, epochs: int, steps_per_epoch: int) -> None:
        self._epochs, self._total = epochs, epochs * steps_per_epoch
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("compiling", total=self._total, status="")
        self._steps = self._samples = 0
        self._began = self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def stepped(self, epoch: int, cost: float, samples: int) -> None:
        if self._steps:
            self._samples += samples
        else:
            self._began = time.monotonic()  # the first step compiles, and would spoil the rate
        self._steps += 1
        title, status = f"epoch {epoch}/{self._epochs}", f"loss {cost:.4f}  {self._pace()}"
        self._bar.update(self._task, completed=self._steps, description=title, status=status)
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_PLAIN_LINES:
            self._line(f"{title}  {self._steps / self._total:.0%}  {status}")

    def monitoring(self, name: str, share: float) -> None:
        self._bar.update(self._task, status=f"{printable(name)} {share:.0%}")

    def finished(self, epoch: Epoch) -> None:
        values = {"loss" if name == "cost" else name: value for name, value in epoch.values.items()}
        figures = "  ".join(f"{name} {value:.4f}" for name, value in values.items())
        self._line(f"epoch {epoch.number}/{self._epochs}  {figures}  {self._pace()}")

    def _pace(self) -> str:
        elapsed = time.monotonic() - self._began
        if self._steps < 2 or not elapsed:
            return ""
        left = timedelta(seconds=round(elapsed / (self._steps - 1) * (self._total - self._steps)))
        return f"{self._samples / elapsed:,.0f} samples/s  {left} left"

    def _line(self, text: str) -> None:
        self._console.print(printable(text).rstrip(), soft_wrap=True)
        self._last_line = time.monotonic()
