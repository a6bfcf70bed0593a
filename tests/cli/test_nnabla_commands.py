"""The command lines of `nnabla_cli`, with the name changed."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from descriptions import classifier, description, function, message_of, network, write
from graphs import assert_close, normal
from nnrt_cli import nnabla
from PIL import Image
from test_cli import LABELS, X, run, scores, snapshot, write_rows

import nnrt
from nnrt.runtime.model_data import ModelData

MAKE = "create_image_classification_dataset -i photos -o made"


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier((1, 2, 2), trained=True))
    write_rows(X, LABELS)


def rows(path):
    return [line.split(",") for line in Path(path).read_text().splitlines()]


def floats(path):
    return np.fromfile(path, np.float32)


def test_train_and_forward():
    run("train model.nntxt -o ours")
    log = run("train -c model.nntxt -p model.nntxt -o theirs -C cpu -O -m 1G -w 2G").stderr
    assert log.endswith("Training Completed.\n")
    log = run("train -c model.nntxt -o cut --time-limit 0.000001").stderr
    assert log.endswith("Training Incompleted.\n")
    ours, theirs = (nnrt.load(f"{name}/results.nnp").parameters for name in ("ours", "theirs"))
    assert np.array_equal(ours["W"], theirs["W"])
    assert list(yaml.safe_load(Path("theirs/monitoring_report.yml").read_text())) == [0, 1]
    log = run("forward -c model.nntxt -p theirs/results.nnp -d data.csv -o out -b -1 -f r.csv")
    assert log.stderr.endswith("Forward Completed.\n")
    found = np.array(rows("out/r.csv")[1:], np.float32)[:, 5:]
    assert_close(found, scores(X, "theirs/results.nnp"))


@pytest.mark.parametrize(("flags", "count"), [("", 1), ("-b 3", 3), ("--batch_size -1", 4)])
def test_infer_writes_a_file_for_each_row(flags, count):
    X[:count].tofile("x.bin")
    assert run(f"infer -c model.nntxt -o out {flags} x.bin").stdout == ""
    assert len(list(Path().glob("out_*"))) == count
    assert_close(np.stack([floats(f"out_{i}.bin") for i in range(count)]), scores(X[:count]))


@pytest.mark.parametrize(
    ("arguments", "dtype"), [("-t uint8 x.bin", "u1"), ("x_uint8.bin", "u1"), ("int32.bin", "i4")]
)
def test_infer_reads_integers_unscaled(arguments, dtype):
    np.arange(4, dtype=dtype).tofile(arguments.split()[-1])
    result = json.loads(run(f"infer --config=model.nntxt --json {arguments}").stdout)
    assert_close(np.array(result["rows"], np.float32), scores(np.arange(4.0)))


def test_infer_joins_all_executors_and_keeps_a_fixed_batch_size():
    functions = [function("Sub2", "a b", "difference"), function("MulScalar", "a", "twice", val=2)]
    message = description(network(functions, {"a": (2, 1), "b": (2, 1)}, batch_size=2))
    for inputs, output in (("ba", "difference"), ("a", "twice")):
        message.executor.add(
            name=output,
            network_name="net",
            data_variable=[{"variable_name": name} for name in inputs],
            output_variable=[{"variable_name": output}],
        )
    write(Path("two.nntxt"), message)
    np.float32([5, 7]).tofile("a.bin")
    np.float32([1, 2]).tofile("b.bin")
    run("infer -c two.nntxt -o out b.bin a.bin a.bin")
    assert [floats(f"out_{row}.bin").tolist() for row in (0, 1)] == [[4, 10], [5, 14]]


@pytest.mark.parametrize(
    ("flag", "members"),
    [
        ("", ["parameter.protobuf"]),
        ("--nnp-parameter-h5", ["parameter.h5"]),
        ("--nnp-parameter-nntxt", []),
        ("--nnp-exclude-parameter", []),
    ],
)
def test_convert_merges_into_an_nnp(flag, members):
    write(Path("net.nntxt"), message := classifier((1, 2, 2)))
    run("export model.nntxt weights.h5")
    run(f"convert -f -b 7 -I NNP -O NNP {flag} net.nntxt weights.h5 out.nnp")
    with zipfile.ZipFile("out.nnp") as archive:
        assert archive.namelist() == ["nnp_version.txt", "network.nntxt", *members]
    contents = ModelData.read(["out.nnp"])
    assert message_of(contents.description) == message
    if "exclude" in flag:
        assert not contents.parameters
    else:
        assert np.array_equal(scores(X, "out.nnp"), scores(X))


def test_convert_expands_loops_unless_told_not_to():
    steps = [
        function("RepeatStart", "x scaled", "start"),
        function("Mul2", "start w{R}", "scaled"),
        function("RepeatEnd", "scaled", "y"),
    ]
    net = network(steps, {"x": (1, 1)}, {"w{R}": (1, 1)})
    net.repeat_info.add(id="R", times=2)
    for item in (*net.function[:2], *net.variable[1:3], net.variable[4]):
        item.repeat_id.append("R")
    net.function[0].repeat_param.repeat_id = net.function[2].repeat_param.repeat_id = "R"
    message = description(net, values={"w[0]": [[2]], "w[1]": [[3]]})
    listed = [{"variable_name": "w{R}", "learning_rate_multiplier": 1}]
    message.optimizer.add(network_name="net", parameter_variable=listed)
    write(Path("loop.nntxt"), message)
    for flag, names in (("", ["w[0]", "w[1]"]), ("--nnp-no-expand-network", ["w{R}"])):
        run(f"convert {flag} loop.nntxt out.nnp")
        written = message_of(ModelData.read(["out.nnp"]).description)
        assert bool(written.network[0].repeat_info) == bool(flag)
        entries = written.optimizer[0].parameter_variable
        assert {e.variable_name: e.learning_rate_multiplier for e in entries} == dict.fromkeys(
            names, 1
        )
        assert nnrt.load("out.nnp").executor(ctx="numpy").forward({"x": [[5]]})["y"] == 30


def test_convert_takes_one_executor():
    message = classifier((1, 2, 2), trained=True)
    message.executor.add().CopyFrom(message.executor[0])
    message.executor[1].name = "second"
    write(Path("two.nntxt"), message)
    run("convert -E 1 two.nntxt out.nntxt")
    written = message_of(ModelData.read(["out.nntxt"]).description)
    assert [each.name for each in (*written.executor, *written.network)] == ["second", "run"]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("convert -d opset_13 model.nntxt a.onnx", "a.onnx -b 1 --opset 13"),
        ("convert -b -1 -d nnb_3 --api -1 model.nntxt a.nnb", "a.nnb -b 4 --nnb-version 3"),
        (
            "convert -b 2 -T FIXED16_8 --api 20 model.nntxt a.nnb",
            "a.nnb -b 2 -T FIXED16_8 --api 20",
        ),
        ("convert -O CSRC model.nntxt .", "run_inference.c"),
        ("nnb_template -T FIXED8 model.nntxt a.yaml", "a.yaml -T FIXED8"),
    ],
)
def test_convert_writes_what_export_does(theirs, ours):
    run(theirs)
    written = (path := Path(ours.split()[0])).read_bytes()
    path.unlink()
    run(f"export model.nntxt {ours}")
    assert path.read_bytes() == written


def test_dump():
    lines = [" ".join(line.split()) for line in run("dump -F -V model.nntxt").stdout.splitlines()]
    assert lines[:3] == [
        "Optimizer[0]: optimizer",
        "Optimizer[0]: (In) Data variable[0]: Name:in Shape:[-1, 1, 2, 2]",
        "Optimizer[0]: (In) Data variable[1]: Name:label Shape:[-1, 1]",
    ]
    assert "Executor [0]: Function[ 1 ]: Type: Softmax Name: out" in lines
    assert "Monitor [0]: Function[ 0 ]: Input1: Name: W Shape: [4, 3]" in lines
    assert "Function" not in run("dump model.nntxt").stdout
    assert "Softmax" not in run("dump -F --dump-limit 1 model.nntxt").stdout
    assert run("dump -n b model.nntxt").stdout.count("Shape: [3]") == 3
    assert "NNP:optimizer[0]:solver:type: Sgd\n" in run("dump -v model.nntxt").stdout
    (executor,) = json.loads(run("dump --json model.nntxt").stdout)["executors"]
    assert executor["data"] == [{"name": "in", "shape": [-1, 1, 2, 2]}]


def test_profile_writes_its_table():
    run("profile -c model.nntxt -o out")
    header, *times = rows("out/profile.csv")
    assert header == ["time in ms", "optimizer 'optimizer' with network 'fit'"]
    assert times[0][0] == "all" and any("dense" in name for name, _ in times)
    assert all(float(time) >= 0 for _, time in times)


def test_parameters_go_to_text_and_back():
    values = {"conv/W": normal(2, 3), "../a~b%": np.float32([np.inf, 1e-40]), "one": np.float32(2)}
    np.savez("weights.npz", **values)
    run("decode_param -p weights.npz -o texts")
    assert sorted(p.name for p in Path("texts").glob("*.txt")) == [
        *("..~a%7Eb%25.txt", "conv~W.txt", "one.txt")
    ]
    assert Path("texts/one.txt").read_text().split() == ["()", "2.0"]
    Path("texts/.DS_Store").write_bytes(b"\0")
    run("encode_param -i texts -p back.protobuf")
    back = nnrt.load("back.protobuf").parameters
    assert set(back) == set(values)
    assert all(np.array_equal(back[name], array) for name, array in values.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(1 + 1,)\n1\n2", "expected a shape"),
        ("", "expected a shape"),
        ("(3,)\n1\n2", "needs 3 values, found 2"),
        ("(1,)\n1,5", "one number on each line"),
    ],
)
def test_a_parameter_text_is_checked_and_never_evaluated(text, message):
    Path("texts").mkdir()
    Path("texts/w.txt").write_text(text)
    assert message in run("encode_param -i texts -p back.h5", status=1).stderr


def chunk(path):
    with Path(path).open("rb") as file:
        return np.load(file), np.load(file)


def test_conv_dataset():
    pixels = np.arange(103 * 4).reshape(103, 1, 2, 2).astype(np.uint8)
    for row, image in enumerate(pixels):
        Image.fromarray(image[0]).save(f"{row}.png")
    Path("set.csv").write_text("x:image,#id,y\n" + "".join(f"{i}.png,a,{i}\n" for i in range(103)))
    run("conv_dataset -S -t 2 set.csv a.cache")
    names = ["cache_00000000_00000099.npy", "cache_00000100_00000102.npy"]
    assert rows("a.cache/cache_index.csv") == [[names[0], "100"], [names[1], "3"]]
    assert rows("a.cache/cache_info.csv") == [["x"], ["y"]]
    order = [int(row) for _, row in rows("a.cache/order.csv")]
    assert order != sorted(order) == list(range(103))
    x, y = chunk(f"a.cache/{names[0]}")
    assert x.dtype == np.uint8 and np.array_equal(x, pixels[order[:100]])
    assert y.ravel().tolist() == order[:100]

    run("conv_dataset -S -N a.cache b.cache")
    order = [int(row) for _, row in rows("b.cache/order.csv")]
    assert np.array_equal(chunk(f"b.cache/{names[1]}")[0], pixels[order[100:]] / np.float32(255))
    assert Path("b.cache/original.csv").read_text() == Path("set.csv").read_text()

    run("conv_dataset -F data.csv b.cache")
    assert [path.name for path in Path("b.cache").glob("*.npy")] == ["cache_00000000_00000009.npy"]
    assert np.array_equal(chunk("b.cache/cache_00000000_00000009.npy")[0], X)


def photos(**images):
    for name, pixels in images.items():
        (path := Path("photos", *name.split("_"))).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels)).save(f"{path}.tif")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-c 1 -w 2 -g 2 -m trimming", [[20, 30], [60, 70]]),
        ("-c 1 -w 4 -g 4 -m padding", [[0] * 4, [10, 20, 30, 40], [50, 60, 70, 80], [0] * 4]),
        ("-c 3 -w 1 -g 1 -m trimming", [[[45, 45, 45]]]),
    ],
)
def test_images_are_cut_or_padded_at_the_centre(flags, expected):
    photos(cat_a=[[10, 20, 30, 40], [50, 60, 70, 80]])
    run(f"{MAKE} {flags} -s false -f1 all.csv")
    assert np.asarray(Image.open("made/cat/a.png")).tolist() == expected


def test_classes_go_by_name_and_the_second_file_takes_the_last_rows():
    photos(**{"2_a": [[[100, 0, 0, 255]]], "2_b": [[1]], "10_a": [[2]], "cat_a": [[3]]})
    Path("photos/3").mkdir()
    flags = f"{MAKE} -c 1 -w 1 -g 1 -m trimming -f1 a.csv -r1 70 -f2 b.csv -r2 30"
    run(f"{flags} -s false")
    header = ["x:image", "y:label;10;2;cat"]
    listed = [["./10/a.png", "0"], ["./2/a.png", "1"], ["./2/b.png", "1"], ["./cat/a.png", "2"]]
    assert (rows("made/a.csv"), rows("made/b.csv")) == (
        [header, *listed[:2]],
        [header, *listed[2:]],
    )
    assert np.asarray(Image.open("made/2/a.png")).tolist() == [[29]]
    run(f"{flags} -s true")
    shuffled = rows("made/a.csv")[1:] + rows("made/b.csv")[1:]
    assert shuffled != sorted(shuffled) == listed


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        *((f"{name} -o out", 2, f"nnabla_cli's {name} is not") for name in nnabla.REFUSED),
        *(
            (f"convert model.nntxt out.nnp {flag}", 2, f"{flag.split()[0]} is not supported")
            for flag in (
                *("--split 1-2", "--config f.txt", "--ir_version 7", "--nnp-version 1.25.0"),
                *("--quantization", "--dataset d.npy", "--inputs x", "--outputs y"),
                *("--enable-optimize-pb", "--channel-last", "--nnp-exclude-preprocess"),
            )
        ),
        ("convert -O TFLITE model.nntxt out", 2, "TensorFlow"),
        ("convert model.nntxt out.pb", 1, "TensorFlow"),
        ("convert -O NNB model.nntxt out.onnx", 2, "must end in .nnb"),
        ("convert -I ONNX model.nntxt out.nnp", 2, "-I ONNX"),
        ("convert --nnp-parameter-h5 model.nntxt out.nnb", 2, "only for an .nnp"),
        ("convert -d opset_13 model.nntxt out.nnp", 1, "opset does not apply"),
        ("convert -E 1 model.nntxt out.nnp", 1, "has 1 executor"),
        ("dump -n dens model.nntxt", 1, "Did you mean 'dense'?"),
        ("infer -c model.nntxt -o out data.csv", 1, "16 bytes of float32"),
        ("infer -c model.nntxt -o out data.csv data.csv", 1, "a file for each of the inputs 'x'"),
        ("conv_dataset data.csv model.nntxt", 1, "expected a folder, found a file"),
        ("conv_dataset data.csv .", 1, "-F replaces it"),
        ("conv_dataset -F data.csv .", 1, "found other files in it"),
        ("encode_param -i . -p model.nntxt", 2, ".h5 or .protobuf"),
        (f"{MAKE} -c 1 -w 1 -g 1 -m padding -s false -f1 ../data.csv", 2, "no folder"),
        (f"{MAKE} -c 1 -w 1 -g 1 -m padding -s false -f1 a.csv", 1, "photos: No such file"),
        ("-m dump model.nntxt", 2, "--mpi"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(line, status, message):
    before = snapshot()
    assert message in run(line, status).stderr
    assert snapshot() == before
