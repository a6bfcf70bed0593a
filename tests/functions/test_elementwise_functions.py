"""Activations, arithmetic, trigonometry, logic, ranges and integer functions."""

import math

import numpy as np
import pytest
from descriptions import function, network, plain
from graphs import Call, assert_contexts_agree, gradients_of, normal

import nnrt
from nnrt.backends.cpu.generation import has_kernel
from nnrt.factory.graph import NetworkGraph, Specialization
from nnrt.graph.autodiff import dense_gradients
from nnrt.graph.core import Graph
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.views import full

NAN, INF = math.nan, math.inf
X, COLUMN = 2 * normal(3, 5), normal(3, 1)
SELU = {"scale": 1.05, "alpha": 1.67}
PLAIN = "Mish HardSigmoid HardTanh LogSigmoid SoftSign TanhShrink Erf"
COMMON = [
    *(Call(kind, X) for kind in PLAIN.split()),
    Call("ELU", X, alpha=0.7),
    Call("SELU", X, **SELU),
    Call("SoftPlus", X, beta=2),
    Call("CReLU", X, axis=-1),
    Call("CELU", X, alpha=0.7, axis=0),
    Call("PReLU", X, normal(5), base_axis=1),
    *(Call("PowScalar", np.abs(X) + 0.1, val=val) for val in (0, 2, 3, 0.5, -0.5, -1, 1.7)),
    Call("Pow2", np.abs(X), COLUMN),
    Call("RPowScalar", X, val=1.5),
]
OTHERS = [
    *(Call(kind, X) for kind in ("Sin", "Cos", "Sinh", "Cosh", "ATan", "ASinh")),
    *(Call(kind, 0.9 * np.tanh(X)) for kind in ("Tan", "ASin", "ACos", "ATanh")),
    *(Call(kind, X, COLUMN) for kind in ("ATan2", "Maximum2", "Minimum2")),
    *(
        Call(kind, X, val=0.5)
        for kind in ("MaximumScalar", "MinimumScalar", "ResetNaN", "ResetInf")
    ),
    *(Call(kind, X, X * (X > 0), normal(3, 5, seed=1)) for kind in ("AddN", "MulN")),
    Call("ACosh", np.abs(X) + 1.1),
    Call("Sinc", [0, 1e-5, -0.2, 0.26, 3]),
    Call("PReLU", X, 0.3),
]


def slopes(call):
    feeds, inputs, (y,) = call.build()
    return assert_contexts_agree(feeds, dense_gradients([(y, full(y.shape, 1, y.dtype))], inputs))


@pytest.mark.parametrize("call", COMMON + OTHERS, ids=str)
def test_gradients(call):
    call.check_gradients()


def test_where_follows_the_leading_axes():
    call = Call("Where", [0, -2, NAN], X, normal(3, 5, seed=1))
    np.testing.assert_array_equal(call.run(), [call.inputs[2][0], X[1], X[2]])
    call.check_gradients([1, 2])


@pytest.mark.parametrize("call", COMMON, ids=str)
def test_common_functions_and_their_gradients_have_kernels(call):
    feeds, inputs, outputs = call.build()
    nodes = Graph(feeds, [*outputs, *gradients_of(outputs, inputs)]).nodes
    assert all(has_kernel(node) for node in nodes if isinstance(node.op, Elementwise))


@pytest.mark.parametrize(
    ("kind", "arguments", "formula", "slope"),
    [
        ("ELU", {"alpha": 1}, lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))), None),
        ("SoftPlus", {}, lambda x: np.logaddexp(x, 0), lambda x: np.exp(-np.logaddexp(-x, 0))),
        ("LogSigmoid", {}, lambda x: -np.logaddexp(-x, 0), lambda x: np.exp(-np.logaddexp(x, 0))),
        ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0)), None),
        ("SoftSign", {}, lambda x: x / (1 + abs(x)), lambda x: (1 + abs(x)) ** -2),
    ],
)
def test_activations_keep_their_precision_everywhere(kind, arguments, formula, slope):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 80, 2000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32).astype(np.float64)
    call = Call(kind, x, **arguments)
    np.testing.assert_allclose(call.run(), formula(x), rtol=1e-6, atol=1e-35)
    if slope:
        np.testing.assert_allclose(slopes(call)[0], slope(x), rtol=1e-6, atol=1e-35)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (Call("ELU", [0, -INF], alpha=0.5), [[1, 0]]),
        (Call("SELU", [0], **SELU), [[1.05 * 1.67]]),
        (Call("PReLU", [0, -1], [0.25]), [[1, 0.25], [-1]]),
        (Call("CReLU", [0, 1, -1]), [[-1, 1, -1]]),
        (Call("ReLU6", [0, 3, 6]), [[0, 1, 0]]),
        (Call("LeakyReLU", [0], alpha=0.25), [[0.25]]),
        (Call("Abs", [0]), [[1]]),
        (Call("HardTanh", [-1, 1, 1.001]), [[1, 1, 0]]),
        (Call("HardSigmoid", [-2.5, 2.5, 2.501]), [[0.2, 0.2, 0]]),
        (Call("Mish", [23, 100, 1e30, -1e30]), [[1, 1, 1, 0]]),
        (Call("Maximum2", [1, 2], [1, 1]), [[0, 1], [1, 0]]),
        (Call("Minimum2", [1, 0], [1, 1]), [[0, 1], [1, 0]]),
        (Call("MaximumScalar", [1, 2], val=1), [[0, 1]]),
        (Call("MinimumScalar", [1, 0], val=1), [[0, 1]]),
        (Call("MulN", [0], [2], [3]), [[6], [0], [0]]),
        (Call("Pow2", [0, 0], [0, 2]), [[0, 0], [0, 0]]),
        (Call("ResetNaN", [NAN, INF], val=1), [[0, 1]]),
        (Call("ResetInf", [NAN, -INF], val=1), [[1, 0]]),
        (Call("Greater", [1], [0]), [[0], [0]]),
        *((Call(kind, [0, -1.5]), [[1, 1]]) for kind in ("Sign", "Round", "Ceil", "Floor")),
    ],
    ids=lambda item: getattr(item, "kind", ""),
)
def test_slopes_at_kinks_and_ties(call, expected):
    for got, slope in zip(slopes(call), expected, strict=True):
        np.testing.assert_allclose(got, slope, rtol=1e-6)


A, B = [0, 0, 2, -1, NAN], [0, 3, 2, 0, 1]
SORTED, SOUGHT = [[1, 2, 2, 2, 5], [0, 0, 1, 7, INF]], [[2, 0, 9, NAN], [0, 7, 3, INF]]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (Call("ReLU", [NAN]), [0]),
        (Call("ReLU6", [NAN, INF]), [NAN, 6]),
        (Call("HardSigmoid", [-9, 0, 9, NAN]), [0, 0.5, 1, NAN]),
        (Call("SoftPlus", [-INF, INF, NAN], beta=1), [0, INF, NAN]),
        (Call("Sinc", [0]), [1]),
        (Call("Sign", [-2, 0, 3], alpha=0.5), [-1, 0.5, 1]),
        (Call("Round", [2.5, -0.5, 0.49999997]), [3, -1, 0]),
        (Call("Maximum2", [NAN, 1], [2, NAN]), [2, NAN]),
        (Call("PowScalar", [-2, 0], val=5), [-32, 0]),
        (Call("Equal", A, B), [1, 0, 1, 0, 0]),
        (Call("NotEqual", A, B), [0, 1, 0, 1, 1]),
        (Call("GreaterEqual", A, B), [1, 0, 1, 0, 0]),
        (Call("Less", A, B), [0, 1, 0, 1, 0]),
        (Call("LessEqualScalar", A, val=INF), [1, 1, 1, 1, 0]),
        (Call("LogicalAnd", A, B), [0, 0, 1, 0, 1]),
        (Call("LogicalOr", A, B), [0, 1, 1, 1, 1]),
        (Call("LogicalXor", A, B), [0, 1, 0, 1, 0]),
        (Call("LogicalXorScalar", A, val=True), [1, 1, 0, 0, 0]),
        (Call("LogicalNot", A), [1, 1, 0, 0, 0]),
        (Call("IsNaN", [NAN, INF, 0]), [1, 0, 0]),
        (Call("IsInf", [NAN, INF, -INF]), [0, 1, 1]),
        (Call("SearchSorted", SORTED, SOUGHT), [[1, 0, 5, 5], [0, 3, 3, 4]]),
        (Call("SearchSorted", SORTED, SOUGHT, right=True), [[4, 0, 5, 5], [2, 4, 3, 5]]),
        (Call("Arange", start=2, stop=-1, step=-0.75), [2, 1.25, 0.5, -0.25]),
        (Call("Linspace", start=1, stop=-1, num=5), [1, 0.5, 0, -0.5, -1]),
        (Call("Linspace", start=3, stop=9, num=1), [3]),
        (Call("Mod2", [5.5, -5, 1], [-3.0, 3, 0]), [2.5, -2, NAN]),
        (Call("Mod2", [5, -5, 6, 2**40 + 1], [-3, 3, -3, 2]), [-1, 1, 0, 1]),
        (Call("Mod2", [5, -5], [-3, 3], fmod=True), [2, -2]),
        (Call("Mod2", np.int8([-5]), [300]), [295]),
        (Call("BitShift", np.uint8([200, 1, 1]), [3, 8, 257], direction="LEFT"), [64, 0, 0]),
        (Call("BitShift", np.uint32([2**31, 9]), np.uint32([31, 32]), direction="RIGHT"), [1, 0]),
        (Call("BitShift", [3.0, 3.0], [31.0, 32.0], direction="LEFT"), [2**31, 0]),
    ],
    ids=lambda item: getattr(item, "kind", ""),
)
def test_values(call, expected):
    np.testing.assert_array_equal(call.run(), expected)


@pytest.mark.parametrize(
    ("stop", "step", "declared", "count"),
    [(1, 0.01, 1, 100), (1, 0.01, 101, 101), (0.3, 0.1, 1, 3), (1, 2**-20, 1, 2**20)],
)
def test_arange_counts_as_numpy_unless_the_file_declares_one_more(stop, step, declared, count):
    steps = [function("Arange", [], ["y"], stop=stop, step=step)]
    graph = NetworkGraph(
        plain(network(steps, {}, declared={"y": (declared,)})), ["y"], Specialization(1)
    )
    assert graph.value("y").shape == (count,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("ELU", X, alpha=NAN), "alpha must be a finite number, found nan"),
        (Call("SoftPlus", X, beta=INF), "beta must be a finite"),
        (Call("MulScalar", X, val=NAN), "val must be a number"),
        (Call("PReLU", X, normal(3), base_axis=1), r"shape \(5,\), found \(3,\)"),
        (Call("CReLU", X, axis=2), "axis must be"),
        (Call("AddN"), "at least 1 input"),
        (Call("MulN", X, COLUMN), "every input"),
        (Call("Equal", X, normal(5)), "one rank"),
        (Call("Where", normal(5), X, X), "leading axes"),
        (Call("Where", X, X, COLUMN), "x_false"),
        (Call("SearchSorted", normal(5), X), "may differ only there"),
        (Call("Arange", stop=1), "step must be large enough"),
        (Call("Arange", start=1e8, stop=2e8, step=1), "step must be large enough"),
        (Call("Arange", stop=INF, step=1), "stop must be a finite"),
        (Call("Arange", start=2, stop=1, step=1), "at least one number"),
        (Call("Linspace", stop=1), "num must be at least 1"),
        (Call("Linspace", stop=1, num=2**62), "past the limit"),
        (Call("Mod2", [1], [0]), "divisor must not be 0"),
        (Call("BitShift", [1], [1], direction="UP"), "found 'UP'"),
        (Call("BitShift", [1], [-1], direction="LEFT"), "a shift must be from 0"),
    ],
    ids=lambda item: getattr(item, "kind", ""),
)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        call.run()
