"""Running NNB files."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network
from graphs import assert_close, normal
from PIL import Image

import nnrt
from nnrt.builder import LoadedNetwork
from nnrt.exchange.nnb import annex
from nnrt.exchange.nnb import network as nnb
from nnrt.exchange.nnb.encoding import encode
from nnrt.exchange.nnb.formats import FLOAT, parse
from nnrt.exchange.nnb.signatures import SIGNATURES
from nnrt.format.schema import as_stored
from nnrt.graph.core import Origin

PLAIN = {"base_axis": 1, "pad": (0, 0), "stride": (1, 1), "dilation": (1, 1), "group": 1}
POOL = {"kernel": (2, 2), "stride": (2, 2), "pad": (0, 0), "ignore_border": True}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def without_annex(content):
    return content.replace(annex.MARK, bytes(len(annex.MARK)))


def foreign(kind, x, y, constants=(), types=(), level=39, **given):
    """One function, as a writer that checks nothing would store it."""
    constants = {name: np.float32(array) for name, array in dict(constants).items()}
    shapes = {"x": x, **{name: array.shape for name, array in constants.items()}, "y": y}
    call = nnb.Function(kind, ["x", *constants], ["y"], as_stored(kind, given), Origin("", kind))
    formats = dict.fromkeys(shapes, FLOAT) | {n: parse(text) for n, text in dict(types).items()}
    source = nnb.Network(["x"], ["y"], shapes, constants, [call])
    return without_annex(encode(source, formats, level, 2, {}, annex.Annex([], [], {}))[0])


def run(content, x, ctx="numpy"):
    return nnrt.load(content).executor(ctx=ctx).forward({"x": x})["y"]


def fixed_dense():
    types = {"x": "FIXED8_1", "W": "FIXED8_2", "b": "FIXED8_0", "y": "FIXED8_0"}
    values = {"W": [[1.25, 30], [-0.5, 30]], "b": [1, -7]}
    return foreign("Affine", (1, 2), (1, 2), values, types, base_axis=1)


def small_cnn():
    calls = [
        function("Convolution", "in W", "c", **PLAIN),
        function("AveragePooling", "c", "p", including_pad=True, **POOL),
        function("Reshape", "p", "r", shape=(-1, 2, 2)),
        function("BatchMatmul", "r r", "m", transpose_b=True),
        function("Affine", "m V", "out", base_axis=1),
    ]
    values = {"W": normal(4, 1, 2, 2), "V": normal(4, 3)}
    net = network(calls, {"in": (-1, 1, 3, 3)}, {name: x.shape for name, x in values.items()})
    return load(Path(), description(net, values=values))


@pytest.mark.parametrize("options", [{}, {"api_level": 1}, {"nnb_version": 3, "batch_size": 2}])
def test_a_file_of_floats_gives_the_models_results_for_any_rows(ctx, options):
    nnrt.export(model := small_cnn(), "m.nnb", **options)
    data = {"in": normal(6, 1, 3, 3)}
    found = nnrt.load("m.nnb").executor(ctx=ctx).forward(data)
    assert_close(found["out"], model.executor(ctx="numpy").forward(data)["out"])


def test_a_file_of_floats_converts_to_other_formats():
    nnrt.export(model := small_cnn(), "m.nnb")
    nnrt.export("m.nnb", "back.nnp")
    data = {"in": normal(1, 1, 3, 3)}
    found, expected = (
        x.executor(ctx="numpy").forward(data) for x in (nnrt.load("back.nnp"), model)
    )
    assert_close(found["out"], expected["out"])


def test_fixed_point_rounds_the_input_then_truncates_and_saturates(ctx):
    # The inputs become (3, 2) and (-1.5, 0). Their products are (2.75, 150) and (-1.875, -45).
    found = run(fixed_dense(), [[3.1, 1.9], [-1.4, 0.2]], ctx)
    assert found.tolist() == [[2 + 1, 127 - 7], [-1 + 1, -45 - 7]]


def test_files_that_differ_only_in_their_types_share_no_program():
    def results(**types):
        return run(foreign("Identity", (1, 1), (1, 1), types=types), [[0.9]], "cpu").item()

    assert [results(), results(y="FIXED8_1"), results(y="FIXED8_2")] == [np.float32(0.9), 0.5, 0.75]


def test_floats_are_summed_in_the_devices_order():
    """Each 1 is lost against 2**24, though any other order would keep some."""
    weights = {"W": np.float32([2**24, *[1] * 62, -(2**24)])[:, None]}
    content = foreign("Affine", (1, 64), (1, 1), weights, {"y": "FIXED16_0"}, base_axis=1)
    assert run(content, np.ones((1, 64))).item() == 0


def test_a_batch_is_whole_runs_of_the_device():
    content = foreign("Sum", (2, 1), (1, 1), types={"y": "FIXED8_0"}, axes=(0,), keep_dims=True)
    assert run(content, [[1], [2], [3], [4]]).tolist() == [[3], [7]]
    with pytest.raises(nnrt.NnrtError, match=r"fixes the shape \(2, 1\)"):
        run(content, [[1], [2], [3]])


def test_functions_that_the_device_computes_in_its_own_way(monkeypatch):
    assert run(foreign("BinaryTanh", (1, 2), (1, 2)), [[0, -1]]).tolist() == [[1, -1]]
    monkeypatch.setitem(SIGNATURES, "Dropout", [(1, 86, 2)])
    assert run(foreign("Dropout", (1, 1), (1, 1), p=0.25), [[8]]).item() == 6


def test_infer_keeps_the_batch_statistics_that_the_device_uses():
    values = {"beta": [[0]], "gamma": [[1]], "mean": [[100]], "variance": [[4]]}
    content = foreign("BatchNormalization", (2, 1), (2, 1), values, axes=(1,), batch_stat=True)
    Path("m.nnb").write_bytes(content)
    np.save("x.npy", [[1.0], [5.0]])
    assert nnrt.infer("m.nnb", "x.npy", ctx="numpy").outputs["y"].tolist() == [[-1], [1]]


@pytest.mark.parametrize(
    ("kind", "y", "given"),
    [
        ("Reshape", (1, 4), {"shape": (64, 4)}),
        ("Slice", (1, 2, 2), {"start": (0, 0, 0), "stop": (64, 2, 2), "step": (1, 1, 1)}),
    ],
)
def test_arguments_for_another_batch_size_do_not_matter(kind, y, given):
    x = normal(1, 2, 2)
    assert np.array_equal(run(foreign(kind, x.shape, y, **given), x), x.reshape(y))


def test_an_old_average_pooling_has_no_channel_last():
    content = foreign("AveragePooling", (1, 2, 2), (1, 1, 1), level=1, channel_last=True, **POOL)
    assert run(content, [[[1, 2], [3, 6]]]).item() == 3


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        ("Softmax", {"axis": -1}, "from the end"),
        ("MaxPooling", POOL | {"channel_last": True}, "ignores channel_last"),
        ("MaxPooling", {"kernel": (1,), "pad": (0,)}, "2 or 3 axes"),
        ("Pad", {"pad_width": (0, 0), "mode": "repeat"}, "repeat mode"),
        ("Slice", {"start": (1,), "stop": (-3,), "step": (-1,)}, "only forward"),
        ("Sum", {"axes": (2, 1)}, "rising order"),
        ("BatchNormalization", {"no_bias": True}, "crashes"),
        ("BatchMatmul", {"constants": {"b": normal(1, 2, 2)}}, "whatever its output held"),
        ("MaxPooling", POOL, r"results of shape \[\(1, 1, 1\)\], where the file has"),
    ],
)
def test_what_the_device_would_get_wrong_is_refused(kind, given, message):
    with pytest.raises(nnrt.NnrtError, match=f"{kind}_1.*{message}"):
        nnrt.load(foreign(kind, (1, 2, 2), (1, 2, 2), **given))


def test_a_bias_that_would_shrink_in_every_run_is_refused():
    types = {"x": "FIXED8_1", "W": "FIXED8_1", "b": "FIXED8_2", "y": "FIXED8_0"}
    content = foreign("Affine", (1, 1), (1, 1), {"W": [[1]], "b": [1]}, types, base_axis=1)
    with pytest.raises(nnrt.NnrtError, match="the bias must have the output's fp_pos"):
        nnrt.load(content)


def test_a_function_that_the_runtime_lacks_is_refused(monkeypatch):
    monkeypatch.setitem(SIGNATURES, "ACos", [(2, 179, 0)])
    with pytest.raises(nnrt.NnrtError, match="id 179, which nnabla-c-runtime lacks"):
        nnrt.load(foreign("ACos", (1, 1), (1, 1)))


def test_a_level_that_no_device_loads_is_told():
    with pytest.warns(nnrt.NnrtWarning, match="API level 45"):
        assert run(foreign("Abs", (1, 1), (1, 1), level=45), [[-2]]).item() == 2


def test_every_truncation_is_refused():
    content = fixed_dense()
    for length in range(len(content)):
        Path("m.nnb").write_bytes(content[:length])
        with pytest.raises(nnrt.NnrtError, match=r"m\.nnb: the NNB file is damaged"):
            nnrt.load("m.nnb")


@pytest.mark.parametrize("number", [0, 1, 2, -1, -2, 2**31 - 1])
def test_any_damaged_word_gives_a_result_or_a_refusal(number):
    content, refusals = fixed_dense(), 0
    for offset in range(0, len(content), 4):
        damaged = content[:offset] + struct.pack("<i", number) + content[offset + 4 :]
        Path("m.nnb").write_bytes(damaged)
        try:
            nnrt.infer("m.nnb", ctx="numpy")
        except nnrt.NnrtError:
            refusals += 1
    assert refusals > len(content) / 4 / 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (struct.pack("<Ii", 2, -2), struct.pack("<Ii", 2, -1), "overwrite each other"),
        (struct.pack("<Ii", 2, -2), struct.pack("<Ii", 0, -2), "a buffer of 4 bytes"),
        (struct.pack("<Ii", 2, -2), struct.pack("<Ii", 2, -9), "no buffer 8"),
        (struct.pack("<Ii", 2, -2), struct.pack("<Ii", 7, -2), "unknown type 7"),
    ],
)
def test_a_variable_must_fit_a_buffer_of_its_own(old, new, message):
    content = fixed_dense()
    assert content.count(old) == 1
    with pytest.raises(nnrt.NnrtError, match=message):
        nnrt.load(content.replace(old, new))


def test_other_kinds_of_file_are_named():
    Path("m.nnb").write_bytes(b"PK\3\4" + bytes(100))
    with pytest.raises(nnrt.NnrtError, match="expected an NNB file of version 2 or 3"):
        nnrt.load("m.nnb")
    Path("m.nnb").write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(nnrt.NnrtError, match="Git LFS"):
        nnrt.load("m.nnb")
    with pytest.raises(nnrt.NnrtError, match="give it alone"):
        nnrt.load("m.nnb", "more.h5")


def test_fixed_point_is_never_silently_turned_into_floats():
    Path("m.nnb").write_bytes(fixed_dense())
    model = nnrt.load("m.nnb")
    for use in (
        lambda: model.save("m.nnp"),
        lambda: nnrt.train("m.nnb", out="results"),
        lambda: LoadedNetwork(model),
    ):
        with pytest.raises(nnrt.NnrtError, match="can only be run"):
            use()
    executor = model.executor(ctx="numpy", wrt=["x"])
    executor.forward({"x": [[1, 1]]})
    with pytest.raises(nnrt.NnrtError, match="no gradients"):
        executor.backward({"y": [[1, 1]]})


def test_info_and_draw_show_the_formats():
    Path("m.nnb").write_bytes(fixed_dense())
    (layer,) = nnrt.info("m.nnb").executors[0].functions
    assert (layer.name, layer.type) == ("Affine_1 (FIXED8_1 to FIXED8_0)", "Affine")
    assert (layer.parameters, layer.flops) == (6, 2 * 4 + 2)
    nnrt.draw("m.nnb", "m.dot")
    assert layer.name in Path("m.dot").read_text(encoding="utf-8")


@pytest.mark.parametrize("is_foreign", [False, True])
def test_forward_gives_the_accuracy_that_quantize_reported(ctx, is_foreign):
    model, x = load(Path(), classifier(trained=True)), normal(50, 4)
    scores = model.executor(ctx="numpy").forward({"x": x})["y"]
    labels = (scores.argmax(1) + (np.arange(50) < 10)) % 3
    heading = "x__0,x__1,x__2,x__3,y"
    np.savetxt("valid.csv", np.column_stack([x, labels]), "%g", ",", header=heading, comments="")
    (score,) = nnrt.quantize(model, "m.nnb", data="valid.csv", ctx="numpy").outputs
    if is_foreign:
        Path("m.nnb").write_bytes(without_annex(Path("m.nnb").read_bytes()))
    (output,) = nnrt.evaluate("m.nnb", "valid.csv", "out", ctx=ctx).outputs
    assert output.accuracy == score.accuracy_after and score.accuracy_before == 0.8


def picture():
    Image.fromarray(np.full((2, 2), 51, np.uint8)).save("grey.png")
    return "grey.png"


def test_the_recipe_and_the_names_travel_in_the_file():
    model, labels = load(Path(), classifier((1, 2, 2), trained=True)), ["ant", "bee", "cat"]
    report = nnrt.export(model, "m.nnb", mean=0.5, std=0.25, labels=labels)
    assert any("nnabla-c-runtime ignores the inputs' recipe" in note for note in report.notes)
    (found,) = nnrt.infer("m.nnb", picture(), ctx="numpy").results
    (expected,) = nnrt.infer(model, picture(), mean=0.5, std=0.25, ctx="numpy").results
    assert_close(found.values, expected.values)
    assert found.top[0]["name"] == labels[expected.top[0]["class"]]


def test_another_writers_file_takes_pictures_only_when_their_scale_is_known():
    Path("m.nnb").write_bytes(foreign("Identity", (1, 1, 2, 2), (1, 1, 2, 2)))
    with pytest.raises(nnrt.NnrtError, match="does not say how to scale pictures; give `preset"):
        nnrt.infer("m.nnb", picture(), ctx="numpy")
    assert_close(nnrt.infer("m.nnb", picture(), preset="unit", ctx="numpy").outputs["y"].max(), 0.2)
    Path("m.nnb").write_bytes(foreign("MulScalar", (1, 1, 2, 2), (1, 1, 2, 2), val=1 / 255))
    assert_close(nnrt.infer("m.nnb", picture(), ctx="numpy").outputs["y"].max(), 0.2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2}, "upgrade nnrt"),
        ({"format_version": 1}, "block of names is damaged"),
        ({"format_version": 1, "inputs": [], "outputs": []}, "does not fit its network"),
    ],
)
def test_a_block_of_names_that_cannot_be_used_is_refused(monkeypatch, fields, message):
    monkeypatch.setattr(annex.Annex, "encoded", lambda _: annex.MARK + json.dumps(fields).encode())
    nnrt.export(small_cnn(), "m.nnb")
    with pytest.raises(nnrt.NnrtError, match=message):
        nnrt.load("m.nnb")
