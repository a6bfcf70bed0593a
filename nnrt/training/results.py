"""The files that a training run writes."""

import time
from collections.abc import Mapping
from pathlib import Path

import yaml

from nnrt.base.errors import listing, located, require
from nnrt.base.files import atomic_write
from nnrt.runtime.contents import Contents

BEST, REPORT, PROGRESS = "results.nnp", "monitoring_report.yml", "progress.txt"
_LATEST = "results_current_{}.nnp"


class ResultFolder:
    """Nothing is created until there is something to write."""

    def __init__(self, path: Path, contents: Contents, overwrite: bool) -> None:
        self.path, self._contents = path, contents
        with located(path):
            require(
                path.is_dir() or not path.exists(),
                "expected a folder for the results, found a file",
            )
            self._outdated = sorted(path.glob(_LATEST.format("[0-9]*")))
            earlier = [p for p in (path / BEST, path / REPORT, *self._outdated) if p.exists()]
            require(
                overwrite or not earlier,
                f"an earlier run left {listing(p.name for p in earlier)} here; "
                "choose another folder with -o, or pass --overwrite",
            )
        self.latest: Path | None = None
        self._report = ""
        self._progress_time = time.monotonic()

    def write_best(self) -> None:
        self._contents.write(self._prepared(BEST))

    def write_epoch(self, epoch: int, values: Mapping[str, float]) -> None:
        """The new checkpoint is durable before the old one goes."""
        self.latest = self._prepared(_LATEST.format(epoch))
        self._contents.write(self.latest)
        for path in self._outdated:
            if path != self.latest:
                with located(path):
                    path.unlink(missing_ok=True)
        self._outdated = [self.latest]
        # The report's keys count from 0, as nnabla's do.
        self._report += yaml.safe_dump(
            {epoch - 1: dict(values)}, sort_keys=False, allow_unicode=True
        )
        self._write_text(REPORT, self._report)

    def write_progress(self, line: str) -> None:
        """At most once a second, for programs that poll the file."""
        if time.monotonic() - self._progress_time >= 1:
            self._progress_time = time.monotonic()
            self._write_text(PROGRESS, line)

    def finish(self) -> None:
        self._write_text(PROGRESS, "")

    def _write_text(self, name: str, text: str) -> None:
        with atomic_write(self._prepared(name)) as file:
            file.write(text.encode())

    def _prepared(self, name: str) -> Path:
        with located(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        return self.path / name
