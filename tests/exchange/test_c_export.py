"""Exporting C, and building it as a user would."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network
from graphs import assert_close, normal

import nnrt
from nnrt.exchange.c import export, loops
from nnrt.exchange.c.running import Trial, run
from nnrt.exchange.jobs import Options

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")

STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
WINDOW = {"pad": (1, 1), "stride": (2, 2)}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(functions, inputs, values=(), **executor):
    shapes = {name: np.shape(array) for name, array in dict(values).items()}
    message = description(network(functions, inputs, shapes), values=values)
    if executor:
        outputs = [{"variable_name": "y"}]
        message.executor.add(name="e", network_name="net", output_variable=outputs, **executor)
    return load(Path(), message)


def called(source, *calls):
    """The outputs of each call, in one process."""
    program = export.translate(source._data, "net", Options()).program
    return run([*STRICT, "-fsanitize=address"], [Trial(program, calls)])[0]


def written(source, path="net.c", **options):
    return export.write(source._data, Path(path), Options(**options))


def test_a_program_builds_against_the_header_and_needs_only_libm():
    source = load(Path(), classifier(trained=True))
    report = written(source)
    assert report.files == ["net.c", "net.h"] and report.inputs == {"x": (1, 4)}
    assert report.verification.difference < 1e-6
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\nint main(void) {\n'
        "  float x[NET_IN_X_SIZE] = {1, 2, 3, 4}, y[NET_OUT_Y_SIZE];\n"
        "  if (net_run(x, y)) return 1;\n"
        '  printf("%.9g %.9g %.9g", y[0], y[1], y[2]);\n  return 0;\n}\n'
    )
    subprocess.run([*STRICT, "-fno-stack-protector", "-c", "net.c"], check=True)
    subprocess.run([*STRICT, "main.c", "net.o", "-o", "main", "-lm"], check=True)
    expected = source.executor(ctx="numpy").forward({"x": [[1, 2, 3, 4]]})["y"][0]
    assert_close(np.array(subprocess.check_output("./main").split(), np.float32), expected)
    needed = subprocess.check_output(["nm", "-u", "net.o"], text=True).split()[1::2]
    assert {name.lstrip("_") for name in needed} <= {"expf", "GLOBAL_OFFSET_TABLE_"}


def test_a_convolutional_network_with_a_large_weight():
    calls = [
        function("Convolution", "x W b", "c", base_axis=1, dilation=(1, 1), group=2, **WINDOW),
        function("BatchNormalization", "c beta gamma mean var", "n", axes=[1], eps=1e-5),
        function("ReLU", "n", "r"),
        function("MaxPooling", "r", "p", kernel=(3, 3), ignore_border=True, **WINDOW),
        function("Affine", "p D", "y", base_axis=1),
    ]
    values = {"W": normal(8, 2, 3, 3), "b": normal(8), "D": normal(72, 1001)}
    values |= {n: 1 + i + abs(normal(1, 8, 1, 1)) for i, n in enumerate(calls[1].input[1:])}
    source, x = model(calls, {"x": (2, 4, 11, 9)}, values), normal(2, 4, 11, 9)
    ((y,),) = called(source, [x])
    assert_close(y, source.executor(ctx="numpy").forward({"x": x})["y"])
    assert written(source, verify=False).details["constant_bytes"] == 4 * (144 + 8 + 72 * 1001)
    assert "unsigned char bytes" in Path("net.c").read_text()


def test_any_name_is_safe():
    names = ["int", "x*/ y", "x y", "X-Y", "入力", "出力", "??/\n#error", "9" * 300, "a\\"]
    source = model([function("AddN", names, ["*/"], name="*/ ??/")], dict.fromkeys(names, (1, 2)))
    inputs = [np.full((1, 2), 2.0**i) for i in range(len(names))]
    assert called(source, inputs)[0][0].tolist() == [[511, 511]]
    assert written(source, '1 "é".c').details["function"] == "model_1_run"


def test_special_numbers_survive():
    values = [np.inf, -np.inf, -0.0, 1e-45, 3.4028235e38, 1 / 3, np.nan]
    source = model([function("Mul2", "x W", "y")], {"x": (7,)}, {"W": values})
    ((y,),) = called(source, [np.ones(7)])
    assert y[:-1].tobytes() == np.float32(values[:-1]).tobytes() and np.isnan(y[-1])


def test_an_index_out_of_range_is_reported():
    source = model([function("Embed", "x W", "y")], {"x": (1,)}, {"W": [[1, 2], [3, 4]]})
    good, *bad = called(source, *([np.array([x])] for x in (1, 2, -1, np.nan, 1e30)))
    assert good[0].tolist() == [[3, 4]] and bad == [None] * 4


def test_sorting_is_stable_and_puts_nan_last():
    source = model([function("Sort", "x", "y", axis=1, only_index=True)], {"x": (3, 37)})
    x = np.round(normal(3, 37))
    x[:, ::5] = np.nan
    assert np.array_equal(called(source, [x])[0][0], np.argsort(x, kind="stable"))


def test_state_lasts_from_call_to_call():
    call = function("MeanSubtraction", "x m t", "y", base_axis=1, update_running_mean=True)
    source = model([call], {"x": (2, 3)}, {"m": np.zeros(3), "t": [0]})
    inputs = [normal(2, 3) + i for i in range(3)]
    found, executor = called(source, *([x] for x in inputs)), source.executor(ctx="numpy")
    for x, (y,) in zip(inputs, found, strict=True):
        assert_close(y, executor.forward({"x": x})["y"])


@pytest.mark.parametrize(("passes", "how"), [(1, ""), (4, "mean"), (4, "std"), (4, "last")])
def test_draws_start_as_those_of_seed_0_and_then_differ(passes, how):
    dropout, x = function("Dropout", "x", "y", p=0.5, seed=-1), normal(1, 64)
    source = model([dropout], {"x": (1, 64)}, num_evaluations=passes, repeat_evaluation_type=how)
    (first,), (second,) = called(source, [x], [x])
    assert_close(first, source.executor(ctx="numpy", seed=0).forward({"x": x})["y"])
    assert not np.array_equal(first, second)


def test_generators_are_drawn_in_each_call():
    noise = [{"variable_name": "z", "type": "Normal", "multiplier": 3}]
    source = model([function("Identity", "z", "y")], {"z": (1, 4000)}, generator_variable=noise)
    (first,), (second,) = called(source, [], [])
    assert 2.8 < first.std() < 3.2 and abs(np.corrcoef(first[0], second[0])[0, 1]) < 0.1


def test_a_refusal_lists_every_function_before_anything_is_written():
    calls = [
        function("RandGamma", [], "g", k=1, theta=1, shape=(1, 3), seed=-1),
        function("Add2", "x g", "a"),
        function("NonZero", "a", "y"),
    ]
    with pytest.raises(nnrt.NnrtError) as refusal:
        written(model(calls, {"x": (1, 3)}))
    assert "RandGamma ('g')" in str(refusal.value) and "NonZero ('y')" in str(refusal.value)
    assert not list(Path().glob("net.*"))


def test_a_mismatch_keeps_the_old_files(monkeypatch):
    source = load(Path(), classifier(trained=True))
    written(source)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(loops, "_combine", lambda total, kind, term, dtype: f"{total} = {term};")
    with pytest.raises(nnrt.NnrtError, match="verification failed"):
        written(source)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert written(source, verify=False).verification is None


def test_it_says_what_it_could_not_check(monkeypatch):
    monkeypatch.setenv("PATH", "")
    (unverified,) = written(load(Path(), classifier(trained=True))).notes
    assert "not verified" in unverified


def test_a_model_with_no_weights_is_refused_and_left_alone():
    source = load(Path(), classifier())
    with pytest.raises(nnrt.NnrtError, match="no trained weights"):
        written(source)
    assert not source.parameters


@pytest.mark.parametrize("name", ["main.c", "settings.yaml"])
def test_what_a_person_wrote_is_not_replaced(name):
    model = load(Path(), classifier(trained=True))
    Path(name).touch()
    for _ in range(2):
        nnrt.export(model, name, verify=False)
    Path(name).write_bytes(mine := b"# mine\n" + Path(name).read_bytes())
    with pytest.raises(nnrt.NnrtError, match=f"would replace '{name}'"):
        nnrt.export(model, name, verify=False)
    assert Path(name).read_bytes() == mine
