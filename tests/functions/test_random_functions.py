"""Draws and augmentation: their distributions, their independence and their gradients."""

import numpy as np
import pytest
from graphs import Call, assert_close, normal

import nnrt

IMAGE, WEIGHTS = normal(3, 2, 4, 5), np.tile([1.0, 0, 3, 4], (4000, 1))
ITEMS = np.tile(np.arange(4), (4000, 1))
ERASE = {
    "prob": 1,
    "area_ratios": (0.2, 0.2),
    "aspect_ratios": (1, 1),
    "replacements": (1, 2),
    "n": 1,
    "base_axis": 1,
}
NEUTRAL = {"pad": (0, 0), "min_scale": 1, "max_scale": 1, "aspect_ratio": 1, "contrast": 1}


def assert_shares(outcomes, expected):
    """Each outcome's share is within five standard deviations of the expected one."""
    found, counts = np.unique(outcomes, return_counts=True, axis=0)
    assert len(found) == len(expected)
    assert (abs(counts - np.multiply(expected, len(outcomes))) < 5 * np.sqrt(counts)).all()
    return found


@pytest.mark.parametrize(
    ("call", "wrt"),
    [
        (Call("RandomChoice", ITEMS[:3], WEIGHTS[:3], shape=(2, 3), replace=True), [0]),
        (Call("RandomCrop", IMAGE, shape=(2, 3), base_axis=1), None),
        (Call("RandomFlip", IMAGE, axes=(1, -1), base_axis=1), None),
        (Call("RandomShift", IMAGE, shifts=(9, 2), border_mode="reflect", base_axis=2), None),
        (Call("RandomErase", IMAGE, ste_fine_grained=True, channel_last=True, **ERASE), None),
    ],
    ids=str,
)
def test_gradients(call, wrt):
    call.check_gradients(wrt)


@pytest.mark.parametrize(
    ("kind", "arguments", "mean", "variance"),
    [
        ("Rand", {"low": -1, "high": 5}, 2, 3),
        ("Randint", {"low": -2, "high": 3}, 0, 2),
        ("Randint", {"low": 0, "high": 2**40}, 2**39, 2**80 / 12),
        ("Randn", {"mu": 1, "sigma": 2}, 1, 4),
        ("RandBinomial", {"n": 10**9, "p": 0.25}, 2.5e8, 1.875e8),
        ("RandBeta", {"alpha": 0.5, "beta": 1.5}, 0.25, 0.0625),
        ("RandGamma", {"k": 3, "theta": 2}, 6, 12),
    ],
)
def test_moments(kind, arguments, mean, variance):
    y = Call(kind, shape=(200, 200), **arguments).run().astype(np.float64)
    assert abs(y.mean() - mean) < 5 * np.sqrt(variance / y.size)
    assert y.var() == pytest.approx(variance, rel=0.05)


def test_rounding_never_reaches_high():
    assert Call("Rand", low=2**23, high=2**23 + 2, shape=[1000]).run().max() == 2**23 + 1


def test_choice_follows_the_weights():
    y = Call("RandomChoice", ITEMS, WEIGHTS, replace=True).run()
    assert assert_shares(y, [1 / 8, 3 / 8, 4 / 8]).ravel().tolist() == [0, 2, 3]


def test_choice_without_replacement_draws_from_what_is_left():
    y = Call("RandomChoice", ITEMS, WEIGHTS, shape=[2]).run()
    assert_shares(y, np.array([3 / 7, 4 / 7, 3 / 5, 12 / 5, 1, 3]) / 8)


@pytest.mark.parametrize("weights", [[0, 0, 1], [1, -1, 1], [1, np.nan, 1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(nnrt.NnrtError, match="weights"):
        Call("RandomChoice", [1, 2, 3], weights, shape=[2]).run()


@pytest.mark.parametrize(
    ("kind", "arguments", "outcomes"),
    [
        ("RandomCrop", {"shape": (2, 2)}, 4),
        ("RandomFlip", {"axes": (2, 3)}, 4),
        ("RandomShift", {"shifts": (1, 1), "border_mode": "nearest"}, 9),
    ],
)
def test_every_sample_and_axis_has_its_own_draw(kind, arguments, outcomes):
    x = np.broadcast_to(normal(3, 3), (1, 2000, 3, 3))
    assert_shares(Call(kind, x, base_axis=2, **arguments).run()[0], [1 / outcomes] * outcomes)


@pytest.mark.parametrize(
    ("border_mode", "mode"),
    [("nearest", "edge"), ("reflect", "symmetric"), ("constant", "constant")],
)
def test_shifts_may_be_wider_than_the_axis(border_mode, mode):
    x = np.tile([1, 2, 3], (500, 1))
    y = Call("RandomShift", x, shifts=[7], border_mode=border_mode, base_axis=1).run()
    padded = np.pad(x[0], 7, mode)
    assert set(map(tuple, y)) == {tuple(padded[i : i + 3]) for i in range(15)}


def test_an_erased_box_is_one_cell_larger_than_its_area_says():
    y = Call("RandomErase", np.zeros((2000, 1, 6, 6)), **ERASE).run()
    rows = assert_shares((y[:, 0] > 0).any(2), [1 / 5] * 5)
    assert rows.sum(1).tolist() == [2, 3, 3, 3, 3]


def test_neutral_augmentation_changes_nothing():
    assert_close(Call("ImageAugmentation", IMAGE, shape=(4, 5), **NEUTRAL).run(), IMAGE)


def test_augmentation_rotates_about_the_centre():
    ramp = np.broadcast_to(np.arange(9.0) - 4, (500, 1, 9, 9))
    y = Call("ImageAugmentation", ramp, shape=(9, 9), angle=0.5, **NEUTRAL).run()[:, 0]
    assert_close(y[:, 4, 4], np.zeros(500))
    assert_close(np.hypot(y[:, 4, 5], y[:, 5, 4]), np.ones(500))
    turns = np.arctan2(y[:, 5, 4], y[:, 4, 5])
    assert (turns.min(), turns.max()) == pytest.approx((-0.5, 0.5), abs=0.02)


def test_distortion_moves_each_cell_along_its_radius():
    cells = np.indices((8, 8))
    ramps = np.broadcast_to(cells, (500, 2, 8, 8))
    y = Call("ImageAugmentation", ramps, shape=(8, 8), distortion=0.4, **NEUTRAL).run()
    # Halfway out, the factor is (1 + d / 4) / (1 + d), which gives each image's d.
    halfway = (y[:, 1, 4, 6].astype(np.float64) - 4) / 2
    d = ((1 - halfway) / (halfway - 0.25)).reshape(500, 1, 1, 1)
    assert (np.log1p(d.min()), np.log1p(d.max())) == pytest.approx((-0.4, 0.4), abs=0.02)
    squared_radius = (((cells - 4) / 4) ** 2).sum(0)
    assert_close(y, (4 + (cells - 4) * (1 + d * squared_radius) / (1 + d)).clip(0, 7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("Rand", low=1, high=1), "low must be under high"),
        (Call("Randn", sigma=np.inf), "finite"),
        (Call("Randint", high=2, shape=(2, 0)), "shape must be"),
        (Call("RandBinomial", n=3, p=1.5), "p must be"),
        (Call("RandBeta", alpha=1), "beta must be positive"),
        (Call("RandGamma", k=np.nan, theta=1), "k must be positive"),
        (Call("RandomChoice", ITEMS, WEIGHTS, shape=[5]), "without replacement"),
        (Call("RandomCrop", IMAGE, shape=(5, 5)), "a crop that fits"),
        (Call("RandomFlip", IMAGE, axes=(3, -1)), "twice"),
        (Call("RandomShift", IMAGE, shifts=[-1], border_mode="nearest"), "shifts from 0"),
        (Call("RandomErase", IMAGE, **ERASE | {"n": 2**40}), "n must be"),
        (Call("RandomErase", IMAGE, **ERASE | {"aspect_ratios": (0, 1)}), "positive ratios"),
        (Call("ImageAugmentation", IMAGE, shape=(1, 4, 5), **NEUTRAL), "only the height"),
        (Call("ImageAugmentation", IMAGE, **NEUTRAL | {"min_scale": 0}), "min_scale"),
    ],
    ids=str,
)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        call.build()
