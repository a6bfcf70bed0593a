"""Exporting for nnabla-c-runtime."""

from pathlib import Path

import numpy as np
import pytest
from descriptions import description, function, load, network
from graphs import assert_close, normal
from nnb_records import Records

import nnrt
from nnrt.exchange.deployment import deploy
from nnrt.exchange.jobs import Options
from nnrt.exchange.nnb.export import write, write_template
from nnrt.exchange.nnb.formats import Format, Type, finest, parse
from nnrt.exchange.nnb.lowering import lower
from nnrt.exchange.nnb.rules import breaches, conformed
from nnrt.exchange.nnb.simulation import Simulator

OUT = Path("out.nnb")
PLAIN = {"base_axis": 1, "pad": (0, 0), "stride": (1, 1), "dilation": (1, 1), "group": 1}
POOL = {"kernel": (2, 2), "stride": (2, 2), "ignore_border": True}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(functions, inputs, values=(), batch_size=1):
    shapes = {name: np.shape(array) for name, array in dict(values).items()}
    net = network(functions, inputs, shapes, batch_size=batch_size)
    return load(Path(), description(net, values=values))


def exported(source, settings=None, **options):
    if settings is not None:
        Path("settings.yaml").write_text(settings, encoding="utf-8")
        options["settings"] = "settings.yaml"
    report = write(source._data, OUT, Options(**options))
    records = Records(OUT.read_bytes())
    records.check_buffers()
    return records, report


def lowered(source):
    return lower(deploy(source._data, Options()))


def dense(weight=((0.5, -1.0, 2.0), (0.25, 1.5, -3.0)), bias=(0.1, 0.2, 0.3)):
    layer = function("Affine", "x W b", "y", base_axis=1)
    return model([layer], {"x": (-1, len(weight))}, {"W": weight, "b": bias}, batch_size=8)


def convolution(inputs="x W b"):
    values = {"W": normal(3, 2, 2, 2), "b": normal(3)}
    layer = function("Convolution", inputs, "y", **PLAIN)
    return model([layer], {"x": (-1, 2, 3, 3)}, {n: values[n] for n in inputs.split()[1:]})


def test_the_defaults_are_one_row_at_level_39():
    records, report = exported(dense())
    assert (records.version, records.level) == (2, 39)
    assert [x.shape for x in records.variables] == [(1, 2), (1, 3), (2, 3), (3,)]
    assert records.array(2).tolist() == [0.5, 0.25, -1.0, 1.5, 2.0, -3.0]
    assert report.details["file_bytes"] == OUT.stat().st_size
    assert report.details["buffer_bytes"] == sum(records.buffer_sizes) == 20
    assert report.details["ram_bytes"] > OUT.stat().st_size + 20
    assert exported(dense(), batch_size=5)[0].variables[1].shape == (5, 3)


def test_a_chain_needs_two_buffers():
    chain = [function("Tanh", f"x{i}", f"x{i + 1}") for i in range(6)]
    assert exported(model(chain, {"x0": (1, 7)}))[0].buffer_sizes == [28, 28]


def test_an_older_level_has_older_signatures():
    new, old = (exported(convolution(), api_level=n)[0].functions[0] for n in (44, 3))
    assert (new.id, len(new.arguments), old.id, len(old.arguments)) == (265, 6, 1, 5)


def test_a_level_that_would_drop_an_argument_is_refused():
    source = model([function("AveragePooling", "x", "y", **POOL, pad=(1, 1))], {"x": (1, 1, 4, 4)})
    assert exported(source, api_level=4)[0].functions[0].arguments["including_pad"] is False
    with pytest.raises(nnrt.NnrtError, match="level 3 cannot store including_pad"):
        exported(source, api_level=3)


REWRITES = [
    (function("GlobalAveragePooling", "x", "y"), ["AveragePooling"]),
    (function("Softmax", "x", "y", axis=-3), ["Softmax"]),
    (function("Stack", "x x", "y", axis=-1), ["Stack"]),
    (function("Slice", "x", "y", start=[-1], stop=[0], step=[-2]), ["Slice", "Flip"]),
    (function("Mean", "x", "y", axes=[-1, 1], keep_dims=True), ["Sum", "Div2"]),
    (function("ReLU6", "x", "y"), ["MaximumScalar", "MinimumScalar"]),
    (function("BinaryTanh", "x", "y"), ["Sign"]),
    (function("BatchMatmul", "x x", "y", transpose_b=True), None),
    (function("Pad", "x", "y", pad_width=[2, 1], mode="repeat"), None),
    (function("Min", "x", "y", axes=[1, -1]), None),
    (function("MaxPooling", "x", "y", **POOL, pad=(0, 0), channel_last=True), None),
    (function("SumPooling", "x", "y", kernel=[3], pad=[1], ignore_border=True), None),
]


@pytest.mark.parametrize(("call", "kinds"), REWRITES, ids=[call.type for call, _ in REWRITES])
def test_rewrites_are_exact(call, kinds):
    source, x = model([call], {"x": (2, 3, 4, 5)}), normal(2, 3, 4, 5)
    x[0, 0, 0] = 0
    records, _ = exported(source)
    assert kinds in (None, records.kinds)
    for each in records.functions:
        assert each.arguments.get("axis", 0) >= 0 and min(each.arguments.get("step", [1])) > 0
        assert not any(each.arguments.get(n) for n in ("channel_last", "transpose_b"))
    expected = source.executor(ctx="numpy").forward({"x": x})["y"]
    assert_close(Simulator(lowered(source)).run({"x": x})["y"], expected)


def test_a_matrix_product_clears_its_output_first():
    records, _ = exported(model([function("BatchMatmul", "x x", "y")], {"x": (2, 3, 3)}))
    assert records.kinds == ["Pad", "BatchMatmul"]
    assert records.functions[0].outputs == records.functions[1].outputs == records.outputs


def test_an_unrolled_loop_stores_its_weights_once():
    rnn = function("RNN", "x h W", "y last", num_layers=1, nonlinearity="tanh")
    inputs = {"x": (6, 1, 3), "h": (1, 1, 1, 4)}
    source = model([rnn], inputs, {"W": normal(1, 4, 7)})
    network = lowered(source)
    assert sum(x.size for x in network.constants.values()) == 4 * 7
    data = {name: normal(*shape) for name, shape in inputs.items()}
    assert_close(Simulator(network).run(data)["y"], source.executor(ctx="numpy").forward(data)["y"])


def test_dropout_is_left_out():
    records, _ = exported(model([function("Dropout", "x", "y", p=0.5)], {"x": (1, 4)}))
    assert records.kinds == ["Identity"]


def test_a_weight_that_is_used_two_ways_is_stored_both_ways():
    calls = [function("Affine", "x W", "a", base_axis=1), function("Add2", "a W", "y")]
    records, _ = exported(model(calls, {"x": (2, 2)}, {"W": [[1, 2], [3, 4]]}))
    assert [records.array(f.inputs[1]).tolist() for f in records.functions] == [
        [1, 3, 2, 4],
        [1, 2, 3, 4],
    ]


def test_stale_binary_weights_are_derived_again_and_packed():
    signs = np.array([[1, -1], [1, 1], [-1, -1], [-1, 1]])
    layer = function("BinaryConnectAffine", "x W Wb", "y", base_axis=1, quantize_zero_to=1)
    source = model([layer], {"x": (1, 4)}, {"W": 0.3 * signs, "Wb": 0 * signs})
    records, _ = exported(source, "variables: {Wb: SIGN}")
    assert records.variables[records.functions[0].inputs[2]].data == bytes([0b10100011, 0, 0, 0])
    assert not source.parameters["Wb"].any()


def test_a_refusal_lists_every_function_and_keeps_the_old_file():
    calls = [function("Sin", "x", "a"), function("Sin", "a", "b"), function("Floor", "b", "c")]
    calls += [function("Rand", [], "r", shape=(1, 2), high=1), function("Add2", "c r", "y")]
    OUT.write_bytes(b"old")
    with pytest.raises(nnrt.NnrtError) as refusal:
        exported(model(calls, {"x": (1, 2)}))
    assert all(x in str(refusal.value) for x in ("Sin ('a', 'b')", "Floor ('c')", "Rand ('r')"))
    assert OUT.read_bytes() == b"old"


def test_positions_are_given_or_chosen_and_values_round_to_even():
    settings = "variables: {W: FIXED16, b: FIXED8_1}"
    with pytest.raises(nnrt.NnrtError, match="values of 'b' are past the range"):
        exported(dense(bias=(0.25, 0.75, 100.0)), settings, nnb_version=3)
    records, _ = exported(dense(bias=(0.25, 0.75, 63.5)), settings, nnb_version=3)
    assert [x[1:3] for x in records.variables] == [(0, 0), (0, 0), (1, 13), (2, 1)]
    assert records.array(3).tolist() == [0, 2, 127]
    assert [finest(Type.FIXED8, np.array([x])).fp_pos for x in (-1, 1, 0, 127.5)] == [7, 6, 7, 0]


def test_a_bias_takes_the_position_that_the_runtime_needs():
    settings = "variables: {x: FIXED16_12, y: FIXED16_9}"
    records, _ = exported(convolution(), settings, default_type="FIXED16")
    assert records.variables[records.functions[0].inputs[2]].fp_pos == 9


def test_an_integer_convolution_always_has_a_bias():
    records, _ = exported(convolution("x W"), default_type="FIXED8_4")
    bias = records.functions[0].inputs[2]
    assert records.variables[bias][:3] == ((3,), 2, 4) and not records.array(bias).any()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_as_people_save_them(encoding):
    calls = [function("Tanh", "on", "1", name="f"), function("Tanh", "1", "出力")]
    text = "variables:\r\n  on: fixed8_3\r\n  1: FIXED16_2\r\n  出力: FIXED8_7\r\n"
    Path("s.yaml").write_bytes(f"{text}functions:\r\n  f: {{implement: 1}}".encode(encoding))
    write(model(calls, {"on": (1, 2)})._data, OUT, Options(settings="s.yaml"))
    records = Records(OUT.read_bytes())
    assert [x.fp_pos for x in records.variables] == [3, 2, 7]
    assert [f.implementation for f in records.functions] == [1, 0]


def test_the_template_is_a_valid_settings_file():
    write_template(convolution()._data, Path("t.yaml"), Options(default_type="FIXED16"))
    records, _ = exported(convolution(), Path("t.yaml").read_text(encoding="utf-8"))
    assert {x.type for x in records.variables} == {Type.FIXED16}


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("variables: {w: FIXED8}", {}, "lacks: 'w'"),
        ("variables: {W: INT8}", {}, "variable 'W': expected one of FLOAT32"),
        ("variables: {W: FIXED8_8}", {}, "from 0 to 7, found 8"),
        ("variables: {W: SIGN}", {}, "only 1 and -1"),
        ("variables: {x: SIGN}", {}, "for parameters"),
        ("variables: [W]", {}, "must be a mapping"),
        ("variable: {}", {}, "found 'variable'"),
        ("variables: {W: @", {}, "expected YAML"),
        ("functions: {y: {implement: fast}}", {}, "implement must be"),
        ("variables: {W: FIXED16}", {}, "must have one type"),
        ("variables: {b: FIXED8_3}", {"default_type": "FIXED8_4"}, "bias must have the output's"),
        ("variables: {x: FIXED8_1, W: FIXED8_2}", {"default_type": "FIXED8_4"}, "must not exceed"),
        (None, {"default_type": "FIXED16"}, "there is none for 'x', 'y'"),
        (None, {"api_level": 45}, "from 1 to 44"),
        (None, {"nnb_version": 1}, "2 or 3"),
    ],
)
def test_bad_settings_are_refused(settings, options, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        exported(convolution(), settings, **options)
    assert not OUT.exists()


def formats(**texts):
    return {name: parse(text) for name, text in texts.items()}


def test_conforming_lowers_positions_until_no_rule_is_broken():
    calls = [function("Affine", "x W b", "a", base_axis=1), function("Add2", "a x", "y")]
    net = lowered(model(calls, {"x": (1, 2)}, {"W": normal(2, 2), "b": normal(2)}))
    wishes = formats(x="FIXED8_2", W="FIXED8_3", b="FIXED8_7", a="FIXED8_6", y="FIXED8_4")
    assert len(breaches(net, wishes)) == 3
    assert conformed(net, wishes) == wishes | dict.fromkeys("ab", Format(Type.FIXED8, 2))


def test_an_integer_convolution_truncates_and_saturates_after_each_channel():
    layer = function("Convolution", "x W", "y", **PLAIN)
    net = lowered(model([layer], {"x": (2, 3, 1, 1)}, {"W": np.full((1, 3, 1, 1), 1.5)}))
    simulator = Simulator(net, formats(x="FIXED8_0", W="FIXED8_1", y="FIXED8_0"))
    x = np.reshape([[-1, -1, -1], [80, 80, -80]], (2, 3, 1, 1))
    assert simulator.run({"x": x})["y"].ravel().tolist() == [-3, 127 - 120]


def test_mixed_types_go_through_floats_and_truncate_before_the_bias():
    net = lowered(dense(weight=[[0.9]], bias=[0.9]))
    chosen = formats(x="FLOAT32_0", W="FLOAT32_0", b="FLOAT32_0", y="FIXED8_0")
    assert Simulator(net, chosen).run({"x": [[1.0]]})["y"].tolist() == [[0.0]]


def test_exporting_leaves_the_arguments_of_the_model_as_they_were():
    window = {name: x for name, x in PLAIN.items() if name != "group"}
    layer = function("DepthwiseDeconvolution", "x W", "y", divisor=1, **window)
    source = model([layer], {"x": (-1, 2, 3, 3)}, {"W": normal(2, 2, 2)})
    before = repr(source._data.description)
    exported(source)
    assert repr(source._data.description) == before
