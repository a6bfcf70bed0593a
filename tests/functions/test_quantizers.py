"""Rounding by formula, straight-through gradients, and what functions overwrite."""

import numpy as np
import pytest
from descriptions import description, function, load, network
from graphs import Call, assert_close, assert_contexts_agree
from numpy.testing import assert_array_equal

import nnrt
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import constant

ONE = [[1.0]]
LINEAR = {"round_mode": "HALF_TO_EVEN", "dtype": 1}
POW2 = {"n": 4, "m": 1, "ste_fine_grained": True}
# The call, its result, and the slope that each cell of the first input gets.
FORMULAS = [
    (Call("BinarySigmoid", [-1, -0.5, 0, 0.5, 1]), [0, 0, 0, 1, 1], [0, 0.5, 0.5, 0.5, 0]),
    (Call("BinaryTanh", [-1, 0, 0.5, 2]), [-1, -1, 1, 1], [0, 1, 1, 0]),
    (
        Call(
            "FixedPointQuantize",
            [-2, -0.25, 1.25, 1.5, 1.6],
            sign=True,
            n=3,
            delta=0.5,
            ste_fine_grained=True,
        ),
        [-1.5, -0.5, 1.5, 1.5, 1.5],
        [0, 1, 1, 1, 0],
    ),
    (Call("FixedPointQuantize", [-1, 9], n=2, delta=1), [0, 3], [1, 1]),
    (
        Call("Pow2Quantize", [0, 0.17, -0.18, 0.72, 2.8, -2.9], sign=True, with_zero=True, **POW2),
        [0, 0, -0.25, 1, 2, -2],
        [1, 1, 1, 1, 1, 0],
    ),
    (Call("Pow2Quantize", [-1, 0, 0.001], **POW2), [2**-14, 2**-14, 2**-10], [0, 1, 1]),
    (
        Call("Pow2Quantize", [0, 2.0**-100, 2.0**100], n=64, m=127),
        [0, 2.0**-100, 2.0**100],
        [1] * 3,
    ),
    (Call("Prune", range(-11, 0), rate=0.9), [-11, -10] + [0] * 9, [1] * 11),
    (Call("Prune", [1, 2], rate=1), [0, 0], [1, 1]),
    (
        Call("QuantizeLinear", [1, 3, -999], [2], [2.5], narrow_range=True, **LINEAR),
        [2, 4, -127],
        [0.5] * 3,
    ),
    (
        Call("QuantizeLinear", [-1, -5, 9], [2], [300], round_mode="HALF_AWAY_FROM_ZERO", dtype=2),
        [254, 252, 255],
        [0.5] * 3,
    ),
    (Call("DequantizeLinear", [1, 5], [2], [3]), [-4, 4], [2, 2]),
    (Call("Assign", [1, 2], [3, 4]), [3, 4], [1, 1]),
    (Call("VATNoise", [[3, 4]], [[0, 0]], base_axis=1, eps=5), [[3, 4]], [[0, 0]]),
    (Call("Sink", [5, 6], [7], one_input_grad=True), 0, [1, 1]),
]


def value_and_slopes(call):
    feeds, inputs, (y,) = call.build()
    seed = constant(np.ones(y.shape), y.dtype)
    return assert_contexts_agree(feeds, [y, *dense_gradients([(y, seed)], inputs)])


def with_parameters(folder, call, inputs, **values):
    shapes = {name: np.shape(array) for name, array in values.items()}
    return load(folder, description(network([call], inputs, shapes), values=values))


@pytest.mark.parametrize(("call", "value", "slope"), FORMULAS, ids=[str(f[0]) for f in FORMULAS])
def test_exact_values_and_a_gradient_for_the_first_input(call, value, slope):
    y, dx, *others = value_and_slopes(call)
    assert_array_equal(y, value)
    assert_array_equal(dx, slope)
    assert all((other == (call.kind == "Sink")).all() for other in others)


def test_a_learned_range_gets_the_gradient_of_what_it_clips():
    call = Call("MinMaxQuantize", [-3, -2, 0.6, 5], [-1], [2], [0], [3], ste_fine_grained=True)
    results = [array.tolist() for array in value_and_slopes(call)]
    assert results == [[-1, -1, 1, 2], [0, 0, 1, 0], [2], [1], [0], [0]]


def test_a_moving_range_is_stored_and_kept_open(tmp_path, ctx):
    settings = {"x_min_max": True, "ema": True, "decay": 0.5, "eps": 1}
    call = function("MinMaxQuantize", "x low high first last", "y", **settings)
    levels = {"first": [[0]], "last": [[255]]}
    model = with_parameters(tmp_path, call, {"x": (2, 2)}, low=[[0, 0]], high=[[2, 0]], **levels)
    model.executor(ctx=ctx).forward({"x": [[-4, 1], [8, 1]]})
    assert_close(model.parameters["low"], [[-2, 0.5]])
    assert_close(model.parameters["high"], [[5, 1.5]])


def test_binary_weights_store_signs_and_scales_and_pass_the_gradient_unscaled(tmp_path, ctx):
    call = function("BinaryWeightAffine", "x w signs alpha", "y", base_axis=1, quantize_zero_to=-1)
    weights = {"w": [[1, 0], [-3, 8]], "signs": np.zeros((2, 2)), "alpha": [0, 0]}
    model = with_parameters(tmp_path, call, {"x": (1, 2)}, **weights)
    executor = model.executor(ctx=ctx, wrt=("w",))
    assert_array_equal(executor.forward({"x": [[1, 3]]})["y"], [[-4, 8]])
    assert_array_equal(executor.backward({"y": [[1, 2]]})["w"], [[1, 2], [3, 6]])
    assert_array_equal(model.parameters["signs"], [[1, -1], [-1, 1]])
    assert_array_equal(model.parameters["alpha"], [2, 4])


def test_inq_fixes_weights_on_schedule_and_undoes_steps_on_them(tmp_path, ctx):
    schedule = {"num_bits": 4, "inq_iterations": [1, 3], "selection_algorithm": "largest_abs"}
    call = function("INQAffine", "x w fixed", "y", base_axis=1, **schedule)
    start = {"w": [[0.1, -0.95, 0.3, 0.5, 0.75, 0.2, 0.05]], "fixed": [[0, 0, 0, 0, 1, 0, 1]]}
    model = with_parameters(tmp_path, call, {"x": (1, 1)}, **start)
    executor = model.executor(ctx=ctx, wrt=("w",))
    for weight, fixed in [
        ([0.1, -0.95, 0.3, 0.5, 1, 0.2, 0], [0, 0, 0, 0, 1, 0, 1]),
        ([0.2, -1, 0.4, 0.5, 1, 0.3, 0], [0, 1, 0, 1, 1, 0, 1]),
        ([0.3, -1, 0.5, 0.5, 1, 0.4, 0], [0, 1, 0, 1, 1, 0, 1]),
        ([0.5, -1, 0.5, 0.5, 1, 0.5, 0], [1] * 7),
    ]:
        assert_close(executor.forward({"x": ONE})["y"], [weight])
        assert_array_equal(executor.backward({"y": np.ones((1, 7))})["w"], np.ones((1, 7)))
        assert_close(model.parameters["w"], [weight])
        assert_array_equal(model.parameters["fixed"], [fixed])
        model.parameters["w"] = model.parameters["w"] + 0.1


def test_inq_fixes_about_half_at_random():
    weight, schedule = np.full((1, 1000), 0.9), {"num_bits": 4, "inq_iterations": [0, 9]}
    y = Call(
        "INQAffine", ONE, weight, 0 * weight, base_axis=1, selection_algorithm="random", **schedule
    ).run()
    assert 430 < (y == 1).sum() < 570


def test_assign_overwrites_a_parameter(tmp_path, ctx):
    model = with_parameters(tmp_path, function("Assign", "w x", "y"), {"x": (2,)}, w=[0, 0])
    model.executor(ctx=ctx).forward({"x": [1, 2]})
    assert_array_equal(model.parameters["w"], [1, 2])


def test_vat_noise_stores_the_scaled_gradient(tmp_path, ctx):
    call = function("VATNoise", "x w", "y", base_axis=1, eps=2)
    model = with_parameters(tmp_path, call, {"x": (1, 2)}, w=[[0, 0]])
    executor = model.executor(ctx=ctx, wrt=("x",))
    executor.forward({"x": [[3, 4]]})
    assert_array_equal(executor.backward({"y": [[1, -5]]})["x"], [[0, 0]])
    assert_array_equal(model.parameters["w"], [[2, -10]])


REFUSALS = [
    (Call("FixedPointQuantize", ONE, n=8), "delta must be positive"),
    (Call("FixedPointQuantize", ONE, n=2**40, delta=1), "n must be from 1 to 64"),
    (Call("Pow2Quantize", ONE, n=2, sign=True, with_zero=True), "n must be from 3"),
    (Call("Pow2Quantize", ONE, n=4, m=2**40), "m must be from"),
    (Call("Prune", ONE, rate=np.nan), "rate must be from 0 to 1"),
    (Call("QuantizeLinear", ONE, ONE, ONE, dtype=1), "round_mode must be one of"),
    (Call("QuantizeLinear", ONE, ONE, ONE, round_mode="HALF_TO_EVEN"), "dtype must be 1"),
    (Call("DequantizeLinear", ONE, [[1, 2]], ONE), "expected scale with 1 or the size"),
    (Call("MinMaxQuantize", ONE, [1], [2], ONE, ONE), "expected qr_min"),
    (Call("BinaryConnectAffine", ONE, ONE, [1], base_axis=1), "binary_weight of shape"),
    (Call("BinaryWeightAffine", ONE, ONE, ONE, [1, 2], base_axis=1), "alpha for each"),
    (Call("INQAffine", ONE, ONE, ONE, num_bits=4), "selection_algorithm must be one of"),
    (Call("INQAffine", ONE, ONE, ONE, selection_algorithm="random"), "num_bits must be from 2"),
    (Call("Assign", ONE, [1]), "src of shape"),
    (Call("VATNoise", ONE, ONE), "must leave a batch axis"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=str)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=rf"\({call.kind}\): .*{message}"):
        call.run()
