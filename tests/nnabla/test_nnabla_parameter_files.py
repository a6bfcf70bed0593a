import io

import numpy as np
import pytest

import nnrt.nnabla as nn
from nnrt import NnrtError
from nnrt.nnabla.parameter import get_parameter_or_create


@pytest.fixture(autouse=True)
def scope():
    with nn.parameter_scope("", {}):
        get_parameter_or_create("z/W", (2, 3), np.arange(6.0).reshape(2, 3))
        get_parameter_or_create("a/mean", (), np.array(7.0), need_grad=False)
        yield


def table():
    found = nn.get_parameters(grad_only=False)
    return [(name, x.need_grad, x.d.tolist()) for name, x in found.items()]


@pytest.mark.parametrize("extension", [".h5", ".protobuf", ".nnp", ".nntxt"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_order_values_and_need_grad_come_back(tmp_path, extension, in_memory):
    file, expected = io.BytesIO() if in_memory else tmp_path / f"p{extension}", table()
    nn.save_parameters(file, extension=extension)
    with nn.parameter_scope("copy"):
        nn.load_parameters(file, extension=extension)
        assert table() == expected


def test_a_graph_sees_what_is_loaded(tmp_path):
    nn.save_parameters(tmp_path / "p.h5")
    w = nn.get_parameters()["z/W"]
    w.d, y = 0, w * 2
    y.forward()
    nn.load_parameters(tmp_path / "p.h5")
    y.forward()
    assert y.d.tolist() == [[0, 2, 4], [6, 8, 10]]


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    other = {"z/W": nn.Variable((2, 3)), "a/mean": nn.Variable((4,))}
    nn.save_parameters(tmp_path / "p.h5", other)
    before = table()
    with pytest.raises(NnrtError, match=r"'a/mean' has shape \(\), but the file"):
        nn.load_parameters(tmp_path / "p.h5")
    assert table() == before


def test_bad_names_are_refused(tmp_path):
    with pytest.raises(NnrtError, match=r"found '\.pkl'"):
        nn.save_parameters(tmp_path / "p.pkl")
    with pytest.raises(FileNotFoundError):
        nn.load_parameters(tmp_path / "absent.h5")


def test_the_message_is_given_on_request(tmp_path):
    nn.save_parameters(tmp_path / "p.h5")
    message = nn.load_parameters(tmp_path / "p.h5", needs_proto=True)
    assert [x.variable_name for x in message.parameter] == ["z/W", "a/mean"]
