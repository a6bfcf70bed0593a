"""Each limit refuses a file before its cost is paid, names its variable, and can be moved."""

import io
import struct
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from descriptions import classifier, description, function, load, network
from PIL import Image
from test_networks import nested_loops

import nnrt
from nnrt.format.messages import as_text

ZEROS = 2**22  # float32 values


@pytest.fixture
def executor(tmp_path):
    return load(tmp_path, classifier((1, 2, 2), trained=True)).executor(ctx="numpy")


def refused(message, action, *arguments):
    tracemalloc.start()
    try:
        with pytest.raises(nnrt.NnrtError, match=message):
            action(*arguments)
        assert tracemalloc.get_traced_memory()[1] < ZEROS
    finally:
        tracemalloc.stop()


def write_h5(path):
    with h5py.File(path, "w") as file:
        for name in "abcd":  # each is within the limit
            file.create_dataset(name, data=np.zeros(ZEROS // 4, "f4"), compression="gzip")


def write_npz(path):
    np.savez_compressed(path, a=np.zeros(ZEROS, "f4"))


def write_nnp(path):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file["a"] = np.zeros(ZEROS, "f4")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("parameter.h5", buffer.getvalue())


@pytest.mark.parametrize("write", [write_h5, write_npz, write_nnp])
def test_unpacked_size(tmp_path, monkeypatch, write):
    write(path := tmp_path / write.__name__.replace("_", "."))
    monkeypatch.setenv("NNRT_MAX_UNPACKED", "8MiB")
    refused(r"(15\.9|16\.0) MiB, past the limit of 8\.0 MiB.*NNRT_MAX_UNPACKED", nnrt.load, path)
    monkeypatch.setenv("NNRT_MAX_UNPACKED", "17e6")
    assert sum(x.size for x in nnrt.load(path).parameters.values()) == ZEROS


def test_unpacked_size_of_an_input(tmp_path, monkeypatch, executor):
    write_npz(path := tmp_path / "x.npz")
    monkeypatch.setenv("NNRT_MAX_UNPACKED", "1M")
    refused("NNRT_MAX_UNPACKED", executor.prepare, path)


def test_an_uncompressed_model_of_any_size_is_within_the_limit(tmp_path, monkeypatch):
    model = load(tmp_path, classifier(trained=True))
    model.save(tmp_path / "m.nnp")
    monkeypatch.setenv("NNRT_MAX_UNPACKED", "0")
    assert np.array_equal(nnrt.load(tmp_path / "m.nnp").parameters["W"], model.parameters["W"])


@pytest.mark.parametrize(
    "layout", [{"shape": (2**31,)}, {"shape": (1,), "maxshape": (None,), "chunks": (2**29,)}]
)
def test_hdf5_that_only_claims_to_be_large(tmp_path, layout):
    with h5py.File(path := tmp_path / "p.h5", "w") as file:
        file.create_dataset("a", dtype="f4", **layout)
    refused("past the limit of 512.0 MiB", nnrt.load, path)


def test_a_member_that_understates_its_size(tmp_path):
    write_nnp(path := tmp_path / "m.nnp")
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, 100)
    path.write_bytes(content)
    refused("Bad CRC", nnrt.load, path)


def test_nesting(tmp_path, monkeypatch):
    (text := tmp_path / "m.nntxt").write_bytes(as_text(classifier()) + b"a {" * 120 + b"}" * 120)
    with h5py.File(groups := tmp_path / "p.h5", "w") as file:
        file["a/" * 120 + "w"] = [1.0]
    for path in (text, groups):
        with pytest.raises(nnrt.NnrtError, match=r"limit of 100 levels.*NNRT_MAX_NESTING"):
            nnrt.load(path)
    monkeypatch.setenv("NNRT_MAX_NESTING", "1000000")
    with pytest.warns(nnrt.NnrtWarning, match="unknown fields"):
        assert len(nnrt.load(text, groups).parameters) == 1
    text.write_text("a {" * 5000)
    with pytest.raises(nnrt.NnrtError, match="recursion"):
        nnrt.load(text)


def test_loops(tmp_path, monkeypatch):
    monkeypatch.setenv("NNRT_MAX_LOOP_COPIES", "10")
    with pytest.raises(nnrt.NnrtError, match=r"past the limit of 10 var.*NNRT_MAX_LOOP_COPIES"):
        load(tmp_path, message := nested_loops()).executor(ctx="numpy")
    monkeypatch.setenv("NNRT_MAX_LOOP_COPIES", "1000")
    assert load(tmp_path, message).executor(ctx="numpy").outputs == {"y": (1, 3)}
    message.network[0].function[0].repeat_id.extend(["R"] * 200)
    with pytest.raises(nnrt.NnrtError, match="NNRT_MAX_NESTING"):
        load(tmp_path, message).executor(ctx="numpy")


def test_parameters_that_fit_only_one_by_one(tmp_path, monkeypatch):
    shapes = dict.fromkeys("ab", (ZEROS,))
    model = load(tmp_path, description(network([function("Add2", "a b", "y")], {}, shapes)))
    monkeypatch.setenv("NNRT_MAX_MEMORY", "20MiB")
    with pytest.raises(nnrt.NnrtError, match=r"parameters: needs 32\.0 MiB"):
        model.executor(ctx="numpy").forward({})


def test_image_size(tmp_path, monkeypatch, executor):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)  # which stands for Pillow's default
    Image.new("L", (60, 50), 255).save(path := tmp_path / "a.png")
    with pytest.raises(nnrt.NnrtError, match="past the limit of 1,000 pixels"):
        executor.prepare(path)
    monkeypatch.setenv("NNRT_MAX_PIXELS", "3k")
    assert executor.prepare(path).tolist() == [[[[1, 1], [1, 1]]]]
    monkeypatch.setenv("NNRT_MAX_PIXELS", "2999")
    refused("has 3,000 pixels, past the limit of 2,999.*NNRT_MAX_PIXELS", executor.prepare, path)


def test_planned_memory(tmp_path, monkeypatch, ctx):
    functions = [
        function("Broadcast", "x", "wide", shape=(512, 1024)),
        function("Exp", "wide", "y"),
    ]
    model = load(tmp_path, description(network(functions, {"x": (1, 1)})))
    monkeypatch.setenv("NNRT_MAX_MEMORY", "1MiB")
    with pytest.raises(nnrt.NnrtError, match=r"past the limit of 1\.0 MiB.*NNRT_MAX_MEMORY"):
        model.executor(ctx=ctx).forward({"x": [[0]]})
    monkeypatch.setenv("NNRT_MAX_MEMORY", "0.1GB")
    assert model.executor(ctx=ctx).forward({"x": [[0]]})["y"].sum() == 512 * 1024


def test_a_limit_that_is_no_amount(tmp_path, monkeypatch):
    write_npz(path := tmp_path / "p.npz")
    monkeypatch.setenv("NNRT_MAX_UNPACKED", "lots")
    with pytest.raises(nnrt.NnrtError, match="NNRT_MAX_UNPACKED: expected an amount"):
        nnrt.load(path)
