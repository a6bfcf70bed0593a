"""From a description to a graph: batch size, shape arguments, order and initializers."""

import numpy as np
import pytest
from descriptions import description, function, load, network

import nnrt
from nnrt.factory.initializers import initial_values
from nnrt.factory.shape_arguments import resolve_shape


@pytest.mark.parametrize(
    ("kind", "shape", "expected"),
    [
        ("Reshape", (-1, 6), (4, 6)),
        ("Reshape", (2, -1, 3), (2, 4, 3)),
        ("Reshape", (4, -1), (4, 6)),
        ("Reshape", (-1, -1), (4, 6)),
        ("Reshape", (6,), (4, 6)),
        ("Reshape", (-1, 3), (8, 3)),
        ("Broadcast", (5, -1), (5, 4)),
        ("Constant", (-1, 3), (4, 3)),
    ],
)
def test_negative_shape_arguments(kind, shape, expected):
    assert resolve_shape(kind, shape, 4, (4, 2, 3), []) == expected


@pytest.mark.parametrize(("declared", "expected"), [((6,), (6,)), ((-1, 6), (1, 6))])
def test_the_declared_rank_settles_a_reshape_at_batch_size_1(declared, expected):
    assert resolve_shape("Reshape", (6,), 1, (1, 2, 3), [declared]) == expected


@pytest.mark.parametrize("shape", [(5, 5), (0, -1), (2, -1, -1), (-2, -12)])
def test_a_reshape_that_cannot_fit(shape):
    with pytest.raises(nnrt.NnrtError, match="cannot reshape"):
        resolve_shape("Reshape", shape, 4, (4, 2, 3), [])


@pytest.mark.parametrize(
    ("kind", "shape", "deviation"),
    [
        ("Normal", (300, 200), 1),
        ("Uniform", (300, 200), 3**-0.5),
        ("NormalAffineHe", (300, 20, 10), (2 / 300) ** 0.5),
        ("NormalAffineHeBackward", (300, 20, 10), (2 / 200) ** 0.5),
        ("UniformAffineGlorot", (300, 200), (2 / 500) ** 0.5),
        ("NormalConvolutionHeForward", (80, 50, 3, 5), (2 / 750) ** 0.5),
        ("NormalConvolutionGlorot", (80, 50, 3, 5), (2 / 1950) ** 0.5),
        ("NormalCLConvHe", (80, 3, 5, 50), (2 / 750) ** 0.5),
        ("UniformCLConvGlorot", (80, 3, 5, 50), (2 / 1950) ** 0.5),
    ],
)
def test_random_initializers(kind, shape, deviation):
    values = initial_values(kind, 2, shape, "w")
    assert values.std() == pytest.approx(2 * deviation, rel=0.02)
    assert abs(values.mean()) < 0.04 * deviation
    assert (np.abs(values).max() < 3.5 * deviation) == kind.startswith("Uniform")


def test_fixed_initializers():
    assert initial_values("Range", 2, (2, 3), "w").tolist() == [[0, 2, 4]] * 2
    assert initial_values("Constant", 2, (), "w") == 2
    assert initial_values("", 2, (1,), "w") == 0
    with pytest.raises(nnrt.NnrtError, match="unknown initializer 'Xavier'"):
        initial_values("Xavier", 1, (1,), "w")


def test_file_order_means_nothing_and_depth_is_no_limit(tmp_path, ctx):
    chain = [function("AddScalar", f"v{i}", f"v{i + 1}", val=1) for i in range(1500)]
    model = load(tmp_path, description(network(chain[::-1], {"v0": (2, -1)})))
    assert (
        model.executor(ctx=ctx).forward({"v0": np.zeros((2, 1))})["v1500"].tolist() == [[1500]] * 2
    )


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([function("Add2", "x b", "a"), function("ReLU", "a", "b")], "cycle: '[ab]', '[ab]'"),
        ([function("Warp", "x", "a"), function("Woof", "a", "b")], "'Warp' .in 'a'., 'Woof'"),
        ([function("ReLU", "z", "a")], "function 'a' .ReLU.: variable 'z' is not declared"),
        ([function("ReLU", "x", "a"), function("Tanh", "x", "a", "t")], "produced by both"),
    ],
)
def test_broken_networks(tmp_path, functions, message):
    model = load(tmp_path, description(network(functions, {"x": (2,)})))
    with pytest.raises(nnrt.NnrtError, match=f"model.nntxt: network 'net': .*{message}"):
        model.executor()
