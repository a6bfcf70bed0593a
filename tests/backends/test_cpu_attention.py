"""Attention as one kernel, against the numpy context."""

import numpy as np
import pytest
from graphs import (
    assert_close,
    assert_contexts_agree,
    gradients_of,
    normal,
    run_guarded,
    run_reference,
)
from test_cpu_free_sizes import FreeProgram, built
from test_cpu_kernels import Problem

from nnrt.backends.cpu import pipeline
from nnrt.backends.cpu.attention.primitives import Attention, AttentionGradients
from nnrt.backends.cpu.target import host_target
from nnrt.compiler.program import Computation
from nnrt.functions.activations import softmax
from nnrt.graph import elementwise as ops
from nnrt.graph import views
from nnrt.graph.contraction import contract, tensordot
from nnrt.graph.core import BOOL, placeholder
from nnrt.graph.indices import positions


def attend(q, k, v, scoring=lambda x: x, after=lambda x: x):
    """Of (batch, heads, length, width)."""
    scores = contract(q, (0, 1, 2, 3), k, (0, 1, 4, 3), (0, 1, 2, 4))
    return contract(after(softmax(scoring(scores))), (0, 1, 2, 4), v, (0, 1, 4, 3), (0, 1, 2, 3))


def causal(scores, hidden=-np.inf):
    *_, queries, keys = scores.shape
    own, other = positions((1, 1, queries, 1), [2]), positions((1, 1, 1, keys), [3])
    return ops.where(other > own + (keys - queries), hidden, scores)


def is_fused(work, kind=Attention):
    steps = pipeline.make_plan(work, host_target()).steps
    return any(isinstance(getattr(getattr(x, "kernel", None), "op", None), kind) for x in steps)


def check(p, y):
    assert is_fused(Computation(list(p.feeds), [y]))
    return assert_contexts_agree(p.feeds, [y], **p.options)[0]


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_and_masks(seed):
    p = Problem(seed)
    batch, heads, queries, keys = (
        p.pick(1, 2),
        p.pick(1, 3),
        p.pick(8, 17, 48, 100),
        p.pick(2, 9, 64, 203),
    )
    depth, width = p.several(2, 3, 16, 33, 64)
    q, k, v = (
        views.move_axis(p.tensor(batch, length, heads, size), 2, 1)
        for length, size in ((queries, depth), (keys, depth), (keys, width))
    )

    def hiding(x):
        p.feeds[mask := placeholder((batch, 1, queries, keys), BOOL)] = (
            p.random.random((batch, 1, queries, keys)) < 0.7
        )
        return ops.where(mask, -1e9, x)

    scorings = [
        lambda x: x / 3,
        lambda x: x * 0.2 + p.tensor(batch, 1, 1, keys),
        lambda x: p.tensor(1, heads, queries, keys) - x,
        lambda x: causal(ops.tanh(x / 5) * 5),
        lambda x: x + causal(views.zeros_like(x), np.finfo(np.float32).min),
        hiding,
    ]
    check(p, attend(q, k, v, scorings[seed % len(scorings)]))


def test_heads_that_share_keys_and_values_through_reshapes():
    p = Problem(0)
    q, k, v = p.tensor(2, 6, 20, 8), *(p.tensor(2, 2, 1, 70, 8) for _ in range(2))
    k, v = (views.reshape(views.broadcast(x, (2, 2, 3, 70, 8)), (2, 6, 70, 8)) for x in (k, v))
    check(p, attend(q, k, v, causal))


def test_a_merged_batch_takes_a_mask_of_the_split_one():
    p = Problem(1)
    q, k, v = (p.tensor(1, 6, length, 8) for length in (20, 30, 30))

    def scoring(x):
        return views.reshape(views.reshape(x, (2, 3, 20, 30)) + p.tensor(2, 1, 1, 30), x.shape)

    check(p, attend(q, k, v, scoring))


@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_rows_with_every_key_masked_or_a_nan(zeroes_nan):
    p = Problem(0)
    q, k, v, mask = *(p.tensor(1, 1, n, 8) for n in (20, 150, 150)), p.tensor(1, 1, 20, 150)
    p.feeds[mask][..., 3, :] = p.feeds[mask][..., 5, :100] = -np.inf
    p.feeds[mask][..., 7, :], p.feeds[q][..., 9, 0] = np.finfo(np.float32).min, np.nan
    after = (lambda x: ops.where(ops.is_nan(x), 0, x)) if zeroes_nan else lambda x: x
    y = check(p, attend(q, k, v, lambda x: x + mask, after))
    assert np.isnan(y).any(-1).nonzero()[2].tolist() == ([] if zeroes_nan else [3, 9])


def test_keys_of_the_far_future_are_not_read():
    p = Problem(0)
    q, k, v = (p.tensor(1, 1, 400, 8) for _ in range(3))
    y = attend(q, k, v, causal)
    (expected,) = run_reference(p.feeds, [y])
    p.feeds[v][..., -1, :] = np.nan  # which a weight of 0 would pass on
    (found,) = run_guarded(Computation(list(p.feeds), [y]), list(p.feeds.values()))
    assert_close(found[..., :300, :], expected[..., :300, :])


def test_memory_does_not_grow_with_the_square_of_the_length():
    q, k, v = (placeholder((1, 2, 4000, 16)) for _ in range(3))
    plan = pipeline.make_plan(Computation([q, k, v], [attend(q, k, v, causal)]), host_target())
    assert plan.arena.nbytes < 4 * 6 * q.size


def test_weights_that_something_else_reads_are_still_computed():
    p, kept = Problem(0), []
    y = attend(*(p.tensor(1, 2, 20, 8) for _ in range(3)), after=lambda x: kept.append(x) or x)
    assert not is_fused(Computation(list(p.feeds), [y, *kept]))
    assert_contexts_agree(p.feeds, [y, *kept])


@pytest.mark.parametrize("seed", range(3))
def test_any_number_of_queries_and_keys(seed):
    def make(n):
        q, k, v = (n.input("batch", 2, length, 20) for length in "abb")
        return [attend(q, k, v, lambda x: causal(x, -1e9) + n.input("batch", 1, "a", "b"))]

    program = FreeProgram(make, seed, {"batch": 2, "a": 9, "b": 11}, trains=False)
    assert is_fused(program.work)
    for batch, a, b in [(1, 1, 1), (2, 1, 130), (1, 49, 64), (1, 33, 65), (1, 5, 0), (2, 0, 7)]:
        _, exact = built(make, seed, sizes := {"batch": batch, "a": a, "b": b}, False)
        feeds = {x: normal(*x.shape, seed=n) for n, x in enumerate(exact.feeds)}
        assert_close(
            *program.run(list(feeds.values()), sizes), *run_reference(feeds, exact.results)
        )


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(6))
def test_gradients_of_long_sequences(seed):
    p = Problem(seed)
    queries, keys, width = [(530, 501, 16), (121, 2203, 32), (2200, 130, 48)][seed // 2]
    q, k, v = (views.move_axis(p.tensor(1, n, 2, width), 2, 1) for n in (queries, keys, keys))
    given = list(p.feeds)
    scorings = [
        lambda x: x * 0.3,
        lambda x: causal(x / 4, -1e9),
        lambda x: x / 4 + p.tensor(1, 1, 1, keys),
    ]
    y = attend(q, k, v, scorings[(seed + seed // 3) % 3])
    results = [y, *gradients_of([y], given[seed == 5 :])]
    assert is_fused(Computation(list(p.feeds), results), AttentionGradients)
    assert_contexts_agree(p.feeds, results, **p.options)


def test_a_mask_that_is_trained_keeps_the_scores():
    p = Problem(0)
    q, k, v, bias = *(p.tensor(1, 1, 520, 16) for _ in range(3)), p.tensor(1, 1, 520, 520)
    results = gradients_of([attend(q, k, v, lambda x: x / 4 + bias)], list(p.feeds))
    assert not is_fused(Computation(list(p.feeds), results), AttentionGradients)
    assert_contexts_agree(p.feeds, results)


@pytest.mark.parametrize("biased", [(), (0, 2), (0, 1, 2)])
def test_one_product_makes_queries_keys_and_values(biased):
    x, stored, heads = placeholder((2, 20, 24)), {}, []
    for number, width in enumerate((32, 32, 48)):
        stored[w := placeholder((24, width))] = normal(24, width, seed=number) / 4
        y = tensordot(x, w)
        if number in biased:
            stored[bias := placeholder((width,))] = normal(width, seed=number)
            y += views.reshape(bias, (1, 1, width))
        heads.append(views.move_axis(views.reshape(y, (2, 20, 2, width // 2)), 2, 1))
    y = attend(heads[0] * 0.5, heads[1] * 0.3, heads[2])
    assert len(pipeline.make_plan(Computation([x], [y], stored), host_target()).steps) == 2
    assert_contexts_agree({x: normal(*x.shape)}, [y], stored)
