"""No command destroys an input or a stranger's file, leaves stale results, or minds a kill."""

import itertools
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, description, function, network, write
from PIL import Image
from training_runs import LABELS, X, run, snapshot, write_rows

import nnrt
from nnrt.base.folders import HIDDEN, staged
from nnrt.base.guard import Guard
from nnrt.format import files

FORWARD = "forward model.nnp --ctx numpy -d"


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nnrt.load(write(Path("model.nntxt"), classifier((1, 2, 2), trained=True))).save("model.nnp")
    nnrt.load("model.nnp").save("weights.npz")
    write_rows(X, LABELS)
    np.savez("rows.npz", x=X.reshape(-1, 1, 2, 2))
    for name, number in itertools.product("abc", range(4)):
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), ord(name) + 20 * number).save(f"photos/{name}/{number}.png")


def shown(folder):
    """Its files, apart from nnrt's record of them."""
    paths = (path for path in Path(folder).rglob("*") if HIDDEN not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in paths if path.is_file()}


def another_name(path, way):
    other = Path(f"other{Path(path).suffix}")
    if way == "symbolic link":
        other.symlink_to(path)
    elif way == "hard link":
        other.hardlink_to(path)
    elif way == "linked folder":
        Path("here").symlink_to(Path.cwd())
    return {"absolute": Path(path).absolute(), "linked folder": f"here/{path}"}.get(way, other)


@pytest.mark.parametrize("way", ["absolute", "symbolic link", "hard link", "linked folder"])
@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("export model.nnp {} --inference-only", "model.nnp"),
        ("export model.nntxt {} -p weights.npz", "weights.npz"),
        ("convert model.nnp {}", "model.nnp"),
        ("infer model.nnp rows.npz -o {} --ctx numpy", "rows.npz"),
        ("infer model.nntxt -p weights.npz -o {} --ctx numpy", "weights.npz"),
        ("quantize model.nnp {} -d data.csv --ctx numpy", "model.nnp"),
    ],
)
def test_an_input_is_never_the_output(request, line, source, way):
    if way in ("symbolic link", "linked folder"):
        request.getfixturevalue("symlinks")
    output = another_name(source, way)
    before = snapshot()
    assert "is an input of this command" in run(line.format(output), status=1).stderr
    assert snapshot() == before


def test_results_are_not_written_over_what_they_come_from():
    run("train model.nnp -o out --ctx numpy")
    shutil.copy("data.csv", "out/output_result.csv")
    shutil.copytree("photos", "images")
    before = snapshot()
    for line in (
        "train out/results.nnp -o out --overwrite --ctx numpy --dataset rows=data.csv",
        f"{FORWARD} out/output_result.csv -o out --overwrite",
        "dataset images -o . --size 2x2 --overwrite",
        "dataset photos -o photos --size 2x2 --overwrite",
    ):
        assert re.search("another (place|folder)", run(line, status=1).stderr)
        assert snapshot() == before


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{FORWARD} data.csv -o out", "confusion_matrix.png"),
        ("dataset photos -o out", "train.csv"),
        ("dataset photos -o out", "images/a/0.png"),
        ("decode_param -p weights.npz -o out", "W.txt"),
    ],
)
@pytest.mark.parametrize("was_ours", [False, True])
def test_a_file_of_the_user_s_needs_overwrite(line, name, was_ours):
    if was_ours:
        run(line)
        run(line)
    (path := Path("out", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    Path("out/notes.txt").write_text("mine")
    before = snapshot()
    assert "--overwrite" in run(line, status=1).stderr
    assert snapshot() == before
    run(f"{line} --overwrite")
    assert path.read_bytes() != b"mine" and Path("out/notes.txt").read_text() == "mine"


def test_results_among_the_photos_are_not_taken_for_a_class():
    for _ in range(2):
        run("dataset photos -o photos/made")
        assert Path("photos/made/train.csv").read_text().startswith("x:image,y:label;a;b;c\n")
    assert "made holds results of nnrt" in run("dataset photos -o out", status=1).stderr


def test_a_header_of_the_user_s_is_not_replaced():
    Path("net.h").write_text("int mine;")
    assert "net.h" in run("export model.nnp net.c --no-verify", status=1).stderr
    assert Path("net.h").read_text() == "int mine;" and not Path("net.c").exists()
    for _ in range(2):
        run("export model.nnp other.c --no-verify")


def test_a_rerun_leaves_what_a_first_run_would():
    run("dataset photos -o again")
    shutil.rmtree("photos/c")
    for folder in ("again", "fresh"):
        run(f"dataset photos -o {folder} --valid-share 0")
    assert shown("again") == shown("fresh")

    run(f"{FORWARD} data.csv -o twice")
    Path("bare.csv").write_text("x\nphotos/a/0.png\n")
    write(
        Path("map.nntxt"), description(network([function("ReLU", "x", "y")], {"x": (-1, 1, 4, 4)}))
    )
    run("forward map.nntxt -d photos -o twice --ctx numpy")
    for folder in ("twice", "once"):
        run(f"{FORWARD} bare.csv -o {folder}")
    assert shown("twice") == shown("once")


class Killed(BaseException):
    pass


def write_folder(names, content):
    with staged(Path("out"), "job", Guard()) as draft:
        for name in names:
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(content)


def test_a_folder_can_be_used_again_after_a_kill_at_any_step(monkeypatch):
    def die_after(steps, patch):
        """From then on nothing changes on the disk, so no clean-up can help."""
        count = itertools.count()
        for name in ("replace", "unlink", "rmdir"):

            def mortal(*arguments, real=getattr(os, name), **options):  # noqa: B008
                if next(count) >= steps:
                    raise Killed
                return real(*arguments, **options)

            patch.setattr(os, name, mortal)

    for steps in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        write_folder(["list.csv", "a/1", "a/2", "old/1"], "first")
        try:
            with monkeypatch.context() as patch:
                die_after(steps, patch)
                write_folder(["list.csv", "a/1", "b/1"], "second")
            break
        except Killed:
            contents = set(shown("out").values())
            assert len(contents) == 1 or not Path("out/list.csv").exists()
        write_folder(["list.csv", "a/1"], "third")
        assert shown("out") == {Path("list.csv"): b"third", Path("a/1"): b"third"}
    assert steps > 8


def test_a_record_cannot_lead_out_of_its_folder():
    write_folder(["a"], "kept")
    (record,) = Path("out", HIDDEN).glob("*/files.json")
    Path("outside").write_text("kept")
    record.write_text(record.read_text().replace('"a"', '"../outside"'))
    write_folder(["b"], "new")
    assert Path("outside").read_text() == "kept"


@pytest.mark.parametrize(
    "line",
    [
        "train model.nnp --data data.csv --valid data.csv -o out --epochs 1",
        "train model.nnp --dataset rows=data.csv -o out --epochs 1",
        "quantize model.nnp out/results.nnp -d data.csv --qat",
    ],
)
def test_a_model_names_its_data_without_this_machine_s_folders(line, tmp_path):
    Path("out").mkdir()
    run(f"{line} --ctx numpy")
    for path in Path("out").glob("*.nnp"):
        bundle = files.read([path])
        assert {dataset.uri for dataset in bundle.description.datasets.values()} == {"../data.csv"}
        assert tmp_path.name not in f"{bundle.description}{bundle.attachments}"
    os.chdir("photos")
    run("train ../out/results.nnp -o more --epochs 1 --ctx numpy")
