"""The files that a training run writes."""

import json
import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.files import atomic_write
from nnrt.training.checkpoint import Snapshot
from nnrt.training.curves import learning_curves
from nnrt.training.history import Epoch
from nnrt.training.team import Team

BEST, REPORT, PROGRESS = "results.nnp", "monitoring_report.yml", "progress.txt"
METRICS, CURVES = "metrics.jsonl", "learning_curve.svg"
_CHECKPOINT = re.compile(r"results_current_([0-9]+)\.nnp")
_DRAFTS = ".nnrt-*.tmp"  # what `atomic_write` leaves behind when it is killed


def epoch_of(checkpoint: Path) -> int:
    """The finished epochs that a checkpoint's name states, or -1 for any other file."""
    match = _CHECKPOINT.fullmatch(checkpoint.name)
    return int(match[1]) if match else -1


class ResultFolder:
    """A folder that the caller has claimed. An earlier run's files stay until one replaces them.

    Of several processes, only the leader looks into it or changes it.
    """

    def __init__(self, path: Path, team: Team, *, resume: bool, overwrite: bool) -> None:
        self.path, self._team = path, team
        with located(path):
            names = team.led(lambda: [entry.name for entry in path.iterdir()])
            checkpoints = sorted((path / n for n in names if epoch_of(Path(n)) >= 0), key=epoch_of)
            others = [path / name for name in (BEST, REPORT, METRICS, CURVES) if name in names]
            self.had_best = BEST in names
            self.latest = checkpoints[-1] if resume and checkpoints else None
            self._outdated = checkpoints if self.latest else checkpoints + others
            advice = "pass --resume to go on with it, or " if checkpoints else "pass "
            require(
                self.latest or overwrite or not self._outdated,
                f"an earlier run left {listing(p.name for p in self._outdated)} here"
                f"{' and no checkpoint to resume' if resume else ''}; "
                f"choose another folder with -o, or {advice}--overwrite",
            )
        self._report: list[str] = []
        self._progress_time = time.monotonic()

    def sweep(self) -> None:
        """Remove what a killed run left: half-written files, and a checkpoint it had replaced."""
        with located(self.path):
            for draft in self.path.glob(_DRAFTS) if self._team.is_leader else ():
                draft.unlink(missing_ok=True)
        if self.latest:
            self._remove_outdated()

    def write_checkpoint(self, epochs_done: int, snapshot: Snapshot) -> None:
        """The new checkpoint is durable before the old one goes."""
        path = self.path / f"results_current_{epochs_done}.nnp"
        self._team.write(path, snapshot)
        self.latest = path
        self._remove_outdated()

    def write_best(self, snapshot: Snapshot) -> None:
        self._team.write(self.path / BEST, snapshot)

    def write_initial(self, snapshot: Snapshot) -> None:
        """The whole result of a run of no epochs."""
        self.write_best(snapshot)
        self._outdated = [path for path in self._outdated if path.name != BEST]
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        for path in self._outdated:
            if path != self.latest and self._team.is_leader:
                with located(path):
                    path.unlink(missing_ok=True)
        self._outdated = [self.latest] if self.latest else []

    def write_history(self, history: Sequence[Epoch]) -> None:
        # The report's keys count from 0, as nnabla's do.
        self._report += (
            yaml.safe_dump({epoch.number - 1: epoch.values}, sort_keys=False, allow_unicode=True)
            for epoch in history[len(self._report) :]
        )
        self._write_text(REPORT, "".join(self._report))
        self._write_text(METRICS, "".join(f"{json.dumps(as_record(e))}\n" for e in history))
        self._write_text(CURVES, learning_curves(history))

    def read_report(self) -> dict[int, dict[str, float]]:
        """The values of each epoch, from 1, as far as the report can be read."""
        try:
            report = yaml.safe_load((self.path / REPORT).read_bytes())
            return {
                int(key) + 1: {str(name): float(value) for name, value in values.items()}
                for key, values in report.items()
            }
        except (OSError, yaml.YAMLError, ValueError, TypeError, AttributeError):
            return {}

    def write_progress(self, line: str) -> None:
        """At most once a second, for programs that poll the file."""
        if time.monotonic() - self._progress_time >= 1:
            self._progress_time = time.monotonic()
            with suppress(NnrtError):  # not worth a run
                self._write_text(PROGRESS, line)

    def clear_progress(self) -> None:
        if self.latest or (self.path / PROGRESS).exists():
            with suppress(NnrtError):
                self._write_text(PROGRESS, "")

    def _write_text(self, name: str, text: str) -> None:
        if self._team.is_leader:
            with atomic_write(self.path / name) as file:
                file.write(text.encode())


def as_record(epoch: Epoch) -> dict[str, object]:
    """An epoch for scripts. JSON has no NaN or infinity; they become null."""
    return {
        "epoch": epoch.number,
        "seconds": epoch.seconds,
        "samples_per_second": epoch.samples_per_second,
        "saved_as_best": epoch.saved_as_best,
        "values": {n: value if math.isfinite(value) else None for n, value in epoch.values.items()},
    }
