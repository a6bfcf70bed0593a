"""The files that a training run writes."""

import json
import re
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from nnrt.base import held
from nnrt.base.errors import NnrtError, NnrtWarning, listing, located, require
from nnrt.base.files import atomic_write
from nnrt.base.guard import Guard
from nnrt.training.checkpoint import Snapshot
from nnrt.training.communicator import Communicator
from nnrt.training.curves import learning_curves
from nnrt.training.history import Epoch

BEST, REPORT, PROGRESS = "results.nnp", "monitoring_report.yml", "progress.txt"
METRICS, CURVES = "metrics.jsonl", "learning_curve.svg"
_LOGS = REPORT, METRICS, CURVES
_CHECKPOINT = re.compile(r"results_current_([0-9]+)\.nnp")
_FIRST = ".nnrt-first-"  # before the name of a checkpoint that is to replace an earlier run
_PROGRESS_LINE = re.compile(rb"\s*\Z|Training|Evaluating|Create cache")  # ours or nnabla's
_DRAFTS = ".nnrt-*.tmp"  # what `atomic_write` leaves behind when it is killed


def epoch_of(checkpoint: Path) -> int:
    """The finished epochs that a checkpoint's name states, or -1 for any other file."""
    match = _CHECKPOINT.fullmatch(held.version_of(checkpoint)[0])
    return int(match[1]) if match else -1


def _is_of_a_run(path: Path) -> bool:
    return epoch_of(path) >= 0 or held.version_of(path)[0] in (BEST, *_LOGS)


def _age(path: Path) -> tuple[int, tuple[str, int]]:
    return epoch_of(path), held.version_of(path)


class ResultFolder:
    """A folder that the caller has claimed. An earlier run's files stay until one replaces them.

    Of several processes, only the leader looks into it or changes it. A file that another
    program holds does not end the run: its newer version waits beside it until it is free.
    """

    def __init__(
        self, path: Path, communicator: Communicator, guard: Guard, *, resume: bool, overwrite: bool
    ) -> None:
        self.path, self._communicator, self._guard = path, communicator, guard
        self.spare_inputs()
        with located(path):
            names = communicator.led(self._settled_names)
            found = sorted((path / name for name in names), key=_age)
            checkpoints = [x for x in found if epoch_of(x) >= 0]
            others = [x for x in found if epoch_of(x) < 0]
            bests = [x for x in others if held.version_of(x)[0] == BEST]
            self.had_best, self.best = bool(bests), bests[-1] if bests else path / BEST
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
        if not self.latest:
            communicator.led(lambda: held.require_free([*checkpoints, *bests]))
        self._waiting: set[Path] = set()  # the held files that the user has been told of
        self._report: list[str] = []
        self._progress_time = time.monotonic()

    def spare_inputs(self) -> None:
        """Refuse if the run would replace or remove a file that it reads."""
        progress = self.path / PROGRESS
        self._communicator.led(lambda: self._guard.spare_inputs([*self._files(), progress]))

    def _files(self) -> list[Path]:
        """Those of a run that are here, the checkpoints first."""
        with located(self.path):
            return sorted(filter(_is_of_a_run, self.path.iterdir()), key=lambda x: epoch_of(x) < 0)

    def _settled_names(self) -> list[str]:
        """The names of a run's files, once a replacement that a kill cut short is finished."""
        for first in self.path.glob(f"{_FIRST}*"):
            self._replace_earlier_run(first)
        return [path.name for path in self._files()]

    def _replace_earlier_run(self, first: Path) -> None:
        for path in self._files():
            with located(path):
                if held.version_of(path)[0] in _LOGS:  # which get newer versions
                    held.remove_if_free(path)
                else:
                    held.once_free(path.unlink)
        with located(self.path):
            held.once_free(lambda: first.replace(self.path / first.name.removeprefix(_FIRST)))

    def _spare_other_progress(self) -> None:
        with located(path := self.path / PROGRESS):
            is_other = path.is_file() and not _PROGRESS_LINE.match(path.read_bytes())
        if is_other:
            self._guard.spare_strangers([path], "choose another folder, or pass `overwrite=True`")

    def sweep(self) -> None:
        """Remove what a killed run left: half-written files, and a checkpoint it had replaced."""
        with located(self.path):
            for draft in self.path.glob(_DRAFTS) if self._communicator.is_leader else ():
                held.remove_if_free(draft)
        if self.latest:
            self._remove_outdated()

    def write_checkpoint(self, epochs_done: int, snapshot: Snapshot) -> None:
        """The new checkpoint is durable before the old one goes."""
        path = self.path / f"results_current_{epochs_done}.nnp"
        if self._outdated and not self.latest:
            # Beside another run's checkpoint, this one could be taken for the older.
            self._communicator.write(first := path.with_name(_FIRST + path.name), snapshot)
            self._communicator.led(lambda: self._replace_earlier_run(first))
            self._outdated, self.best = [], self.path / BEST
        else:
            path = self._write_model(path, snapshot)
        self.latest = path
        self._remove_outdated()

    def write_best(self, snapshot: Snapshot) -> None:
        self.best = self._write_model(self.path / BEST, snapshot)

    def _write_model(self, path: Path, snapshot: Snapshot) -> Path:
        written = self._write(path, lambda place: self._communicator.write(place, snapshot))
        return self._communicator.led(lambda: written)

    def _write(self, path: Path, write: Callable[[Path], None]) -> Path:
        """Returns where the new content is, which only the leader knows."""
        if not self._communicator.is_leader:
            write(path)
            return path
        with located(self.path):
            place = held.next_version(path) if held.waiting_for(path) else path
        try:
            write(place)
        except held.HeldError:
            if not held.waiting_for(path):
                raise
        with located(path):
            written = held.settle(path)
        if written != path and path not in self._waiting:
            self._waiting.add(path)
            warnings.warn(
                f"another program has {path} open. Until it is closed, newer versions are saved "
                f"beside it, beginning with {written.name}",
                NnrtWarning,
                stacklevel=1,
            )
        return written

    def write_initial(self, snapshot: Snapshot) -> None:
        """The whole result of a run of no epochs."""
        self.write_best(snapshot)
        self._outdated = [path for path in self._outdated if path != self.best]
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        """A file that is held is left for the next time."""
        left = [self.latest] if self.latest else []
        for path in self._outdated:
            with located(path):
                is_due = path != self.latest and self._communicator.is_leader
                if is_due and not held.remove_if_free(path):
                    left.append(path)
        self._outdated = left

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
            self._show_progress(line, waits=False)

    def finish(self) -> None:
        """Clear the progress, and put in place what has been waiting for a held file."""
        if self.latest or (self.path / PROGRESS).exists():
            self._show_progress("", waits=True)
        if self.latest and self._communicator.is_leader:
            with suppress(OSError, NnrtError):  # the files are saved, and an error may be under way
                self.best = held.settle(self.path / BEST)
                self.latest = held.settle(self.path / held.version_of(self.latest)[0])
                for name in _LOGS:
                    held.settle(self.path / name)
                self._remove_outdated()

    def _show_progress(self, line: str, waits: bool) -> None:
        if self._communicator.is_leader:
            path = self.path / PROGRESS
            with suppress(NnrtError), atomic_write(path, durable=False, waits=waits) as file:
                file.write(line.encode())

    def _write_text(self, name: str, text: str) -> None:
        def write(path: Path) -> None:
            with atomic_write(path) as file:
                file.write(text.encode())

        if self._communicator.is_leader:
            self._write(self.path / name, write)
