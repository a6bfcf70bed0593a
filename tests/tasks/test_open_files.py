"""On Windows, nobody can save a file that a task has left open."""

import gc
from pathlib import Path

import psutil
import pytest
from made_data import dense_model

import nnrt

pytestmark = pytest.mark.skipif(psutil.WINDOWS, reason="Wine does not list a process's open files")
TASKS = {
    "evaluate": lambda model: nnrt.evaluate(model, "data.csv", "out", ctx="numpy"),
    "train": lambda model: nnrt.train(model, "out", data="data.csv", epochs=1, ctx="numpy"),
}


@pytest.fixture(autouse=True)
def _without_the_collector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gc.disable()
    yield
    gc.enable()


def left_open():
    return [x.path for x in psutil.Process().open_files() if Path.cwd() in Path(x.path).parents]


@pytest.mark.parametrize("task", TASKS)
def test_a_task_closes_its_files(task):
    Path("data.csv").write_text("x__0,x__1,y\n" + "1,2,0.5\n" * 20)
    TASKS[task](dense_model((2,), 1))
    assert left_open() == []


@pytest.mark.parametrize("row", ['1,"2,0.5', "1,2", "1,absent.npy,0.5"])
@pytest.mark.parametrize("task", TASKS)
def test_a_refusal_that_is_kept_holds_no_file_open(task, row):
    Path("data.csv").write_text("x__0,x__1,y\n" + "1,2,0.5\n" * 300 + row + "\n1,2,0.5")
    with pytest.raises(nnrt.NnrtError, match="line 302") as kept:
        TASKS[task](dense_model((2,), 1))
    assert kept.value.__traceback__ and left_open() == []
