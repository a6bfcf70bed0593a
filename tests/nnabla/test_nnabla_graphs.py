"""Variables, arrays, gradients and solvers, as programs written for nnabla use them."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from graphs import assert_close, normal

import nnrt.nnabla as nn
from nnrt.nnabla import functions as F
from nnrt.nnabla import solvers as S
from nnrt.nnabla.backward_functions import registry
from nnrt.nnabla.ext_utils import get_extension_context
from nnrt.nnabla.function import PythonFunction
from nnrt.nnabla.solver import MAKERS


def leaf(values):
    return nn.Variable.from_numpy_array(np.asarray(values, np.float32), need_grad=True)


@pytest.fixture
def _define_by_run():
    with nn.auto_forward():
        yield


define_by_run = pytest.mark.usefixtures("_define_by_run")
KEYS = [
    np.s_[1], np.s_[-1, :, 2], np.s_[:, ::-2], np.s_[..., None, 1:3], np.s_[[0, 2]],
    np.s_[:, [1, 0], [2, 4]], np.s_[[0, 1], :, [2, 3]], np.s_[1, :, [2, 3]],
    np.s_[:, np.array([True, False, True, False])], np.s_[None, [[0], [1]], [1, 2]],
]  # fmt: skip


@define_by_run
@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("kind", [nn.Variable, nn.NdArray])
def test_indexing_is_numpys(kind, key):
    def values(tensor):
        return tensor.data if kind is nn.NdArray else tensor.d

    expected = normal(3, 4, 5).copy()
    x = kind.from_numpy_array(expected)
    np.testing.assert_array_equal(values(x[key]), expected[key], strict=True)
    for new in (normal(*expected[key].shape) + 9, 2.5):
        x[key] = expected[key] = new
        np.testing.assert_array_equal(values(x), expected)


@define_by_run
@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (3,)],
        [(2, 3), (3,)],
        [(3,), (4, 3, 2)],
        [(5, 1, 2, 3), (4, 3, 2)],
        [(5, 2, 3), (3, 4)],
    ],
)
def test_matmul_and_dot_are_numpys_even_between_an_array_and_a_variable(shapes):
    a, b = (normal(*shape) for shape in shapes)
    assert_close((leaf(a) @ leaf(b)).d, a @ b)
    with nn.auto_forward(False):
        assert_close(F.dot(leaf(a).data, leaf(b)).data, np.dot(a, b))


@define_by_run
def test_gradients_of_any_order():
    x = leaf([1, 2, 3])
    y = x**4
    for expected in (4 * x.d**3, 12 * x.d**2, 24 * x.d):
        (y,) = nn.grad(y, x)
        assert_close(y.d, expected)
    y.backward()
    assert_close(x.g, np.full(3, 24))


def test_a_gradient_graph_uses_the_draws_of_its_forward_pass():
    x = leaf(np.ones(200))
    y = F.dropout(x, 0.5)
    (dx,), masks = nn.grad(y, x), []
    for _ in range(2):
        dx.forward()
        np.testing.assert_array_equal(dx.d, y.d)
        masks.append(y.d.copy())
    assert not np.array_equal(*masks)


def test_a_seed_repeats_the_draws():
    noise, draws = F.randn(shape=(5,)), []
    for seed in (1, 2, 1):
        nn.seed(seed)
        noise.forward()
        draws.append(noise.d.tolist())
    assert draws[0] == draws[2] != draws[1]


def test_unlinking_stops_a_gradient_until_it_is_sent_on():
    x = leaf([1, 2])
    h = x * x
    loss = F.sum((cut := h.get_unlinked_variable()) * 3)
    nn.forward_all([h, loss])
    loss.backward()
    assert (x.g.tolist(), cut.g.tolist()) == ([0, 0], [3, 3])
    h.backward(None)
    assert x.g.tolist() == [6, 12]


def test_rewiring_and_new_shapes():
    x, slot = leaf([1, 2]), nn.Variable((2,))
    y = F.relu(slot + 1)
    slot.rewire_on(x * 2)
    x.reset_shape((3,), force=True)
    x.d = [1, 2, 3]
    y.forward()
    y.backward()
    assert (y.d.tolist(), x.g.tolist()) == ([3, 5, 7], [2, 2, 2])


@define_by_run
def test_sizes_that_data_decide_and_whole_numbers_as_indices():
    x = leaf([[0, 3], [5, 0]])
    assert x.d[tuple(F.nonzero(x).d)].tolist() == [3, 5]
    assert x.d[0, F.max(x, axis=1, only_index=True).d].tolist() == [3, 0]


def test_rows_of_an_array_share_its_cells():
    whole = nn.NdArray(4)
    part = whole.narrow(0, 1, 2)
    whole.fill(1)
    part += 2
    assert whole.data.tolist() == [1, 3, 3, 1]


class Cube(PythonFunction):
    def min_outputs(self):
        return 1

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        outputs[0].d = inputs[0].d ** 3

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        gradient = outputs[0].grad * inputs[0].data ** 2 * 3
        inputs[0].grad.copy_from(inputs[0].grad + gradient if accum[0] else gradient)


def test_a_function_in_python(monkeypatch):
    x = leaf([1, 2])
    h = x * 2
    y = F.sum(Cube()(h) + h)
    y.forward()
    y.backward()
    assert (y.d, x.g.tolist()) == (78, [26, 98])
    with pytest.raises(ValueError, match=r"backward_functions\.register\('Cube'"):
        nn.grad(y, x)
    monkeypatch.setitem(registry, "Cube", lambda dys, xs, *_: dys[0] * xs[0] ** 2 * 3)
    (dx,) = nn.grad(y, x)
    dx.forward()
    assert dx.d.tolist() == [26, 98]


def test_a_shape_error_comes_from_the_line_that_builds_the_function():
    with pytest.raises(RuntimeError, match=r"Affine of \(2, 3\), \(4, 5\)"):
        F.affine(nn.Variable((2, 3)), nn.Variable((4, 5)))


def test_no_argument_is_accepted_and_ignored():
    with pytest.raises(TypeError, match="no argument 'alpha'"):
        F.relu(nn.Variable((2,)), alpha=0.1)
    x, state = leaf(normal(6, 2, 3)), nn.Variable((2, 1, 2, 8))
    weights = leaf(normal(1, 8, 11)), leaf(normal(1, 1, 8, 16))
    ys = [F.rnn(x, state, *weights, num_layers=2, dropout=p)[0] for p in (0, 1e-9, 0.5)]
    nn.forward_all(ys)
    assert_close(ys[1].d, ys[0].d)
    assert not np.allclose(ys[2].d, ys[0].d)


@define_by_run
def test_padding_of_packed_sequences():
    padded, lengths = F.pad_packed_sequence(leaf([1, 2, 3]), leaf([2, 1]), padding_value=-1)
    assert (padded.d.tolist(), lengths.d.tolist()) == ([[1, 2], [3, -1]], [2, 1])


@define_by_run
def test_a_gradient_above_its_upper_bound_takes_that_even_if_the_bounds_cross():
    x = leaf([0, 0])
    F.clip_grad_by_value(x, leaf([2, 2]), leaf([0, 1.5])).backward()
    assert x.g.tolist() == [0, 2]


def test_half_precision_rounds_products():
    a, b = leaf([[1 + 2**-12]]), leaf([[1]])
    with nn.context_scope(get_extension_context("cpu", type_config="half")):
        rounded = F.affine(a, b)
    nn.forward_all([rounded, exact := F.affine(a, b)])
    assert (rounded.d.item(), exact.d.item()) == (1, 1 + 2**-12)


def descend(solver, x, steps):
    for _ in range(steps):
        solver.zero_grad()
        with nn.auto_forward():
            F.sum(x**2).backward()
        solver.weight_decay(0.01)
        solver.clip_grad_by_norm(5)
        solver.update()


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("extension", [".h5", ".protobuf"])
def test_each_solver_descends_and_resumes_from_its_saved_state(tmp_path, name, extension):
    first, second, x = getattr(S, name)(), getattr(S, name)(), leaf([3, -4])
    first.set_parameters({"a/x": x})
    descend(first, x, 3)
    first.save_states(path := tmp_path / f"states{extension}")
    second.set_parameters({"a/x": (copy := leaf(x.d))})
    second.load_states(path)
    descend(first, x, 2)
    descend(second, copy, 2)
    assert x.d.tolist() == copy.d.tolist()
    assert np.linalg.norm(x.d) < 5


def test_a_decoupled_decay_holds_for_one_update_and_an_untouched_gradient_for_none():
    solver, x = S.SgdW(lr=1, momentum=0, wd=0.25), leaf([8])
    solver.set_parameters({"x": x})
    solver.weight_decay(0.5)
    solver.update()
    solver.update()
    solver.zero_grad()
    solver.update()
    assert x.d.tolist() == [3]


def test_gradients_that_are_not_finite_are_found():
    solver, x = S.Sgd(), leaf([1, 2])
    solver.set_parameters({"x": x})
    for bad, expected in ((0, (False, False)), (-np.inf, (True, False)), (np.nan, (False, True))):
        x.g[0] = bad
        assert (solver.check_inf_grad(), solver.check_nan_grad()) == expected
        assert solver.check_inf_or_nan_grad() == any(expected)


def run(folder, source, *arguments, runner=("-m", "nnrt.nnabla")):
    (folder / "script.py").write_text(source, encoding="utf-8")
    command = [sys.executable, *runner, folder / "script.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_script_gets_our_package_its_arguments_and_its_neighbours(tmp_path):
    (tmp_path / "neighbour.py").write_text("import nnabla.functions as F", encoding="utf-8")
    source = """import sys, neighbour, nnabla, nnrt.nnabla.functions
assert nnabla is nnrt.nnabla and neighbour.F is nnrt.nnabla.functions
print(__name__, sys.argv[1:]); sys.exit(3)"""
    done = run(tmp_path, source, "-m", "--help")
    assert (done.returncode, done.stdout) == (3, "__main__ ['-m', '--help']\n")


@pytest.mark.parametrize(
    "source",
    [
        "import nnabla.lms",
        "from nnabla.functions import nothing",
        "import nnabla; nnabla.nothing",
        "import nnabla; nnabla.NdArray().data_ptr",
    ],
)
def test_a_name_that_we_lack_points_to_the_list(tmp_path, source):
    assert "What is missing" in run(tmp_path, source).stderr


def test_another_nnabla_is_left_alone_and_nnrt_does_not_import_ours(tmp_path):
    (tmp_path / "nnabla.py").write_text("real = True", encoding="utf-8")
    source = """import sys, nnrt
nnrt.load; assert "nnrt.nnabla" not in sys.modules
import nnrt.nnabla, nnabla; assert nnabla.real"""
    assert run(tmp_path, source, runner=()).stderr == ""


def test_a_program_that_names_a_gpu_runs_without_one_only_on_request(tmp_path, monkeypatch):
    source = """import nnabla as nn
from nnabla_ext.cuda import StreamEventHandler
nn.set_default_context(nn.ext_utils.get_extension_context("cudnn"))
print((nn.NdArray(1) + 2).data)"""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "Set NNRT_NNABLA_CONTEXT=cpu" in run(tmp_path, source).stderr
    monkeypatch.setenv("NNRT_NNABLA_CONTEXT", "cpu")
    assert run(tmp_path, source).stdout == "[2.]\n"


def test_a_lone_cell_with_axes_is_a_number_as_it_was_in_older_numpy():
    x = leaf([[2.5]])
    assert (int(x.d), float(x.d * 2), float(x.g), repr(x.d)) == (2, 5, 0, repr(np.float32([[2.5]])))
    assert type(x.d.sum()) is np.float32
    assert type(x.d + np.ones(3)) is type(pickle.loads(pickle.dumps(x.d))) is np.ndarray


@define_by_run
def test_scattering_into_a_leaf_changes_it():
    x = leaf([1, 2, 3])
    F.bool_scatter(leaf([7]), leaf([0, 1, 0]), x)
    F.scatter_nd(leaf([9]), [[2]], out=x)
    assert x.d.tolist() == [1, 7, 9]
