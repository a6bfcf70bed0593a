import io

import numpy as np
import pytest

import nnrt
import nnrt.nnabla as nn
from nnrt.nnabla import functions as F
from nnrt.nnabla import parametric_functions as PF
from nnrt.nnabla import solvers as S
from nnrt.nnabla.function import PythonFunction
from nnrt.nnabla.utils.load import load
from nnrt.nnabla.utils.nnp_graph import NnpLoader
from nnrt.nnabla.utils.save import save

pytestmark = pytest.mark.usefixtures("own_scope")


@pytest.fixture
def own_scope(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with nn.parameter_scope("", {}):
        yield


def contents(x, y, batch_size=None, **more):
    outputs, rows = {"y": y, **more}, batch_size or x.shape[0]
    return {
        "networks": [{"name": "net", "batch_size": rows, "outputs": outputs, "names": {"x": x}}],
        "executors": [{"name": "run", "network": "net", "data": ["x"], "output": list(outputs)}],
    }


def images(rows):
    values = np.random.default_rng(0).standard_normal((rows, 1, 6, 6), np.float32)
    return nn.Variable.from_numpy_array(values, need_grad=True)


def sized(x):
    """Each of its steps holds the batch size in an argument."""
    rows = x.shape[0]
    h = PF.batch_normalization(PF.convolution(x, 2, (3, 3)), batch_stat=False)
    h = PF.affine(F.reshape(h, (rows, -1)), 6)[:, 1:4]
    return h + F.broadcast(F.mean(h, 1, keepdims=True), (rows, 3)) + F.constant(2, (rows, 3))


def value(y):
    y.forward()
    return y.d


def by_nnrt(path, x):
    return nnrt.load(path).executor(ctx="numpy", batch_size=x.shape[0]).forward({"x": x.d})


def by_loader(file, x, **options):
    net = NnpLoader(file, **options).get_network("net", batch_size=x.shape[0])
    net.inputs["x"].d = x.d
    return value(net.outputs["y"])


@pytest.mark.parametrize("name", ["m.nnp", "m.nntxt", "m.protobuf"])
@pytest.mark.parametrize("rows", [1, 4, 7])
def test_a_file_runs_at_any_batch_size(name, rows):
    save(name, contents(x := images(4), sized(x), batch_size=1), include_params=True)
    expected = value(sized(x := images(rows)))
    np.testing.assert_allclose(by_nnrt(name, x)["y"], expected, atol=1e-5)
    np.testing.assert_allclose(by_loader(name, x), expected, atol=1e-5)


def test_the_batch_size_can_stay_fixed():
    save(file := io.BytesIO(), contents(x := images(4), sized(x)), variable_batch_size=False)
    net = NnpLoader(file, extension=".nnp").get_network("net", batch_size=2)
    assert net.outputs["y"].shape == (4, 3)


def test_a_batch_that_is_folded_into_another_axis_keeps_its_size():
    x = images(4)
    save("m.nnp", contents(x, F.reshape(PF.affine(x, 6), (8, 3)), batch_size=1))
    assert NnpLoader("m.nnp").get_network("net").outputs["y"].shape == (8, 3)


def test_names_are_those_of_nnabla():
    x = images(2)
    save("m.nnp", contents(x, F.relu(F.relu(F.relu(PF.affine(x, 2)))) + nn.Variable((2, 2))))
    network = nn.graph_def.load("m.nnp").default_graph()
    assert list(network.functions) == [
        f"@net/{name}" for name in ("Affine", "ReLU", "ReLU_1", "ReLU_2", "Add2")
    ]
    assert network.functions["@net/ReLU_1"].outputs == ["@net/ReLU_out_1"]
    assert (network.inputs, network.outputs) == (["x", "@net/Add2_in"], ["y"])


@pytest.mark.parametrize("name", ["m.nnp", "m.nntxt"])
def test_a_graphs_own_numbers_are_kept_and_never_trained(name):
    x = nn.Variable.from_numpy_array(np.ones((2, 3), np.float32))
    save(name, contents(x, x * nn.Variable.from_numpy_array([[1.0, 2, 3]])))
    assert by_loader(name, x).tolist() == by_nnrt(name, x)["y"].tolist() == [[1, 2, 3]] * 2
    assert not nn.get_parameters()


def test_an_unlinked_variable_still_stops_gradients():
    h = (x := images(1)) * 3
    save("m.nnp", contents(x, h.get_unlinked_variable(need_grad=False) * h))
    y = nn.graph_def.load("m.nnp")(x)
    y.forward()
    y.backward()
    np.testing.assert_allclose(x.g, 9 * x.d, rtol=1e-6)


def test_one_variable_can_be_two_outputs():
    y = (x := images(1)) + 1
    save("m.nnp", contents(x, y, again=y))
    results = by_nnrt("m.nnp", x)
    assert results["y"].tolist() == results["again"].tolist() == value(y).tolist()


def test_a_gradient_is_saved():
    x = images(3)
    score = F.mean(F.tanh(PF.affine(F.leaky_relu(PF.convolution(x, 2, (3, 3))) * 3, 2)))
    (slope,) = nn.grad(score, x)
    save("m.nnp", contents(x, slope))
    np.testing.assert_allclose(by_nnrt("m.nnp", x)["y"], value(slope), atol=1e-6)
    np.testing.assert_allclose(by_loader("m.nnp", x), value(slope), atol=1e-6)


def test_what_a_file_cannot_hold_is_refused(tmp_path):
    class Own(PythonFunction):
        def min_outputs(self):
            return 1

        def setup_impl(self, inputs, outputs):
            outputs[0].reset_shape(inputs[0].shape, True)

    x = images(1)
    with pytest.raises(nnrt.NnrtError, match="Own is written in Python"):
        save("m.nnp", contents(x, Own()(x)))
    with pytest.raises(nnrt.NnrtError, match="gradient of Dropout cannot be saved"):
        save("m.nnp", contents(x, nn.grad(F.dropout(x), x)[0]))
    with pytest.raises(nnrt.NnrtError, match="holds no network"):
        save("m.h5", contents(x, x + 1))
    wrong = contents(x, x + 1)
    wrong["executors"][0]["data"] = ["image"]
    with pytest.raises(nnrt.NnrtError, match="no variable 'image'"):
        save("m.nnp", wrong)
    assert not list(tmp_path.glob("m.*"))


def step(loss, solver):
    loss.forward()
    solver.zero_grad()
    loss.backward()
    solver.update()


def test_training_goes_on_from_a_file(tmp_path):
    x, t = nn.Variable((2, 1)).apply(d=[[1], [2]]), nn.Variable((2, 1)).apply(d=3)
    with nn.parameter_scope("second"):
        loss = F.mean(F.squared_error(PF.affine(PF.affine(x, 2, name="first"), 1), t))
        solver = S.Adam(0.1)
        solver.set_parameters({n: w for n, w in nn.get_parameters().items() if "first" not in n})
    step(loss, solver)
    (tmp_path / "d.csv").write_text("x,t\n1,3\n2,3\n")
    job, names = {"name": "job", "network": "net", "dataset": "d"}, {"x": x, "t": t}
    rates = {"weight_decay": 0, "lr_decay": 0.5, "lr_decay_interval": 2, "update_interval": 1}
    data = {"uri": "d.csv", "shuffle": False, "batch_size": 2, "no_image_normalization": True}
    everything = {
        "training_config": {"max_epoch": 2, "iter_per_epoch": 1, "save_best": False},
        "networks": [{"name": "net", "batch_size": 2, "outputs": {"loss": loss}, "names": names}],
        "datasets": [{"name": "d", "variables": names, **data}],
        "optimizers": [{**job, "solver": solver, **rates}],
        "monitors": [job],
    }
    save("m.nnp", everything, include_solver_state=True)
    step(loss, solver)
    with nn.parameter_scope("", {}):
        info = load("m.nnp")
    optimizer = info.optimizers["job"]
    with optimizer.data_iterators["d"]() as batches:
        batch = dict(zip(batches.variables, batches.next(), strict=True))
    for port, column in optimizer.dataset_assign.items():
        port.variable_instance.d = batch[column]
    step(optimizer.target, optimizer.solver)
    assert list(optimizer.parameters) == ["second/affine/W", "second/affine/b"]
    assert value(info.monitors["job"].monitor_variables[0].variable_instance) == value(loss)
    assert optimizer.scheduler.get_learning_rate(2) == pytest.approx(0.05)
    assert info.training_config.max_epoch == info.proto.training_config.max_epoch == 2
