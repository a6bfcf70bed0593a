"""Rules for argument values that hold across families."""

import numpy as np
import pytest
from graphs import Call
from numpy.testing import assert_array_equal

import nnrt
from nnrt.builder import Builder, data
from nnrt.builder import functions as F
from nnrt.format import model_pb2 as pb

ONES = np.ones((50, 2))
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "roi": (0, 0, 1, 2)}
# The function, its inputs, the argument that fills cells, and its other arguments.
FILLS = [
    ("Constant", [], "val", {"shape": [2]}),
    ("BoolFill", [ONES, [0, 1]], "value", {}),
    ("Pad", [ONES], "constant_value", {"pad_width": (1, 0), "mode": "constant"}),
    (
        "RandomShift",
        [ONES],
        "constant_value",
        {"shifts": [1], "border_mode": "constant", "base_axis": 1},
    ),
    ("ONNXResize", [ONES], "extrapolation_value", {"scales": (1, 2), "mode": "linear", **CROP}),
]


@pytest.mark.parametrize(("kind", "inputs", "name", "others"), FILLS, ids=[f[0] for f in FILLS])
def test_a_fill_may_be_infinite_but_not_nan(kind, inputs, name, others):
    assert Call(kind, *inputs, **others, **{name: -np.inf}).run().min() == -np.inf
    with pytest.raises(nnrt.NnrtError, match=rf"\({kind}\): {name} must be a number"):
        Call(kind, *inputs, **others, **{name: np.nan}).build()


@pytest.mark.parametrize("divisor", [np.inf, np.nan, 2.0**31, -3e9])
def test_a_float_divisor_of_integers_must_fit_their_type(divisor):
    assert_array_equal(Call("Mod2", np.int32([7, -7]), [3.0]).run(), [1, 2])
    with pytest.raises(nnrt.NnrtError, match=r"\(Mod2\): .*must fit their type int32"):
        Call("Mod2", np.int32([7, -7]), [divisor]).run()


def test_shift_takes_any_other_mode_for_nearest():
    assert_array_equal(Call("Shift", [1, 2, 3], shifts=[1], border_mode="wrap").run(), [1, 1, 2])


@pytest.mark.parametrize(("backward", "mode"), [(False, "constant"), (True, "reflect")])
def test_istft_is_saved_with_a_pad_mode_that_nnabla_loads(tmp_path, backward, mode):
    parts = [data(name, (1, 5, 6)) for name in ("real", "imaginary")]
    builder, path = Builder(), tmp_path / "model.protobuf"
    y = F.istft(*parts, window_size=8, stride=2, fft_size=8, as_stft_backward=backward)
    builder.executor({"y": y})
    builder.save(path)
    (saved,) = pb.NNablaProtoBuf.FromString(path.read_bytes()).network[0].function
    assert saved.istft_param.pad_mode == mode
