"""Gradients that are by definition not the derivative: their rules, and their own gradients."""

import numpy as np
import pytest
from graphs import (
    Call,
    assert_close,
    assert_contexts_agree,
    gradients_of,
    normal,
    run_reference,
)

from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import placeholder
from nnrt.graph.reductions import total

X, IMAGE = normal(3, 4), normal(2, 4, 5, 4)
BOUND = np.full((3, 4), 0.5)
WINDOW = {"base_axis": 1, "pad": (1, 0), "stride": (2, 1), "dilation": (1, 2), "group": 2}
INQ = {"num_bits": 8, "selection_algorithm": "largest_abs"}
# The layer's input, its weight, the weight's axes that one output reads, and its arguments.
LAYERS = {
    "Affine": (X, normal(4, 6), (0,), {"base_axis": 1}),
    "Convolution": (IMAGE, normal(6, 2, 3, 2), (1, 2, 3), WINDOW),
}


def quantized_layer(scheme, layer):
    """A quantized layer, and the plain one on the weight that it derives."""
    x, w, axes, arguments = LAYERS[layer]
    bias, scale = normal(6), abs(w).mean(axes, keepdims=True)
    fixed, powers = w > 0, np.exp2(np.floor(np.log2(abs(w) * 4 / 3)))
    stored, derived, settings = {
        "BinaryConnect": ([w], np.sign(w), {}),
        "BinaryWeight": ([w, bias], np.sign(w) * scale, {}),
        "INQ": ([fixed], np.where(fixed, powers, w), INQ),
    }[scheme]
    return (
        Call(scheme + layer, x, w, *stored, bias, **arguments, **settings),
        Call(layer, x, derived, bias, **arguments),
    )


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("scheme", ["BinaryConnect", "BinaryWeight", "INQ"])
def test_a_quantized_layer_has_both_gradients_of_the_plain_one(scheme, layer):
    results = []
    for call in quantized_layer(scheme, layer):
        feeds, (x, w, *_, bias), outputs = call.build(np.float64)
        first = gradients_of(outputs, [x, w, bias])
        second = gradients_of(first, [x, w, bias], seed=2)
        results.append(run_reference(feeds, [*outputs, *first, *second]))
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


STEPS = {"ste_fine_grained": True, "sign": True, "n": 3}
# The call, and the gradient of its first input as a function of `dy`.
RULES = [
    *((Call(kind, X), lambda dy: dy) for kind in ("Sign", "Round", "Ceil", "Floor", "Prune")),
    (Call("Assign", X, BOUND), lambda dy: dy),
    (Call("TopKData", X, k=2, base_axis=1, largest=True), lambda dy: dy),
    (Call("TopKGrad", X, k=1, base_axis=1), lambda dy: dy * (dy == dy.max(1, keepdims=True))),
    (Call("BinarySigmoid", X), lambda dy: dy * (abs(X) < 1) / 2),
    (Call("BinaryTanh", X), lambda dy: dy * (abs(X) < 1)),
    (Call("FixedPointQuantize", X, delta=0.25, **STEPS), lambda dy: dy * (abs(X) <= 0.75)),
    (Call("Pow2Quantize", X, m=0, **STEPS), lambda dy: dy * (abs(X) < 2**0.5)),
    (
        Call("MinMaxQuantize", X, [[-1]], [[1]], [[0]], [[4]], ste_fine_grained=True),
        lambda dy: dy * (abs(X) <= 1),
    ),
    (
        Call("QuantizeLinear", X, BOUND, BOUND, round_mode="HALF_TO_EVEN", dtype=1),
        lambda dy: dy * 2,
    ),
    (Call("DequantizeLinear", X, BOUND, BOUND), lambda dy: dy / 2),
    (Call("ClipGradByValue", X, -BOUND, BOUND), lambda dy: dy.clip(-0.5, 0.5)),
    (Call("ClipGradByNorm", X, clip_norm=3, axes=[1]), lambda dy: 3 * unit(dy)),
    (
        Call("MeanSubtraction", X, X[0], [1], base_axis=1, update_running_mean=True),
        lambda dy: dy * (1 - 1 / 6),
    ),
]


@pytest.mark.parametrize(("call", "rule"), RULES, ids=[str(call) for call, _ in RULES])
def test_the_rule_holds_and_is_itself_differentiable(call, rule):
    feeds, (x, *_), (y,) = call.build()
    dy, direction = placeholder(y.shape), placeholder(x.shape)
    (dx,) = dense_gradients([(y, dy)], [x])
    by_x, by_dy = dense_gradients([(dx, direction)], [x, dy])
    arriving, weights, move = (normal(3, 4, seed=seed).astype(np.float64) for seed in (1, 2, 3))
    got = assert_contexts_agree(feeds | {dy: arriving, direction: weights}, [dx, by_x, by_dy])
    assert_close(got[0], rule(arriving))
    assert not got[1].any()
    slope = (rule(arriving + 1e-6 * move) - rule(arriving - 1e-6 * move)) / 2e-6
    assert_close((got[2] * move).sum(), (slope * weights).sum())


def test_sink_sends_ones_whose_own_gradient_is_zero():
    feeds, inputs, outputs = Call("Sink", X, IMAGE, one_input_grad=True).build()
    first = gradients_of(outputs, inputs)
    got = run_reference(feeds, [*first, *gradients_of(first, inputs)])
    assert [np.unique(array).tolist() for array in got] == [[1], [1], [0], [0]]


def test_random_choice_adds_the_gradient_at_the_drawn_cells_of_both_inputs():
    call = Call("RandomChoice", [0, 1, 2], [1, 1, 1], shape=[9], replace=True)
    feeds, inputs, (y,) = call.build()
    dy = placeholder((9,))
    dx, dw = dense_gradients([(y, dy)], inputs)
    (second,) = dense_gradients([(dw, inputs[0])], [dy])
    drawn, *got, second = assert_contexts_agree(feeds | {dy: normal(9)}, [y, dx, dw, second])
    assert_close(got, [np.bincount(drawn.astype(int), normal(9), 3)] * 2)
    assert_close(second, drawn)


def test_spectral_norm_has_both_gradients_of_a_division_with_its_vectors_held():
    feeds, (w, _), outputs = Call("SpectralNorm", X, normal(3), itr=1).build(np.float64)
    right = unit(normal(3)[None] @ X)
    direction = placeholder(X.shape, w.dtype)
    feeds[direction] = unit(right @ X.T).T @ right
    results = []
    for y in (outputs[0], w / total(w * direction, (0, 1))):
        first = gradients_of([y], [w])
        results.append(run_reference(feeds, [y, *first, *gradients_of(first, [w], seed=2)]))
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected)
