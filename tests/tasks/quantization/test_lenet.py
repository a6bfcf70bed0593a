"""The example LeNet, briefly trained, in each format."""

import shutil

import digits
import lenet
import numpy as np
import onnx
import onnxruntime
import pytest
from quantizing import nnrt_command, quantize

import nnrt

PIXELS, LABELS = digits.load("test")
IMAGES = PIXELS.astype(np.float32) / 255
HALF_A_POINT = 0.005 + 1e-9


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    digits.write_dataset(folder := tmp_path_factory.mktemp("lenet"))
    lenet.build().save(folder / "lenet.nnp")
    nnrt_command("train", folder / "lenet.nnp", "-o", folder, "--epochs", 2, "--threads", 1)
    return folder


def quantized(project, out, *flags, data="mnist/test.csv"):
    model = project / "results.nnp"
    return quantize(model, out, "--threads", 1, *flags, data=project / data, ctx="cpu")


def accuracy(scores):
    return (scores.argmax(1) == LABELS.ravel()).mean()


def accuracy_of(path):
    return accuracy(nnrt.load(path).executor(threads=1).forward({"x": IMAGES})["y'"])


@pytest.mark.slow
def test_it_loses_half_a_point_at_most_in_30_percent_of_the_size(project, tmp_path):
    before = accuracy_of(project / "results.nnp")
    assert before > 0.9
    for name in ("small.nnp", "small.onnx"):
        test = ("--test", project / "mnist/test.csv")
        report = quantized(project, tmp_path / name, *test, data="mnist/train.csv")
    (score,), after = report["outputs"], accuracy_of(tmp_path / "small.nnp")
    assert (score["accuracy_before"], score["accuracy_after"]) == (before, after)
    assert before - after <= HALF_A_POINT

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tmp_path / "small.onnx", options)
    (scores,) = session.run(None, {"x": IMAGES})
    assert before - accuracy(scores) <= HALF_A_POINT
    own = nnrt.load(tmp_path / "small.nnp").executor(threads=1).forward({"x": IMAGES})["y'"]
    assert abs(scores - own).max() < 0.05  # a sum that overflowed would show here

    nnrt.load(project / "results.nnp").save(tmp_path / "float.onnx", verify=False)
    sizes = [(tmp_path / name).stat().st_size for name in ("float.onnx", "small.onnx")]
    assert [report["bytes_before"], report["bytes_after"]] == sizes
    assert sizes[1] <= 0.3 * sizes[0]
    tensors = onnx.load(tmp_path / "small.onnx").graph.initializer
    assert [x.data_type for x in tensors if len(x.dims) > 1] == [onnx.TensorProto.UINT8] * 4


def test_a_folder_of_classes_in_fixed_point(project, tmp_path):
    for picture in sorted((project / "mnist/test").iterdir())[:60]:
        (folder := tmp_path / "digits" / picture.stem[-1]).mkdir(parents=True, exist_ok=True)
        shutil.copy(picture, folder)
    report = quantized(project, tmp_path / "small.nnb", data=tmp_path / "digits")
    (score,) = report["outputs"]
    assert score["accuracy_after"] > 0.85 and score["agreement"] > 0.9
    assert report["details"]["input_types"] == "x FIXED8_6"  # white is 1, which 7 bits cannot hold
    assert (tmp_path / "small.nnb").stat().st_size < 0.27 * report["bytes_before"]
