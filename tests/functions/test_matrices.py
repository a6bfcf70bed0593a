"""Diagonals, inverses, factors and Einstein sums, against NumPy."""

import numpy as np
import pytest
from graphs import (
    Call,
    assert_close,
    gradients_of,
    normal,
    run_reference,
    weighted_sum,
)
from numpy.testing import assert_array_equal

import nnrt

X = normal(2, 3, 3)
DEFINITE = X @ X.transpose(0, 2, 1) + np.eye(3)
EQUATIONS = [
    ("ij,jk", (2, 3), (3, 4)),
    ("Ba, aA", (2, 3), (3, 4)),
    ("ii", (3, 3)),
    ("ijii->ji", (3, 2, 3, 3)),
    ("i,i", (3,), (3,)),
    ("i,j->", (3,), (2,)),
    (",ij->ji", (), (2, 3)),
    ("ij,ij->i", (2, 1), (1, 3)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...i,j->j...", (2, 3, 2), (4,)),
    ("ij,kl,jk,j->li", (2, 3), (4, 5), (3, 4), (3,)),
    ("ij->...i", (1, 1)),
]


@pytest.mark.parametrize(
    "call",
    [
        *(Call(kind, X) for kind in ("MatrixDiag", "MatrixDiagPart", "Trilu")),
        *(Call(kind, X) for kind in ("BatchDet", "BatchLogdet", "BatchInv")),
        Call("Einsum", X, normal(3, 4), normal(2, 1), equation="bii,ij,bj->jb"),
    ],
    ids=str,
)
def test_gradients(call):
    call.check_gradients()


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_has_symmetric_gradients_that_match_differences(upper):
    feeds, (x,), values = Call("BatchCholesky", DEFINITE, upper=upper).build(np.float64)
    step = 1e-6 * (X + X.transpose(0, 2, 1)).astype(np.float64)
    for seed in (1, 2):
        loss = weighted_sum(values, seed)
        values = gradients_of(values, [x], seed)
        (found,) = run_reference(feeds, values)
        up, down = (run_reference({x: DEFINITE + move}, [loss])[0] for move in (step, -step))
        np.testing.assert_allclose((found * step).sum(), (up - down) / 2, rtol=1e-5)
        assert_close(found, found.transpose(0, 2, 1))


def test_cholesky_reads_the_lower_triangle():
    got = Call("BatchCholesky", np.tril(DEFINITE), upper=True).run()
    assert_close(got.transpose(0, 2, 1) @ got, DEFINITE)


@pytest.mark.parametrize(("kind", "of_four"), [("BatchInv", 0.25), ("BatchCholesky", 2)])
def test_a_singular_matrix_spoils_only_its_own_result(kind, of_four):
    got = Call(kind, [np.ones((2, 2)), 4 * np.eye(2)]).run()
    assert_close(got, [np.full((2, 2), np.nan), of_four * np.eye(2)])


@pytest.mark.parametrize("k", [-(2**62), -1, 0, 2**62])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (3, 2)])
def test_triangles_drop_infinity_and_take_any_diagonal(k, shape):
    x, near = np.full(shape, np.inf), np.clip(k, -5, 5)
    assert_array_equal(Call("Trilu", x, k=k, upper=True).run(), np.triu(x, near))
    assert_array_equal(Call("EyeLike", x, k=k).run(), np.eye(*shape, near))


@pytest.mark.parametrize("case", EQUATIONS, ids=lambda case: case[0])
def test_einsum_matches_numpy(case):
    equation, *shapes = case
    inputs = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    assert_close(Call("Einsum", *inputs, equation=equation).run(), np.einsum(equation, *inputs))


REFUSALS = [
    (Call("BatchInv", normal(1, 2, 3)), "square matrices"),
    (Call("MatrixDiagPart", normal(2, 3)), "square matrices"),
    (Call("Trilu", normal(3)), "expected matrices"),
    (Call("EyeLike", X), "expected a matrix"),
    (Call("Einsum", X), "do not fit"),
    (Call("Einsum", X, equation="abcd..."), "do not fit"),
    (Call("Einsum", X, equation="ijk,k"), "expects 2 input"),
    (Call("Einsum", X, equation="i;k"), "must be letters"),
    (Call("Einsum", X, equation="iik"), "'i' must have one size, found 2 and 3"),
    (Call("Einsum", X, normal(4), equation="ijk,k"), "'k' must have one size, found 3 and 4"),
    (Call("Einsum", X, equation="ijk->ii"), "appear once"),
    (Call("Einsum", X, equation="ijk->z"), "come from an input"),
    (Call("Einsum", X, equation="i...->i"), "in the output"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=str)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=rf"\({call.kind}\): .*{message}"):
        call.run()
