"""The progress of a training run on a terminal: a table of epochs above a bar."""

from __future__ import annotations

from collections.abc import Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

import nnrt

from .machine_load import Load, LoadMeter
from .output import printable
from .progress import PlainLines, figure, figures_of

_OTHER_LINES = 8  # the table's heading, the bar, the load, and room for a warning


class LiveTable(PlainLines):
    """A step only notes where it stands. Drawing happens on rich's own thread."""

    def started(
        self, epochs: int, steps_per_epoch: int, history: Sequence[nnrt.results.Epoch]
    ) -> None:
        super().started(epochs, steps_per_epoch, history)
        self._history, self._loads = list(history), dict[int, Load]()
        self._meter = LoadMeter(self._gpus)
        self._step: tuple[int, int, nnrt.results.Tally] | None = None
        self._activity, self._running = "compiling", True
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, refresh_per_second=2, get_renderable=self._drawn)
        self._live.start(refresh=True)

    def ended(self) -> None:
        self._running = False
        super().ended()
        self._live.stop()

    def _show_step(self, epoch: int, iteration: int, tally: nnrt.results.Tally) -> None:
        self._step, self._activity = (epoch, iteration, tally), ""

    def monitoring(self, name: str, share: float) -> None:
        self._activity = f"{name} {share:.0%}"

    def finished(self, epoch: nnrt.results.Epoch) -> None:
        self._loads[epoch.number] = self._epoch_meter.read()
        self._history = [*self._history, epoch]

    def _drawn(self) -> RenderableType:
        parts: list[RenderableType] = [self._table(self._history)] if self._history else []
        if self._running:
            parts += [self._bar(), Text(str(self._meter.read()), style="dim")]
        return Group(*parts)

    def _table(self, history: Sequence[nnrt.results.Epoch]) -> Table:
        shown = history[-max(1, self._console.height - _OTHER_LINES) :]
        best = next((epoch for epoch in reversed(history) if epoch.saved_as_best), None)
        names = list(dict.fromkeys(name for epoch in history for name in figures_of(epoch)))
        load_titles = ["CPU", "memory", "GPU"] if self._gpus.latest else ["CPU", "memory"]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for title in ("epoch", *names, "samples/s", "seconds", *load_titles):
            table.add_column(Text(printable(title)), justify="right", no_wrap=True)
        for epoch in shown:
            values = figures_of(epoch)
            table.add_row(
                f"{'* ' if epoch is best else ''}{epoch.number}",
                *(figure(values[name]) if name in values else "" for name in names),
                f"{epoch.samples_per_second:,.0f}" if epoch.samples_per_second else "",
                f"{epoch.seconds:.1f}",
                *self._loads.get(epoch.number, ())[: len(load_titles)],
                style="bold" if epoch is best else None,
            )
        return table

    def _bar(self) -> RenderableType:
        if not self._step:
            return Text(printable(self._activity))
        epoch, iteration, tally = self._step
        line = Table.grid(padding=(0, 1), expand=True)
        for ratio in (None, 1, None):
            line.add_column(ratio=ratio, no_wrap=True)
        line.add_row(
            f"epoch {epoch}/{self._epochs}",
            ProgressBar(self._steps, iteration),
            Text(printable(self._activity or self._status(iteration, tally))),
        )
        return line
