"""Monitors, progress, the logger and its settings."""

import os
import subprocess
import sys

import numpy as np
import pytest

from nnrt.nnabla import monitor as M
from nnrt.nnabla.utils import progress
from nnrt.nnabla.utils.image_utils import imread


def test_a_series_has_the_mean_of_each_interval(tmp_path, caplog):
    (path := tmp_path / "Training-loss.series.txt").write_text("an earlier run")
    series, loss = M.MonitorSeries("Training loss", M.Monitor(tmp_path), interval=3), np.zeros(())
    for index in range(7):
        loss[...] = index / 3  # the same memory each time, as with `loss.d`
        series.add(index, loss)
    assert path.read_text() == "2 0.333333\n5 1.33333\n"
    assert caplog.messages[0] == f"iter=2 {{Training loss}}={1 / 3}"


def test_a_timer_has_the_lap_and_the_total(tmp_path, monkeypatch):
    clock = iter([10.0, 12.0, 15.0])
    monkeypatch.setattr(M.time, "time", lambda: next(clock))
    timer = M.MonitorTimeElapsed("time", M.Monitor(tmp_path), interval=2, verbose=False)
    for index in range(4):
        timer.add(index)
    monkeypatch.undo()
    assert (tmp_path / "time.timer.txt").read_text() == "1 2.0 2 2.0\n3 3.0 2 5.0\n"


def test_pictures_are_saved_first_and_after_each_interval(tmp_path):
    pictures = M.MonitorImage("a b", M.Monitor(tmp_path), interval=3, num_images=2)
    for index in range(4):
        pictures.add(index, np.arange(6.0).reshape(3, 2, 1, 1))
    names = sorted(path.stem for path in (tmp_path / "a-b").iterdir())
    assert names == ["000000-000", "000000-001", "000002-000", "000002-001"]
    assert imread(tmp_path / "a-b" / "000002-001.png").tolist() == [[[170, 255, 255]]]


@pytest.mark.parametrize("value", [3, np.nan, np.inf])
def test_a_picture_with_no_range_is_black(tmp_path, value):
    M.MonitorImageTile("flat", M.Monitor(tmp_path)).add(0, np.full((1, 1, 1, 1), value))
    assert imread(tmp_path / "flat" / "000000.png").tolist() == [[0, 0], [0, 0]]


def test_tiles_fill_a_square_by_rows():
    tiles = M.tile_images(np.arange(3).reshape(3, 1, 1, 1), padval=9)
    assert tiles.tolist() == [[0, 9, 1, 9], [9] * 4, [2, 9, 9, 9], [9] * 4]


def test_plots_read_the_monitors_files(tmp_path, monkeypatch):
    drawn = []

    class Pyplot:
        def plot(x, y, **style):  # noqa: N805
            drawn.append((x.tolist(), y.tolist(), style))

    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", Pyplot)
    (path := tmp_path / "time.timer.txt").write_text("9 30 10 120\n")
    M.plot_series(path, {"label": "a"})
    M.plot_time_elapsed(path, elapsed=True, unit="m")
    assert drawn == [([9], [30], {"label": "a"}), ([9], [2], {})]


def test_progress_reaches_the_file_and_the_callback(tmp_path, monkeypatch):
    for name in ("state_file_name", "state_callback"):
        monkeypatch.setattr(progress, name, getattr(progress, name))
    calls = []
    progress.configure_progress(tmp_path / "state", lambda *call: calls.append(call))
    monkeypatch.setattr(progress, "_written_at", -np.inf)
    progress.progress("Training", 0.125)
    assert (tmp_path / "state").read_text() == "Training (12.50%)"
    assert calls == [(None, 0), ("Training", 0.125)]


def logged(folder, script):
    (folder / "script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "-m", "nnrt.nnabla", "script.py"],
        cwd=folder,
        env=os.environ | {"NNABLA_CONFIG_FILE_PATH": "chosen.conf"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr.splitlines()


def test_every_import_gives_the_one_logger(tmp_path):
    script = """
import logging
import nnabla as nn
from nnabla import logger as a
import nnabla.logger as b
from nnabla.logger import logger as c
assert a is b is c is nn.logger is logging.getLogger("nnabla")
assert not logging.root.handlers and logging.root.level == logging.WARNING
a.debug("hidden")
a.info("shown")
logging.basicConfig(format="root: %(message)s")
a.info("once")
"""
    first, second = logged(tmp_path, script)
    assert first.endswith(" [nnabla][INFO]: shown") and second == "root: once"
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_settings_files_choose_the_levels_and_a_log_file(tmp_path):
    (tmp_path / "nnabla.conf").write_text(
        "[LOG]\nlog_file_name = run.log\nlog_console_level = INFO"
    )
    (tmp_path / "chosen.conf").write_text("[LOG]\nlog_console_level = ERROR")
    assert logged(tmp_path, "from nnabla import logger; logger.debug('a'); logger.info('b')") == []
    assert [line[-1] for line in (tmp_path / "run.log").read_text().splitlines()] == ["a", "b"]
