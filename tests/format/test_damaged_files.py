"""Faults that fuzzing found in the readers, one case for each kind."""

import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx.parser
import pytest
from descriptions import classifier, plain, write
from safetensors.numpy import save_file
from training_runs import LABELS, X, run, write_rows

import nnrt
from nnrt.format import model_pb2 as pb
from nnrt.format.solver_state import OptimizerId, read_state

IMPOSSIBLE_SHAPES = [(1,) * 70, (0, 2**62, 2**62)]


@pytest.fixture(autouse=True)
def _model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier(trained=True))
    write_rows(X, LABELS)


def npy(header):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode()


def write_safetensors(shape, metadata):
    size = 0 if 0 in shape else 4
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}
    header = json.dumps({"W": entry, "__metadata__": metadata}).encode()
    Path("w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))


def write_cache(**files):
    Path("cache").mkdir()
    np.save(chunk := io.BytesIO(), X)
    np.save(chunk, LABELS[:, None])
    Path("cache/cache_0.npy").write_bytes(chunk.getvalue())
    usual = {"cache_info": "x\ny\n", "original": Path("data.csv").read_text()}
    for name, text in (usual | files).items():
        Path(f"cache/{name}.csv").write_text(text)


BAD_HEADERS = [
    "{'shape': (",
    "{[]: 1}",
    "{'descr': (), 'fortran_order': False, 'shape': ()}",
    "-" * 4000 + "1",
    "1" + "+1" * 4000,
]


@pytest.mark.parametrize("header", BAD_HEADERS, ids=range(len(BAD_HEADERS)))
def test_every_reader_of_numpy_files_refuses_a_damaged_header(header):
    with zipfile.ZipFile("w.npz", "w") as archive:
        archive.writestr("W.npy", npy(header))
    with pytest.raises(nnrt.NnrtError, match="parameter 'W': expected a NumPy"):
        nnrt.load("w.npz")
    write_cache()
    Path("cache/cache_0.npy").write_bytes(npy(header))
    assert "expected a NumPy" in run("forward model.nntxt -d cache -o out", 1).output
    assert "expected a NumPy" in run("infer model.nntxt cache/cache_0.npy", 1).output


@pytest.mark.parametrize("shape", IMPOSSIBLE_SHAPES, ids=["rank", "empty"])
def test_a_stored_shape_that_no_array_can_have_is_refused(shape):
    stored = {"shape": {"dim": shape}, "data": [] if 0 in shape else [1]}
    message = pb.NNablaProtoBuf(parameter=[{"variable_name": "W", **stored}])
    Path("w.protobuf").write_bytes(message.SerializeToString())
    write_safetensors(shape, {})
    for path in ("w.protobuf", write(Path("w.nntxt"), message), "w.safetensors"):
        with pytest.raises(nnrt.NnrtError, match=r"'W'.*shape"):
            nnrt.load(path)
    solver = {"type": "Adam", "states": {"W": {"state_parameter": {"m": stored}}}}
    message = pb.NNablaProtoBuf(optimizer=[{"name": "o", "solver": solver}])
    with pytest.raises(nnrt.NnrtError, match=r"'m'.*shape"):
        read_state(OptimizerId("o", "Adam"), plain(message), {})


@pytest.mark.parametrize("flags", ["[" * 5000, "[[1, 2, 3]]"], ids=["deep", "list"])
def test_damaged_metadata_of_safetensors_are_refused(flags):
    write_safetensors([1], {"nnrt.need_grad": flags})
    with pytest.raises(nnrt.NnrtError, match="expected safetensors"):
        nnrt.load("w.safetensors")


def test_an_hdf5_attribute_of_a_damaged_type_is_refused():
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.create_dataset("W", data=np.ones(2, "f4")).attrs["need_grad"] = True
    enumeration, variable_length = bytes.fromhex("1802000001000000"), bytes.fromhex("19")
    assert buffer.getvalue().count(enumeration) == 1
    damaged = buffer.getvalue().replace(enumeration, variable_length + enumeration[1:])
    Path("w.h5").write_bytes(damaged)
    with pytest.raises(nnrt.NnrtError, match="'W': expected a number in 'need_grad'"):
        nnrt.load("w.h5")


def test_a_number_past_float32_is_refused_and_not_made_infinite():
    values = np.array([1, 2, 3, 1e300])
    np.savez("w.npz", W=values)
    save_file({"W": values}, "w.safetensors")
    with h5py.File("w.h5", "w") as file:
        file["W"] = values
    for path in ("w.npz", "w.safetensors", "w.h5"):
        with pytest.raises(nnrt.NnrtError, match=r"'W': .*too large for float32"):
            nnrt.load(path)
    np.save("x.npy", values)
    Path("x.csv").write_text("1,2,3,1e300")
    for path in ("x.npy", "x.csv"):
        assert "too large for float32" in run(f"infer model.nntxt {path}", 1).output
    np.savez("w.npz", W=[np.inf, 1e-300])
    assert nnrt.load("w.npz").parameters["W"].tolist() == [np.inf, 0]


def test_a_cache_that_lists_an_impossible_name_is_refused():
    write_cache(cache_index="cache\0_0.npy,10\n")
    assert "cache_index.csv" in run("forward model.nntxt -d cache -o out", 1).output


def test_a_number_of_thousands_of_digits_is_no_fault():
    write_cache(order="0," + "9" * 5000)
    run("forward model.nntxt -d cache -o out")
    Path("settings.yaml").write_text("functions: {dense: {implement: " + "0" * 5000 + "}}")
    run("export model.nntxt model.nnb -s settings.yaml")
    Path("settings.yaml").write_text("variables: {W: FIXED8_" + "9" * 5000 + "}")
    run("export model.nntxt model.nnb -s settings.yaml", 1)
    Path("data.csv").write_text("x__" + "9" * 5000 + ",y\n1,2\n")
    run("forward model.nntxt -d data.csv -o out2", 1)


@pytest.mark.parametrize("field", ["uri", "cache_dir"])
@pytest.mark.parametrize("path", ["a\0b", "x" * 300], ids=["nul", "long"])
def test_a_dataset_at_an_impossible_path_is_refused(field, path):
    message = classifier()
    message.dataset[0].uri = ""
    setattr(message.dataset[0], field, path)
    write(Path("model.nntxt"), message)
    assert "'rows'" in run("train model.nntxt", 1).output


def test_an_onnx_name_that_is_not_utf8_is_refused():
    graph = "NAME (float[2] x, int64[1] size) => (float[2] y) { y = Reshape(x, size) }"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]>' + graph)
    Path("model.onnx").write_bytes(model.SerializeToString().replace(b"NAME", b"NA\xffE"))
    with pytest.raises(nnrt.NnrtError, match="expected names in UTF-8"):
        nnrt.load("model.onnx")
