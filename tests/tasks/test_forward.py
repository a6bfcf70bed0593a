"""`nnrt forward` and `nnrt dataset`."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from descriptions import classifier, description, function, network, write
from graphs import assert_close
from nnrt_cli.main import main
from PIL import Image

# Scores that are their own prediction, and labels: 3 of 5 are right.
TABLE = """#note,x__0,x__1,x__2,y:label;cat;=dog;bird
=1+1,9,0,0,0
-5,0,9,0,1
"a, b",0,9,0,0
@me,9,0,0,0
last,0,9,0,2
"""


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def forward(model, data, out, *more, status=0):
    return run("forward", model, "-d", data, "-o", out, "--ctx", "numpy", *more, status=status)


def rows_in(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def model_of(folder, functions, shape, outputs=(("out", "y'"),), batch_size=2):
    message = description(network(functions, {"in": shape}, batch_size=batch_size))
    message.executor.add(
        name="runtime",
        network_name="net",
        data_variable=[{"variable_name": "in", "data_name": "x"}],
        output_variable=[{"variable_name": v, "data_name": name} for v, name in outputs],
    )
    return write(folder / "model.nntxt", message)


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "data.csv").write_text(TABLE)
    return path


@pytest.fixture
def scorer(tmp_path):
    return model_of(tmp_path, [function("Softmax", "in", "out", axis=1)], (-1, 3))


def test_scores_count_every_row_once(tmp_path, scorer, table):
    (report,) = json.loads(forward(scorer, table, tmp_path / "out", "--json").stdout)["outputs"]
    assert (report["correct"], report["total"], report["accuracy"]) == (3, 5, 0.6)
    assert report["confusion_matrix"] == [[2, 1, 0], [0, 1, 0], [0, 1, 0]]
    assert [(c["name"], c["precision"], c["recall"]) for c in report["classes"]] == [
        ("cat", 1, 2 / 3),
        ("=dog", 1 / 3, 1),
        ("bird", None, 0),
    ]
    assert rows_in(tmp_path / "out/confusion_matrix.csv")[2] == ["'=dog", "0", "1", "0"]
    with Image.open(tmp_path / "out/confusion_matrix.png") as picture:
        assert (25, 90, 170) in [colour for _, colour in picture.getcolors(2**16)]
    assert "accuracy 0.6000 (3 of 5)" in forward(scorer, table, tmp_path / "out").stdout


def test_the_result_repeats_the_rows_and_text_stays_text(tmp_path, scorer, table):
    forward(scorer, table, tmp_path / "out")
    header, *rows = rows_in(tmp_path / "out/output_result.csv")
    assert header == [*TABLE.split("\n")[0].split(","), "y'__0", "y'__1", "y'__2"]
    assert [row[0] for row in rows] == ["'=1+1", "-5", "a, b", "'@me", "last"]
    assert_close(np.float32(rows[4][5:]), np.exp([0, 9, 0]) / np.exp([0, 9, 0]).sum())


def test_names_stay_text_in_any_terminal(tmp_path, scorer, table):
    table.write_text(TABLE.replace("cat", "猫\x1b[2J\u202e"), "utf-8")
    command = ["forward", scorer, "-d", table, "-o", tmp_path / "out", "--ctx", "numpy"]
    result = CliRunner("cp1252").invoke(main, list(map(str, command)), catch_exceptions=False)
    assert r"\u732b\x1b[2J\u202e" in result.stdout


@pytest.mark.parametrize("name", ["=A1", "+A1", "-A1", "@A1", " =A1", "\t=A1", "a\r=A1"])
def test_an_output_s_name_is_no_formula(tmp_path, table, name):
    model = model_of(tmp_path, [function("Exp", "in", "out")], (-1, 3), [("out", name)])
    forward(model, table, tmp_path / "out")
    heading = rows_in(tmp_path / "out/output_result.csv")[0][-1]
    assert heading == ("a\n=A1__2" if "\r" in name else f"'{name}__2")


def test_a_pinned_batch_size_is_filled_up(tmp_path, table):
    functions = [
        function("Constant", [], "zeros", val=0, shape=(4, 3)),
        function("Add2", "in zeros", "out"),
    ]
    forward(model_of(tmp_path, functions, (4, 3), batch_size=4), table, tmp_path / "out")
    rows = rows_in(tmp_path / "out/output_result.csv")[1:]
    assert [list(map(float, row[5:])) for row in rows] == [list(map(float, r[1:4])) for r in rows]
    assert len(rows) == 5


def test_a_lone_probability_is_judged_at_one_half(tmp_path):
    (data := tmp_path / "data.csv").write_text("x,y\n-2,0\n3,1\n1,0\n")
    model = model_of(tmp_path, [function("Sigmoid", "in", "out")], (-1, 1))
    (report,) = json.loads(forward(model, data, tmp_path / "out", "--json").stdout)["outputs"]
    assert report["confusion_matrix"] == [[1, 1], [0, 1]]


def test_outputs_become_files_by_their_rank(tmp_path):
    np.save(tmp_path / "a.npy", values := np.linspace(-0.2, 1.2, 12, dtype=np.float32))
    (data := tmp_path / "data.csv").write_text("x\n.\\a.npy\n")
    shapes = {"../matrix": (3, 4), "colour": (3, 2, 2), "planes": (2, 2, 3)}
    functions = [function("Reshape", "in", [name], shape=(-1, *s)) for name, s in shapes.items()]
    model = model_of(tmp_path, functions, (-1, 12), [(name, name) for name in shapes])
    forward(model, data, out := tmp_path / "out")
    header, row = rows_in(out / "output_result.csv")
    assert header == ["x", "../matrix", "colour", "planes__0", "planes__1"]
    assert row == [
        "./a.npy",
        "./0_0000/0.csv",
        "./1_0000/0.npy",
        "./2_0000/0_0.npy",
        "./2_0000/1_0.npy",
    ]
    assert np.array_equal(np.float32(rows_in(out / row[1])), values.reshape(3, 4))
    pixels = (values * 255).clip(0, 255).astype(np.uint8)
    colour, plane = (Image.open((out / row[i]).with_suffix(".png")) for i in (2, 4))
    assert np.array_equal(colour, pixels.reshape(3, 2, 2).transpose(1, 2, 0))
    assert np.array_equal(plane, pixels[6:].reshape(2, 3))
    assert np.array_equal(np.load(out / row[2]), values.reshape(3, 2, 2))

    np.save(tmp_path / "a.npy", values.clip(0, 1))  # which a picture can hold
    forward(model, data, out)
    assert rows_in(out / "output_result.csv")[1][2] == "./1_0000/0.png"
    assert not list(out.rglob("*.npy"))


def test_nnabla_s_spellings_stay_inside_the_folder(tmp_path, table):
    model = model_of(tmp_path, [function("Reshape", "in", "out", shape=(-1, 3, 1))], (-1, 3))
    command = ["forward", "-c", model, "-d", table, "-o", tmp_path / "out", "--batch_size", -1]
    run(*command, "-f", "mine.csv", "--result_outdir", "files", "--ctx", "numpy")
    assert (cell := rows_in(tmp_path / "out/mine.csv")[1][-1]) == "./files/0_0000/0.csv"
    assert rows_in(tmp_path / "out" / cell) == [["9.0"], ["0.0"], ["0.0"]]
    for flag, name in (("-f", "../mine.csv"), ("--result_outdir", tmp_path)):
        assert "inside the output folder" in run(*command, flag, name, status=1).stderr


def test_a_map_of_classes_is_drawn_and_judged_by_pixel(tmp_path):
    pixels = np.array([[[200, 0, 0], [0, 200, 0]], [[0, 0, 200], [200, 0, 0]]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    Image.fromarray(np.array([[0, 1], [2, 2]], np.uint8)).save(tmp_path / "mask.png")
    (data := tmp_path / "data.csv").write_text("x,y\na.png,mask.png\n")
    model = model_of(tmp_path, [function("Softmax", "in", "out", axis=1)], (-1, 3, 2, 2))
    assert "(3 of 4)" in forward(model, data, tmp_path / "out").stdout
    drawn = np.asarray(Image.open(tmp_path / "out/0_0000/classes_0.png"))
    assert (drawn != pixels).any(2).tolist() == [[False, True], [True, False]]


def test_a_failure_leaves_the_folder_as_it_was(tmp_path, scorer, table):
    forward(scorer, table, out := tmp_path / "out")
    before = files_under(out)
    np.save(tmp_path / "good.npy", [1, 2, 3])
    (tmp_path / "bad.npy").write_text("text")
    for text, message in (
        ("x\n" + "good.npy\n" * 3 + "bad.npy\n", "line 5: "),
        (TABLE + "x,1,2,3,7\n", "line 7: variable 'y': expected a label from 0 to 2, found 7"),
        ("y\n1\n", "needs a column 'x'"),
    ):
        table.write_text(text)
        for folder in (out, tmp_path / "new/out"):
            assert message in forward(scorer, table, folder, status=1).stderr
    assert files_under(out) == before
    assert not (tmp_path / "new").exists()


@pytest.fixture
def photos(tmp_path):
    for name, colour, count in (("10", "blue", 5), ("2", "lime", 10), ("1", "red", 1)):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(count):
            (picture := Image.new("RGB", (6, 4), colour)).putpixel((0, 0), (number, 0, 0))
            picture.save(folder / f"{number}.png")
    Image.new("RGBA", (9, 9), "lime").save(tmp_path / "photos/2/0.tif")
    (tmp_path / "photos/2/._0.png").write_text("not a picture")
    return tmp_path / "photos"


def test_a_folder_of_images_is_labelled_by_its_subfolders(tmp_path, photos):
    model = model_of(tmp_path, [function("Softmax", "in", "out", axis=1)], (-1, 3, 1, 1))
    assert "'10' name none of" in forward(model, photos, tmp_path / "out", status=1).stderr
    (photos / "10").rename(photos / "0")
    (report,) = json.loads(forward(model, photos, tmp_path / "out", "--json").stdout)["outputs"]
    assert report["confusion_matrix"] == [[0, 0, 5], [1, 0, 0], [0, 11, 0]]


def test_class_folders_are_split_by_class_and_seed(tmp_path, photos):
    def made(name, *more):
        run("dataset", photos, "-o", tmp_path / name, *more)
        return [rows_in(tmp_path / name / file) for file in ("train.csv", "valid.csv")]

    training, validation = made("a")
    assert training[0] == validation[0] == ["x:image", "y:label;1;2;10"]
    assert {label for _, label in validation[1:]} == {"1", "2"}
    assert {label for _, label in training[1:]} == {"0", "1", "2"}
    paths = {path for path, _ in training[1:] + validation[1:]}
    assert len(paths) == 17
    assert {np.shape(Image.open(tmp_path / "a" / path)) for path in paths} == {(4, 6, 3)}
    assert made("b") == [training, validation]
    assert made("c", "--seed", 1)[1] != validation


@pytest.mark.parametrize("shape", [(1, 5, 7), (5, 7, 3)])
def test_images_are_converted_for_a_model(tmp_path, photos, shape):
    model = write(tmp_path / "model.nntxt", classifier(shape, trained=True))
    run("dataset", photos, "-o", tmp_path / "data", "--model", model)
    result = forward(model, data := tmp_path / "data/train.csv", tmp_path / "out")
    assert f"of {len(rows_in(data)) - 1})" in result.stdout and "resized" not in result.stderr


def test_unreadable_images_are_named_together(tmp_path, photos):
    for name in ("1/bad.png", "2/worse.jpg"):
        (photos / name).write_text("text")
    message = run("dataset", photos, "-o", tmp_path / "data", "--size", 4, status=1).stderr
    assert "bad.png: expected an image" in message and "worse.jpg" in message
    assert not (tmp_path / "data").exists()
