import io

import numpy as np
import pytest

import nnrt
import nnrt.nnabla as nn
from nnrt.nnabla import functions as F
from nnrt.nnabla import graph_def
from nnrt.nnabla import parametric_functions as PF
from nnrt.nnabla.core.graph_optimizer import rename_variable
from nnrt.nnabla.experimental.viewers import SimpleGraph
from nnrt.nnabla.models import imagenet
from nnrt.nnabla.utils.nnp_graph import NnpLoader, NnpNetworkPass
from nnrt.nnabla.utils.profiler import GraphProfiler, GraphProfilerCsvWriter


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph_def.reset_default_graph()
    with nn.parameter_scope("", {}):
        yield


def images(rows=2, side=4):
    values = np.random.default_rng(0).standard_normal((rows, 3, side, side), np.float32)
    return nn.Variable.from_numpy_array(values)


def assert_same(y, expected):
    nn.forward_all([y, expected])
    np.testing.assert_allclose(y.d, expected.d, atol=1e-6)


def features(x, batch_stat=True):
    return PF.batch_normalization(PF.convolution(x, 2, (1, 1)), batch_stat=batch_stat)


def classify(h):
    return PF.affine(F.average_pooling(h, h.shape[2:]), 5)


@pytest.fixture
def loader():
    with graph_def.graph() as g:
        h = features(F.image_augmentation(nn.ProtoVariable((2, 3, 4, 4), "x"), flip_lr=True))
        F.softmax_cross_entropy(classify(F.dropout(h)), nn.ProtoVariable((2, 1), "t"))
    g.save("m.nnp")
    return NnpLoader("m.nnp")


def plain_pass(x):
    changes = NnpNetworkPass()
    changes.remove_and_rewire("ImageAugmentation")
    changes.remove_and_rewire("Dropout")
    changes.set_variable("x", x)
    changes.use_up_to("Affine_out")
    return changes


class Block(nn.Module):
    def call(self, x):
        return F.relu(PF.convolution(x, 3, (1, 1)))


class Pair(nn.Module):
    def __init__(self):
        self.first, self.second = Block(), Block()

    def call(self, x):
        return self.first(x) + self.second(x)


def test_each_module_call_is_a_network_with_its_parameters():
    pair, block = Pair(), Block()
    with graph_def.graph() as g:
        pair(nn.ProtoVariable((2, 3, 4, 4)))
        with graph_def.graph_name("other"):
            block(nn.ProtoVariable((2, 3, 4, 4)))
    assert list(g.networks) == ["pair", "other"]
    assert list(g.pair.parameters) == list(pair.get_parameters())
    assert "@pair/@second/ReLU" in g.functions
    g.save("m.nnp")
    x, loaded = images(5, side=2), graph_def.load("m.nnp")
    assert_same(loaded(x), pair(x))
    assert_same(loaded["other"](x), block(x))


def test_a_module_takes_parameters_that_are_loaded_into_its_scope():
    first, second = Pair(), Pair()
    y = first(x := images())
    first.save_parameters("p.h5")
    with nn.parameter_scope("", second.parameter_scope):
        nn.load_parameters("p.h5")
    second.update_parameter()
    assert_same(second(x), y)


def test_the_default_graph_has_only_what_follows_from_proto_variables():
    F.tanh(images())
    y = F.exp(nn.ProtoVariable((2,))) * nn.Variable.from_numpy_array([2.0, 3.0])
    network = graph_def.get_default_graph_by_variable(y)
    assert [x.type for x in network.forward_sequence()] == ["Exp", "Mul2"]
    assert_same(network(), nn.Variable.from_numpy_array([2.0, 3.0]))


def test_a_called_graph_takes_its_batch_size_from_its_input():
    def flat(x):
        return F.reshape(features(x), (x.shape[0], 32))

    graph_def.create_graph_from_variable("net", flat(images(2))).save("m.nnp")
    assert_same(graph_def.load("m.nnp")(images(3)), flat(images(3)))


def test_variables_can_be_renamed():
    with graph_def.graph(name="net") as g:
        y = (h := PF.affine(nn.ProtoVariable((2, 3), "x"), 4)) * 2
    rename_variable(g.net, {g.net.name_of(h): "hidden"})
    with pytest.raises(nnrt.NnrtError, match="already has a variable 'x'"):
        rename_variable(g.net, {"hidden": "x"})
    g.save("m.nnp", executors=[{"name": "e", "network": "net", "output": {"twice": y, "h": h}}])
    results = nnrt.load("m.nnp").executor(ctx="numpy").forward({"x": np.ones((2, 3))})
    np.testing.assert_array_equal(results["twice"], 2 * results["h"])


def test_a_pass_bypasses_functions_and_cuts_the_end_off(loader):
    net = loader.get_network("model", callback=plain_pass(x := images(3)))
    assert (net.inputs, list(net.outputs)) == ({"x": x}, ["Affine_out"])
    assert_same(net.outputs["Affine_out"], classify(features(x)))
    assert list(loader.get_network("model").inputs) == ["x", "t"]


def test_a_variable_can_be_put_in_the_middle(loader):
    changes, h = NnpNetworkPass(), nn.Variable((2, 2, 4, 4)).apply(d=1)
    changes.set_variable("Dropout_out", h)
    net = loader.get_network("model", callback=changes)
    assert list(net.inputs) == ["Dropout_out", "t"]
    assert_same(net.variables["Affine_out"], classify(h))


def test_global_pooling_follows_the_input(loader):
    changes = plain_pass(x := images(side=6))
    changes.check_average_pooling_global("AveragePooling")
    with pytest.raises(nnrt.NnrtError, match=r"its image is \(6, 6\)"):
        loader.get_network("model", callback=changes)
    changes = plain_pass(x)
    changes.force_average_pooling_global("AveragePooling", by_type=True)
    changes.set_batch_normalization_batch_stat_all(False)
    y = loader.get_network("model", callback=changes).outputs["Affine_out"]
    assert_same(y, classify(features(x, batch_stat=False)))


def test_callbacks_can_edit_messages(loader):
    changes = plain_pass(images())

    @changes.on_function_pass_by_type("AveragePooling")
    def halve(f, variables, scope):
        f.proto.average_pooling_param.kernel.dim[:] = [2, 2]
        f.proto.average_pooling_param.stride.dim[:] = [2, 2]

    @changes.on_generate_variable("affine/W")
    def widen(v):
        v.proto.name, v.proto.shape.dim[0] = "wider/W", 8

    net = loader.get_network("model", callback=changes)
    assert net.variables["AveragePooling_out"].shape == (2, 2, 2, 2)
    assert nn.get_parameters()["wider/W"].shape == (8, 5)


def test_fixing_parameters_leaves_an_earlier_graph_trainable(loader):
    nn.clear_parameters()
    fixed = plain_pass(images())
    fixed.fix_parameters()
    assert not loader.get_network("model", callback=fixed).outputs["Affine_out"].need_grad
    assert not nn.get_parameters()
    loader.get_network("model")
    loader.get_network("model", callback=fixed)
    assert list(nn.get_parameters()) == [
        *("conv/W", "conv/b", "bn/beta", "bn/gamma", "affine/W", "affine/b")
    ]


LOOP = """network {
  name: "net" batch_size: 1 repeat_info { id: "r" times: 3 }
  variable { name: "x" type: "Buffer" shape { dim: -1 dim: 2 } }
  variable { name: "in" type: "Buffer" repeat_id: "r" shape { dim: -1 dim: 2 } }
  variable { name: "w{r}" type: "Parameter" repeat_id: "r" shape { dim: 1 dim: 2 }
             initializer { type: "Constant" multiplier: 2 } }
  variable { name: "out" type: "Buffer" repeat_id: "r" shape { dim: -1 dim: 2 } }
  variable { name: "end" type: "Buffer" shape { dim: -1 dim: 2 } }
  variable { name: "y" type: "Buffer" shape { dim: -1 dim: 2 dim: 1 } }
  function { name: "a" type: "RepeatStart" repeat_id: "r" input: "x" input: "out" output: "in"
             repeat_param { repeat_id: "r" times: 3 } }
  function { name: "b" type: "Mul2" repeat_id: "r" input: "in" input: "w{r}" output: "out" }
  function { name: "c" type: "RepeatEnd" input: "out" output: "end"
             repeat_param { repeat_id: "r" times: 3 } }
  function { name: "d" type: "Reshape" input: "end" output: "y"
             reshape_param { shape { dim: 2 dim: 1 } } }
}"""


def test_a_file_of_console_has_loops_and_leaves_the_batch_axis_out():
    net = NnpLoader(io.StringIO(LOOP)).get_network("net", batch_size=3)
    net.inputs["x"].d = 1
    assert_same(net.outputs["y"], nn.Variable((3, 2, 1)).apply(d=8))
    assert list(nn.get_parameters()) == ["w[0]", "w[1]", "w[2]"]


def test_a_pretrained_model_comes_from_the_users_folder(loader, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv("NNABLA_MODELS_URL_BASE", (tmp_path / "mirror").as_uri())
    network = loader.g.default_graph()
    network.name = "Training"
    network.functions["ImageAugmentation"].name = "ImageAugmentationX"
    network.rename({"x": "InputX", "Affine_out": "Affine", "AveragePooling_out": "AveragePooling"})
    (folder := tmp_path / "mirror/imagenet/Resnet-50").mkdir(parents=True)
    network.save(folder / "Resnet-50.nnp")
    model, x = imagenet.ResNet50(), images(3, side=6)
    assert (tmp_path / "nnabla_data/nnp_models/imagenet/Resnet-50.nnp").exists()
    expected = classify(features(x, batch_stat=False))
    assert_same(model(x, force_global_pooling=True), expected)
    assert model(images(), use_up_to="pool", training=True).need_grad
    with pytest.raises(nnrt.NnrtError, match="use_up_to must be one of"):
        model(x, use_up_to="middle")


def test_a_graph_is_drawn(tmp_path):
    SimpleGraph(format="dot").save(classify(images()), "picture")
    assert "AveragePooling" in (tmp_path / "picture.dot").read_text()


def test_the_profiler_lists_each_function():
    profiler = GraphProfiler(classify(features(images())), 0, "cpu", n_run=1)
    profiler.run()
    GraphProfilerCsvWriter(profiler, file := io.StringIO()).write()
    rows = [line.split(",")[:2] for line in file.getvalue().splitlines()[7:11]]
    assert rows == [
        ["conv", "Convolution"],
        ["bn", "BatchNormalization"],
        ["", "AveragePooling"],
        ["affine", "Affine"],
    ]
