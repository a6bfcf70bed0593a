"""TopKData's `largest`, which a text file of an old release leaves out although it means true."""

import warnings

import pytest
from descriptions import description, function, network

import nnrt


def model_file(folder, **arguments):
    """Written as nnabla does, which leaves out an argument that is false."""
    call = function("TopKData", "x", "y", "pick", k=1, reduce=True, **arguments)
    path = folder / "model.nntxt"
    path.write_text(str(description(network([call], {"x": (3,)}))), encoding="ascii")
    return path


def picked(model):
    return model.executor(ctx="numpy").forward({"x": [2, 1, 3]})["y"].item()


def load_quietly(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", nnrt.NnrtWarning)
        return nnrt.load(path)


@pytest.mark.parametrize("saved", ["saved.nntxt", "saved.nnp", "saved.protobuf"])
def test_an_unstated_order_warns_and_is_stated_once_saved(tmp_path, saved):
    with pytest.warns(nnrt.NnrtWarning, match="'pick' has no `largest`"):
        model = nnrt.load(model_file(tmp_path))
    assert picked(model) == 1
    model.save(tmp_path / saved)
    assert picked(load_quietly(tmp_path / saved)) == 1


@pytest.mark.parametrize(("argument", "expected"), [("largest", 3), ("with_index", 1)])
def test_a_writer_that_knows_the_argument_is_believed(tmp_path, argument, expected):
    assert picked(load_quietly(model_file(tmp_path, **{argument: True}))) == expected
