"""The files that a training run writes."""

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.files import atomic_write
from nnrt.base.guard import Guard
from nnrt.training.checkpoint import Snapshot
from nnrt.training.communicator import Communicator
from nnrt.training.curves import learning_curves
from nnrt.training.history import Epoch

BEST, REPORT, PROGRESS = "results.nnp", "monitoring_report.yml", "progress.txt"
METRICS, CURVES = "metrics.jsonl", "learning_curve.svg"
_CHECKPOINT = re.compile(r"results_current_([0-9]+)\.nnp")
_FIRST = ".nnrt-first-"  # before the name of a checkpoint that is to replace an earlier run
_PROGRESS_LINE = re.compile(rb"\s*\Z|Training|Evaluating|Create cache")  # ours or nnabla's
_DRAFTS = ".nnrt-*.tmp"  # what `atomic_write` leaves behind when it is killed


def epoch_of(checkpoint: Path) -> int:
    """The finished epochs that a checkpoint's name states, or -1 for any other file."""
    match = _CHECKPOINT.fullmatch(checkpoint.name)
    return int(match[1]) if match else -1


class ResultFolder:
    """A folder that the caller has claimed. An earlier run's files stay until one replaces them.

    Of several processes, only the leader looks into it or changes it.
    """

    def __init__(
        self, path: Path, communicator: Communicator, guard: Guard, *, resume: bool, overwrite: bool
    ) -> None:
        self.path, self._communicator, self._guard = path, communicator, guard
        self.spare_inputs()
        with located(path):
            names = communicator.led(self._settled_names)
            checkpoints = sorted((path / n for n in names if epoch_of(Path(n)) >= 0), key=epoch_of)
            others = [path / name for name in (BEST, REPORT, METRICS, CURVES) if name in names]
            self.had_best = BEST in names
            self.latest = checkpoints[-1] if resume and checkpoints else None
            self._outdated = checkpoints if self.latest else checkpoints + others
            advice = "pass `resume=True` to go on with it, or " if checkpoints else "pass "
            require(
                self.latest or overwrite or not self._outdated,
                f"an earlier run left {listing(p.name for p in self._outdated)} here"
                f"{' and no checkpoint to resume' if resume else ''}; "
                f"choose another folder with `out`, or {advice}`overwrite=True`",
            )
        communicator.led(self._spare_other_progress)
        self._report: list[str] = []
        self._progress_time = time.monotonic()

    def spare_inputs(self) -> None:
        """Refuse if the run would replace or remove a file that it reads."""
        self._communicator.led(lambda: self._guard.spare_inputs(self._files(PROGRESS)))

    def _files(self, *more: str) -> list[Path]:
        """Those of a run that are here, the checkpoints first."""
        with located(self.path):
            found = [path for path in self.path.iterdir() if epoch_of(path) >= 0]
        others = (self.path / name for name in (BEST, REPORT, METRICS, CURVES, *more))
        return [*found, *filter(os.path.lexists, others)]

    def _settled_names(self) -> list[str]:
        """The folder's names, once a replacement that a kill cut short has been finished."""
        for first in self.path.glob(f"{_FIRST}*"):
            self._replace_earlier_run(first)
        return [entry.name for entry in self.path.iterdir()]

    def _replace_earlier_run(self, first: Path) -> None:
        with located(self.path):
            for path in self._files():
                path.unlink()
            first.replace(first.with_name(first.name.removeprefix(_FIRST)))

    def _spare_other_progress(self) -> None:
        with located(path := self.path / PROGRESS):
            is_other = path.is_file() and not _PROGRESS_LINE.match(path.read_bytes())
        if is_other:
            self._guard.spare_strangers([path], "choose another folder, or pass `overwrite=True`")

    def sweep(self) -> None:
        """Remove what a killed run left: half-written files, and a checkpoint it had replaced."""
        with located(self.path):
            for draft in self.path.glob(_DRAFTS) if self._communicator.is_leader else ():
                draft.unlink(missing_ok=True)
        if self.latest:
            self._remove_outdated()

    def write_checkpoint(self, epochs_done: int, snapshot: Snapshot) -> None:
        """The new checkpoint is durable before the old one goes."""
        path = self.path / f"results_current_{epochs_done}.nnp"
        if self._outdated and not self.latest:
            # Beside another run's checkpoint, this one could be taken for the older.
            self._communicator.write(first := path.with_name(_FIRST + path.name), snapshot)
            self._communicator.led(lambda: self._replace_earlier_run(first))
            self._outdated = []
        else:
            self._communicator.write(path, snapshot)
        self.latest = path
        self._remove_outdated()

    def write_best(self, snapshot: Snapshot) -> None:
        self._communicator.write(self.path / BEST, snapshot)

    def write_initial(self, snapshot: Snapshot) -> None:
        """The whole result of a run of no epochs."""
        self.write_best(snapshot)
        self._outdated = [path for path in self._outdated if path.name != BEST]
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        for path in self._outdated:
            if path != self.latest and self._communicator.is_leader:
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
        self._write_text(METRICS, "".join(f"{json.dumps(e.as_record())}\n" for e in history))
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
        if self._communicator.is_leader:
            with atomic_write(self.path / name) as file:
                file.write(text.encode())
