"""Generator variables, which each program draws for itself."""

from types import SimpleNamespace

import numpy as np
import pytest
from descriptions import description, function, load, network, write
from graphs import assert_close

import nnrt
from nnrt.builder import Builder, Solver, data, noise, parameter
from nnrt.builder import functions as F
from nnrt.graph.core import Graph
from nnrt.graph.evaluation import evaluate
from nnrt.graph.random import Keys, key_placeholder
from nnrt.network.description import Job, Role
from nnrt.parallel.rows import span_batches
from nnrt.runtime.bound_network import bind
from nnrt.runtime.model_data import ModelData


def generating(tmp_path, kind, functions=None, **settings):
    """By default it gives `x + z`, where `z` is generated with a multiplier of 3."""
    functions = functions or [function("Add2", "x z", "y")]
    message = description(network(functions, {"x": (-1, 50), "z": (-1, 50)}, batch_size=4))
    message.executor.add(
        network_name="net",
        data_variable=[{"variable_name": "x"}],
        generator_variable=[{"variable_name": "z", "type": kind, "multiplier": 3}],
        output_variable=[{"variable_name": "y"}],
        **settings,
    )
    return load(tmp_path, message)


def drawn(executor, rows=4):
    return executor.forward({"x": np.zeros((rows, 50))})["y"]


@pytest.mark.parametrize(("kind", "row"), [("Constant", [3] * 50), ("Range", range(0, 150, 3))])
def test_fixed_values(tmp_path, ctx, kind, row):
    for _ in range(2):  # the second model may find its programs on disk
        executor = generating(tmp_path, kind).executor(ctx=ctx)
        for rows in (4, 1, 7):
            assert drawn(executor, rows).tolist() == [list(row)] * rows


@pytest.mark.parametrize(("kind", "std", "beyond"), [("Normal", 3, 0.317), ("Uniform", 3**0.5, 0)])
def test_each_call_draws_anew_from_the_distribution(tmp_path, ctx, kind, std, beyond):
    executor = generating(tmp_path, kind).executor(ctx=ctx, seed=0)
    first, second = (drawn(executor, 800).ravel() for _ in range(2))
    assert abs(first.mean()) < 0.06 and first.std() == pytest.approx(std, rel=0.02)
    assert np.mean(np.abs(first) > 3) == pytest.approx(beyond, rel=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


@pytest.mark.parametrize("kind", ["Normal", "Uniform"])
def test_the_seed_decides_and_the_context_does_not(tmp_path, kind):
    model = generating(tmp_path, kind)
    cpu, reference = (model.executor(ctx=ctx, seed=5) for ctx in ("cpu", "numpy"))
    for rows in (4, 1, 9):
        assert_close(drawn(cpu, rows), drawn(reference, rows), 1e-5)
    others = [drawn(model.executor(ctx="numpy", seed=seed))[0, 0] for seed in (5, 6, None, None)]
    assert len(set(others)) == 4


def test_evaluations_of_one_call_share_their_draws(tmp_path, ctx):
    model = generating(tmp_path, "Normal", num_evaluations=2, repeat_evaluation_type="std")
    assert not drawn(model.executor(ctx=ctx)).any()


def test_backward_sees_the_draws_of_forward(tmp_path, ctx):
    model = generating(tmp_path, "Normal", [function("Mul2", "x z", "y")])
    executor, ones = model.executor(ctx=ctx, wrt=["x"]), np.ones((4, 50))
    for _ in range(2):
        z = executor.forward({"x": ones})["y"]
        assert_close(executor.backward({"y": ones})["x"], z)


def test_draws_may_decide_a_size(tmp_path, ctx):
    functions = [
        function("Add2", "x z", "sum"),
        function("GreaterScalar", "sum", "mask", val=0),
        function("BoolGather", "z mask", "y"),
    ]
    chosen = generating(tmp_path, "Normal", functions).executor(ctx=ctx, seed=1)
    everything = generating(tmp_path, "Normal").executor(ctx="numpy", seed=1)
    for _ in range(2):
        z = drawn(everything)
        assert_close(drawn(chosen), z[z > 0])


def test_the_optimizers_of_one_step_share_their_draws(tmp_path, ctx):
    z, builder = noise((-1, 6)) * data("x", (-1, 6)), Builder(1)
    for name in "ab":
        loss = F.sum(parameter(name, (1, 6), 0) * z)
        builder.optimizer(loss, Solver("Sgd", 1), name=name)
    builder.save(tmp_path / "model.nnp")
    model = nnrt.load(tmp_path / "model.nnp")
    model.trainer(ctx=ctx).step({"x": np.ones((1, 6))})
    assert model.parameters["a"].all()
    assert_close(model.parameters["a"], model.parameters["b"])


def test_a_divergence_is_traced_through_the_draws(tmp_path):
    y = F.log(data("x", (-1, 40)) + noise((-1, 40))) * parameter("w", (1, 40), 1)
    (builder := Builder(1)).optimizer(y, Solver("Sgd", 1))
    builder.save(tmp_path / "model.nnp")
    trainer = nnrt.load(tmp_path / "model.nnp").trainer(ctx="numpy", seed=0)
    with pytest.raises(nnrt.NnrtError, match=r"it starts in function .* \(Log\), which gave NaN"):
        trainer.fit({"x": np.zeros((1, 40))})


@pytest.mark.parametrize(("shape", "differs"), [((-1, 5), True), ((5, -1), True), ((1, 5), False)])
def test_processes_draw_their_own_numbers_only_for_their_own_rows(tmp_path, shape, differs):
    message = description(network([function("Identity", "z", "y")], {"z": shape}, batch_size=3))
    model = ModelData.read([str(write(tmp_path / "model.nntxt", message))])
    job = Job("run", "net", [], [Role("z", type="Normal", multiplier=1)], [Role("y")])
    bound, key = bind(model, job), key_placeholder()
    graph = Graph([key], [bound.drawn("z", key)])
    ranks = (SimpleNamespace(rank=rank, size=2) for rank in range(2))
    (a,), (b,) = (evaluate(span_batches(graph, x, False), [Keys(0).at(0)]) for x in ranks)
    assert ((a != b) == differs).all()
