"""The driver of `make check-gpu`, with parts that need no GPU."""

import sys

import check_gpu
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it ends process groups")


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs a part for each script, and gives the exit status and the report."""

    def status_and_report(*scripts, seconds=600):
        parts = [check_gpu.Part(str(n), f"Part {n}", 1, ["-c", x]) for n, x in enumerate(scripts)]
        (tmp_path / "shared").mkdir()
        flags = ["--kit", tmp_path, "--report", tmp_path / "report.md", "--seconds", seconds]
        monkeypatch.setattr(check_gpu, "parts", lambda *_: parts)
        monkeypatch.setattr(sys, "argv", ["check_gpu.py", *map(str, flags)])
        return check_gpu.main(), (tmp_path / "report.md").read_text()

    return status_and_report


def test_it_passes_if_every_part_does(check):
    status, report = check("import nnrt_cli; print('imported')")
    assert status == 0 and "imported" in report and "Part 0: passed" in report


def test_it_goes_on_after_a_failure_and_reports_as_it_goes(check, tmp_path):
    reading = f"print('so far', 'FAILED' in open({str(tmp_path / 'report.md')!r}).read())"
    status, report = check("raise SystemExit('no device')", reading)
    assert status == 1 and "no device" in report and "so far True" in report
    assert "Part 0: FAILED" in report and "Part 1: passed" in report


def test_a_part_that_hangs_is_ended(check):
    status, report = check("import time; time.sleep(3600)", seconds=0.5)
    assert status == 1 and "Part 0: RAN OUT OF TIME" in report
