"""Work that is put off, and compiled, gives what work that is done at once would."""

import gc
import weakref

import numpy as np
import pytest
from graphs import assert_close, normal
from scenarios import scenario

import nnrt.nnabla as nn
from nnrt.graph.convolution import Convolve, InputGradient, WeightGradient
from nnrt.graph.core import Graph, placeholder
from nnrt.graph.evaluation import evaluate
from nnrt.graph.windows import Slide
from nnrt.nnabla import functions as F
from nnrt.nnabla import parametric_functions as PF
from nnrt.nnabla import solvers as S
from nnrt.nnabla.engine import scheduler
from nnrt.nnabla.engine.routines import Routine
from nnrt.nnabla.engine.terms import Memory


@pytest.fixture(autouse=True)
def _own_parameters():
    with nn.parameter_scope("", {}):
        yield


@pytest.fixture
def compiled(monkeypatch):
    """The computations that have been compiled."""
    found, backend = [], scheduler.backend_of("cpu")
    compile_one = backend.compile
    monkeypatch.setattr(backend, "compile", lambda work: found.append(work) or compile_one(work))
    return found


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setenv("NNRT_NNABLA_COMPILE", "always")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "seeds"), [("never", range(60)), ("always", (8, 25, 6, 22, 52))]
)
def test_any_order_of_reads_and_writes(monkeypatch, policy, seeds):
    for seed in seeds:
        monkeypatch.setenv("NNRT_NNABLA_COMPILE", "never")
        expected = scenario(nn, seed, after_each=scheduler.flush)
        monkeypatch.setenv("NNRT_NNABLA_COMPILE", policy)
        for found, wanted in zip(scenario(nn, seed), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-3, 1e-4, err_msg=f"seed {seed}")


def loss_of(x, label, depth=1):
    for layer in range(depth):
        x = F.relu(PF.affine(x, 256, name=f"layer{layer}"))
    return F.mean(F.softmax_cross_entropy(PF.affine(x, 5, name="last"), label))


def batch(rows=256):
    label = nn.Variable.from_numpy_array(np.arange(rows)[:, None] % 5)
    return nn.Variable.from_numpy_array(normal(rows, 256)), label


def update(solver, loss, **options):
    solver.set_parameters(nn.get_parameters(), reset=False, retain_state=True)
    solver.zero_grad()
    loss.backward(**options)
    solver.weight_decay(1e-3)
    solver.update()


def test_a_static_step_is_one_program_that_leaves_parameters_in_place(
    always, compiled, monkeypatch
):
    loss, solver, copies = loss_of(*batch()), S.Adam(), []
    before_change = Memory.before_change

    def noting(memory):
        copies.append(memory.is_state and memory._reader())
        before_change(memory)

    for step in range(5):
        solver.set_learning_rate(0.01 / (step + 1))
        loss.forward(clear_no_need_grad=True)
        update(solver, loss, clear_buffer=True)
        monkeypatch.setattr(Memory, "before_change", noting)
    (work,) = compiled
    assert len(work.updates) == 4 * 4  # each parameter, its gradient and its two moments
    assert copies and not any(copies)


def test_a_graph_that_recurs_is_compiled_once_whatever_its_scalars(compiled):
    solver, counts = S.Sgd(0.01), []
    with nn.auto_forward():
        for step in range(150):
            update(solver, loss_of(*batch(), depth=2) * (1 + step / 100))
            counts.append(len(compiled))
    assert (counts[0], counts[-1]) == (0, 1)


def test_a_graph_that_never_recurs_compiles_nothing(compiled):
    solver = S.Sgd(0.01)
    with nn.auto_forward():
        for rows in range(2000, 2020):
            update(solver, loss_of(*batch(rows)))
    assert not compiled


def test_backward_repeats_no_product_after_the_loss_has_been_read(always, compiled):
    loss, solver = loss_of(*batch(8)), S.Sgd()
    for _ in range(3):
        loss.forward()
        assert loss.d > 0
        update(solver, loss)
    backward = [work for work in compiled if len(work.updates) > 1][-1]
    products = [x for x in backward.graph().nodes if type(x.op).__name__ == "Contract"]
    assert len(products) == 3  # two gradients of weights, and one between the layers


@pytest.mark.parametrize("policy", ["never", "always"])
def test_a_bad_label_is_refused_and_changes_no_parameter(monkeypatch, policy):
    monkeypatch.setenv("NNRT_NNABLA_COMPILE", policy)
    x, label = batch(8)
    loss, solver = loss_of(x, label), S.Adam()
    before = {name: p.d.copy() for name, p in nn.get_parameters().items()}
    label.d = 7
    loss.forward()
    with pytest.raises(
        RuntimeError, match=r"SoftmaxCrossEntropy.*a label must be from 0 to 4, found 7"
    ):
        update(solver, loss, clear_buffer=True)
    assert all(np.array_equal(p.d, before[name]) for name, p in nn.get_parameters().items())
    label.d = 1
    loss.forward()
    update(solver, loss)
    assert {state.t for state in solver.get_states().values()} == {1}


def test_values_in_between_are_those_from_before_the_update(always):
    x, _ = batch(8)
    hidden = PF.affine(x, 4)
    loss, weights = F.sum(F.tanh(hidden)), nn.get_parameters()["affine/W"].d.copy()
    loss.forward()
    update(S.Sgd(1), loss)
    assert_close(hidden.d, x.d @ weights)


def test_what_was_cleared_is_refused_with_the_cure():
    loss = loss_of(*batch(8))
    loss.forward()
    update(S.Sgd(), loss, clear_buffer=True)
    with pytest.raises(RuntimeError, match="persistent = True"):
        _ = loss.parent.inputs[0].d


def test_inference_sees_each_change_of_its_weights(always, compiled):
    x, _ = batch(8)
    y, w = PF.affine(x, 32, with_bias=False), nn.get_parameters()["affine/W"]
    for step in range(8):
        w.d[step] = step
        y.forward(clear_buffer=True)
        assert_close(y.d, x.d @ w.data.get_data("r"))
    assert len(compiled) == 2  # packing is given up once it is seen to be in vain


def test_equal_networks_with_other_parameters_do_not_mix(always):
    x, _ = batch(8)
    for number in range(8):
        y = PF.affine(x, 32, with_bias=False, name=str(number))
        y.forward()
        assert_close(y.d, x.d @ y.parent.inputs[1].d)


def test_a_long_run_without_gradients_holds_no_old_values():
    gc.disable()
    try:
        with nn.auto_forward():
            h = F.tanh(nn.Variable.from_numpy_array(normal(4)))
            assert h.d.any()
            h = F.tanh(h)
            scheduler.flush(h._storage.data.value)
            early = weakref.ref(h._storage.data.value.array)
            for _ in range(3):
                h = F.tanh(h)
                assert h.d.any()
        assert early() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("seed", range(30))
def test_the_quick_forms_of_convolution(seed):
    random, slides = np.random.default_rng(seed), []
    for _ in range(random.integers(1, 4)):
        kernel, stride, dilation = map(int, random.choice([1, 1, 2, 3], 3))
        before, count = int(random.integers(3)), int(random.integers(4, 7))
        size = (
            (count - 1) * stride
            + (kernel - 1) * dilation
            + 1
            - before
            + int(random.integers(-1, 2))
        )
        slides.append(Slide(max(1, size), kernel, stride, dilation, before, count))
    inputs, outputs, slides = int(random.choice([1, 5])), 3, tuple(slides)
    x = placeholder((2, *(s.size for s in slides), inputs))
    w = placeholder((*(s.kernel for s in slides), inputs, outputs))
    dy = placeholder((2, *(s.count for s in slides), outputs))
    results = (
        Convolve(slides, 1)(x, w),
        InputGradient(slides, 1)(dy, w),
        WeightGradient(slides, 1)(x, dy),
    )
    graph, arrays = Graph([x, w, dy], results), [normal(*each.shape) for each in (x, w, dy)]
    found = Routine(graph, range(3)).run(arrays)
    for number, expected in enumerate(evaluate(graph, arrays)):
        assert_close(found[number], expected)


def test_the_quick_forms_keep_infinity_and_nan(monkeypatch):
    values, seen = normal(4, 8, 16, 16), []
    values.flat[:3] = np.nan, np.inf, -np.inf
    for policy in ("never", "always"):
        monkeypatch.setenv("NNRT_NNABLA_COMPILE", policy)
        x = nn.Variable.from_numpy_array(values, need_grad=True)
        ys = F.relu(x), F.max_pooling(x, (2, 2)), F.leaky_relu(x), F.hard_tanh(x)
        (root := F.sink(*ys)).forward()
        root.backward()
        seen.append([x.g, *(y.d for y in ys)])
    for quick, exact in zip(*seen, strict=True):
        np.testing.assert_allclose(quick, exact, 1e-6)
