"""Datasets of windows from sensor logs, and from folders of sounds."""

import struct
from pathlib import Path

import numpy as np
import pytest
from made_data import both_sides, dense_model, predicted, read_table, train, write_table
from numpy.testing import assert_allclose

import nnrt
from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F
from nnrt.data.recipe import Recipe
from nnrt.data.times import seconds_of
from nnrt.data.wav import read_wav, write_wav

RANDOM, ROWS = np.random.default_rng(0), 600
# No value is there twice, so each shows which row it is from.
TAGS = RANDOM.permutation(ROWS) + 0.5
STATE = np.repeat(["idle", "walk", "run"], ROWS // 3)
LOAD = (RANDOM.normal(5000, 30, ROWS) + np.repeat([0, 150, 300], ROWS // 3)).round(1)
TIME = np.arange(ROWS) * 20


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def log(path="log.csv", rows=slice(None), **changes):
    columns = {"time_ms": TIME, "x": TAGS, "y": LOAD, "state": STATE} | changes
    return write_table(path, **{n: np.array(x)[rows] for n, x in columns.items() if x is not None})


def made(source="log.csv", **options):
    return nnrt.dataset(source, "data", **{"target": "state", "window": 10} | options)


def window_of(row):
    return np.loadtxt(Path("data", next(iter(row.values()))), delimiter=",")


def rows_by_side():
    """For training and for validation, the rows of the log that each window has."""
    places = np.argsort(TAGS)
    return [
        np.array([places[window_of(x)[:, 0].astype(int)] for x in side]) for side in both_sides()
    ]


@pytest.mark.parametrize("stride", [None, 1, 13])
def test_a_split_by_time_shares_no_row_and_has_every_class_on_both_sides(stride):
    log()
    report = made(stride=stride)
    training, validation = rows_by_side()
    assert report.shape == (10, 2) and not np.intersect1d(training, validation).size
    for windows, rows in zip((training, validation), both_sides(), strict=True):
        assert (np.diff(windows) == 1).all()
        labels = [["idle", "run", "walk"][int(x["y:state;idle;run;walk"])] for x in rows]
        assert (STATE[windows] == np.array(labels)[:, None]).all() and len(set(labels)) == 3
    assert (training % 200).max() < (validation % 200).min()
    assert 0.15 < len(validation) / (len(training) + len(validation)) < 0.25
    _, load = Recipe.parsed(Path("data/nnrt_recipe.json").read_bytes(), "").table.inputs
    assert load.mean == pytest.approx(LOAD[np.unique(training)].mean(), rel=1e-12)


def test_recordings_stay_whole_even_if_their_rows_alternate():
    log(subject=np.arange(ROWS) % 5, time_ms=TIME // 100)
    with pytest.raises(nnrt.NnrtError, match="`group='subject'`"):
        made()
    assert "Split by recording" in made(group="subject").notes
    training, validation = rows_by_side()
    assert (np.diff(training) == 5).all() and len(np.unique(validation % 5)) == 1
    assert not np.intersect1d(training % 5, validation % 5).size


def test_folders_of_logs_name_the_classes_and_a_copy_stays_with_its_original():
    for start in range(0, ROWS, 50):
        for copy in "ab":
            log(f"logs/{STATE[start]}/{start}{copy}.csv", slice(start, start + 50), state=None)
    report = made("logs", target=())
    assert report.classes == [(name, 54, 18) for name in ("idle", "run", "walk")]
    training, validation = rows_by_side()
    assert not np.intersect1d(training // 50, validation // 50).size


@pytest.mark.parametrize(
    "spell",
    [
        lambda seconds: seconds,
        lambda seconds: f"2024-03-01T10:{seconds // 60:02}:{seconds % 60:02}Z",
        lambda seconds: f"1.3.2024 10:{seconds // 60:02}:{seconds % 60:02},5",
    ],
)
def test_no_window_spans_a_gap_and_a_log_that_runs_backwards_is_refused(spell):
    times = [spell(row + 100 * (row >= 105)) for row in range(ROWS)]
    log(time_ms=times)
    made(stride=1)
    windows = np.concatenate(rows_by_side())
    assert {104, 105} == {*windows[:, -1], *windows[:, 0]} & {104, 105}
    assert not ((windows[:, 0] < 105) & (windows[:, -1] >= 105)).any()
    log(time_ms=times[::-1])
    with pytest.raises(nnrt.NnrtError, match="line 3: the time goes back"):
        made()


def test_dates_are_read_in_the_order_that_keeps_them_close():
    for dates in (
        ["31/01/2024", "01/02/2024"],
        ["1/2/24", "1/3/24"],
        ["Jan 5, 2024", "Jan 6, 2024"],
    ):
        assert np.diff(seconds_of(dates)) == [86400]
    assert np.diff(seconds_of(["11:59 AM", "12:01 PM"])) == [120]
    assert seconds_of(["1.5", "2.5"]) is None and seconds_of(["a b c"]) is None


def test_a_missing_reading_is_the_one_before_and_an_amount_is_that_of_the_last_row():
    log(y=["" if row % 4 == 3 else x for row, x in enumerate(LOAD)], state=LOAD / 7)
    made()
    for windows, rows in zip(rows_by_side(), both_sides(), strict=True):
        assert_allclose([window_of(x)[:, 1] for x in rows], LOAD[windows - (windows % 4 == 3)])
        assert_allclose([float(x["y:state"]) for x in rows], LOAD[windows[:, -1]] / 7)


def test_brief_events_need_mixed_windows():
    log(state=np.where(np.arange(ROWS) % 25 == 9, "knock", "none"))
    with pytest.raises(nnrt.NnrtError, match=r"class 'knock'.*mixed_windows"):
        made()
    assert all(split.validation for split in made(mixed_windows=True).classes)
    assert not np.intersect1d(*rows_by_side()).size


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"window": 201}, "no change of class has 200"),
        ({}, {"window": 150}, "cannot be split so that no row is on both sides"),
        ({}, {"split": "recording"}, "1 recording cannot be shared out"),
        ({"n": np.cumsum(TAGS)}, {}, "only rises.*`time='n'`"),
        ({"code": TIME // 4000}, {}, "may number the recordings"),
    ],
)
def test_a_log_that_cannot_be_cut_is_refused(changes, options, message):
    log(**changes)
    with pytest.raises(nnrt.NnrtError, match=message):
        made(**options)


@pytest.mark.sampled
@pytest.mark.parametrize("shape", [(10, 2), (1, 10, 2), (20,)])
def test_the_network_itself_standardizes_so_it_takes_raw_windows(shape):
    log()
    made()
    model, _ = train(dense_model(shape, 3, F.softmax), epochs=15, learning_rate=0.05)
    (score,) = nnrt.evaluate(model, "log.csv", "out", ctx="numpy").outputs
    assert score.total == 117 and score.accuracy > 0.9
    assert read_table("out/output_result.csv")[1]["#first line"] == "7"
    windows = np.column_stack([TAGS, LOAD])[np.arange(0, 591, 5)[:, None] + np.arange(10)]
    raw = nnrt.load(model).executor(ctx="numpy").forward({"x": windows.reshape(-1, *shape)})["y'"]
    assert_allclose(predicted(model, "log.csv"), raw, atol=1e-5)
    assert_allclose(predicted(model, "data/windows/0000/1.csv"), raw[1:2], atol=1e-5)
    assert "in this order: 'x', 'y'" in " ".join(nnrt.export(model, "model.nnb").notes)
    nnrt.export(model, "model.c", verify=False)
    assert "SCALE" not in Path("model.h").read_text()


def test_an_autoencoder_gives_back_raw_values():
    log(state=None)
    made(target=(), window=2)
    builder, x = Builder(16), data("x", (-1, 2, 2))
    copy = layers.dense(x, 4).reshape(-1, 2, 2)
    builder.dataset("Training", "data/train.csv", shuffle=True)
    builder.training(epochs=10, steps_per_epoch=30)
    builder.optimizer(F.squared_error(copy, x), Solver("Adam", 0.05), dataset="Training")
    builder.executor({"x'": copy})
    model, _ = train(builder.model(), datasets={})
    assert_allclose(predicted(model, "log.csv")[:, 0, 1], LOAD[:-1], rtol=5e-3)


def tone(path, pitch, seconds=0.05, rate=8000, channels=1, level=9000):
    wave = level * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_wav(Path(path), np.repeat(wave[:, None], channels, axis=1), rate)
    return path


@pytest.fixture
def tones():
    for name, pitch in (("high", 1000), ("low", 200)):
        for n in range(8):
            tone(f"tones/{name}/{n}.wav", pitch, 0.05 - n / 1000, level=4000 + 1000 * n)
    tone("tones/low/other.WAV", 200, rate=16000, channels=2)


def test_sounds_get_one_form_and_the_model_takes_any(tones):
    report = nnrt.dataset("tones", "data")
    assert report.shape == (400, 1) and report.converted == 15
    samples, rate = read_wav(Path("data/sounds/low/other_0.wav").read_bytes())
    assert rate == 8000
    assert_allclose(samples[20:-20, 0], 9000 * np.sin(np.pi * np.arange(20, 380) / 20), atol=400)
    model, _ = train(dense_model((400, 1), 2, F.softmax), epochs=5, learning_rate=0.01)
    stored = [read_wav(Path("data", x["x:sound"]).read_bytes())[0] for x in both_sides()[0]]
    scale = nnrt.load(model).parameters["Standardization/x/scale"]
    assert np.sqrt(np.mean(np.square(stored * scale))) == pytest.approx(1, rel=1e-3)
    new = tone("a.wav", 1000, 0.04, 44100, channels=2), tone("b.wav", 200, 0.1)
    assert predicted(model, *new).argmax(1).tolist() == [0, 1, 1]
    with pytest.raises(nnrt.NnrtError, match="scales samples of 16 bits itself"):
        predicted(model, *new, preset="unit")


def test_a_model_that_has_a_scale_for_sound_gets_no_second_one(tones):
    nnrt.dataset("tones", "data", model=dense_model((1, 200), 2, F.softmax))
    model, _ = train(epochs=0, preset="unit")
    assert not any(name.startswith("Standardization") for name in nnrt.load(model).parameters)
    assert nnrt.load(model).executor(ctx="numpy").prepare("tones/low/0.wav").max() < 1


def test_the_pieces_of_a_long_sound_stay_on_one_side(tones):
    tone("tones/high/long.wav", 1000, seconds=1)
    with pytest.raises(nnrt.NnrtError, match=r"long\.wav has 8,000 samples .* `window=3\d\d`"):
        nnrt.dataset("tones", "data")
    nnrt.dataset("tones", "data", window=100)
    sides = [[row["x:sound"].rpartition("_")[0] for row in side] for side in both_sides()]
    assert set(sides[0]).isdisjoint(sides[1])
    assert [*sides[0], *sides[1]].count("./sounds/high/long") == 80


def test_sounds_that_cannot_be_read_are_named(tones):
    Path("tones/low/bad.wav").write_bytes(b"RIFF")
    with pytest.raises(nnrt.NnrtError, match=r"bad\.wav: expected a WAV file"):
        nnrt.dataset("tones", "data")
    Path(tone("tones/middle/1.wav", 500)).rename("tones/middle/1.mp3")
    with pytest.raises(nnrt.NnrtError, match="convert them to WAV"):
        nnrt.dataset("tones", "data")


@pytest.mark.parametrize(("peak", "message"), [(32767, "found 32,767"), (4, "would be cut off")])
def test_a_float_sound_that_is_too_loud_is_named(tones, peak, message):
    samples = (peak * np.sin(np.arange(400) * np.pi / 4)).astype("<f4").tobytes()
    header = struct.pack("<4sIHHIIHH4sI", b"fmt ", 16, 3, 1, 8000, 32000, 4, 32, b"data", 1600)
    Path("tones/low/loud.wav").write_bytes(b"RIFF\0\0\0\0WAVE" + header + samples)
    with pytest.raises(nnrt.NnrtError, match=rf"loud\.wav: .*{message}"):
        nnrt.dataset("tones", "data")
