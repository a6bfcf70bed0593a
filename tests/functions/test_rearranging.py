"""Padding, shifting, tiling, splitting and joining, against NumPy."""

import numpy as np
import pytest
from graphs import Call, normal
from numpy.testing import assert_array_equal

import nnrt

X = normal(2, 3, 4)


@pytest.mark.parametrize(
    "call",
    [
        Call("Pad", X, pad_width=(1, 0, 2, 3), mode="constant", constant_value=2),
        Call("Pad", X, pad_width=(2, 1, 9, 3), mode="reflect"),
        Call("Pad", X, pad_width=(2, 1, 0, 5), mode="repeat"),
        Call("Shift", X, shifts=(1, -2), border_mode="nearest"),
        Call("Shift", X, shifts=(-4, 1), border_mode="reflect"),
        Call("Flip", X, axes=(0, -1)),
        Call("Tile", X, reps=(2, 1, 3, 1)),
        Call("Split", X, axis=-2, outputs=3),
        Call("Stack", X, X + 1, axis=-1),
        Call("BroadcastTo", X, normal(3), axis=1),
        Call("Meshgrid", normal(2), normal(3), normal(4), outputs=3),
    ],
    ids=str,
)
def test_gradients(call):
    call.check_gradients()


@pytest.mark.parametrize(("mode", "numpy_mode"), [("reflect", "reflect"), ("repeat", "edge")])
@pytest.mark.parametrize("widths", [(0, 0), (1, 3), (4, 0), (11, 14)])
def test_padding_of_any_width_matches_numpy(mode, numpy_mode, widths):
    x = normal(1, 2, 4)
    got = Call("Pad", x, pad_width=widths * 3, mode=mode).run()
    assert_array_equal(got, np.pad(x, widths, numpy_mode))


@pytest.mark.parametrize(("mode", "numpy_mode"), [("reflect", "symmetric"), ("", "edge")])
@pytest.mark.parametrize("distance", [-9, -4, 1, 3, 13])
def test_shift_reads_the_continued_border(mode, numpy_mode, distance):
    continued = np.pad(X, [(0, 0), (0, 0), (20, 20)], numpy_mode)
    got = Call("Shift", X, shifts=[distance], border_mode=mode).run()
    assert_array_equal(got, continued[..., 20 - distance : 24 - distance])


def test_a_huge_shift_costs_no_more_than_a_small_one():
    assert_array_equal(Call("Shift", X, shifts=[2**62], border_mode="reflect").run(), X)
    assert_array_equal(Call("Shift", X, shifts=[-(2**62)]).run(), X[..., [3] * 4])


@pytest.mark.parametrize("reps", [(), (2,), (2, 1, 1, 3)])
def test_tile_matches_numpy(reps):
    assert_array_equal(Call("Tile", X, reps=reps).run(), np.tile(X, reps))


def test_meshgrid_swaps_the_first_two_axes():
    vectors = normal(2), normal(3), normal(4)
    assert_array_equal(Call("Meshgrid", *vectors, outputs=3).run(), np.meshgrid(*vectors))


def test_shape_reads_an_end_of_zero_as_the_last_axis():
    assert_array_equal(Call("Shape", X, start=-2).run(), [3, 4])
    assert_array_equal(Call("Shape", X, end=-1).run(), [2, 3])


REFUSALS = [
    (Call("Pad", X, pad_width=(1, 1)), "mode must be one of"),
    (Call("Pad", X, pad_width=(1, -1), mode="constant"), "pairs of numbers from 0"),
    (Call("Pad", X, pad_width=(1, 1, 1), mode="constant"), "pairs"),
    (Call("Pad", X, pad_width=(2**62, 2**62), mode="reflect"), "past the limit"),
    (Call("Shift", X, shifts=(1, 1, 1, 1)), "at most 3 shifts"),
    (Call("Tile", X, reps=(0,)), "at least 1"),
    (Call("Tile", X, reps=(2**62, 2**62)), "past the limit"),
    (Call("Split", X, axis=1, outputs=2), "expected 3 outputs"),
    (Call("Stack", X, X[0]), "every input of shape"),
    (Call("Stack", X, X, axis=4), "from -4 to 3"),
    (Call("BroadcastTo", X, normal(3, 4), axis=2), "does not fit"),
    (Call("BroadcastTo", X, normal(3), axis=-1), "cannot broadcast"),
    (Call("Meshgrid", X), "one axis"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=str)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=rf"\({call.kind}\): .*{message}"):
        call.run()
