import pytest
from layer_tools import assert_close, normal, own_table, table, value  # noqa: F401

import nnrt.nnabla as nn
from nnrt import NnrtError
from nnrt.nnabla import parametric_functions as PF
from nnrt.nnabla.core.modules import ResUnit
from nnrt.nnabla.experimental import parametric_function_classes as classes


class DenseLayer(nn.Module):
    def call(self, x):
        return PF.affine(x, 3, with_bias=False)


class Net(nn.Module):
    def __init__(self):
        self.first = None
        self.first = self.again = DenseLayer()
        self.rest = nn.Sequential(DenseLayer(), ("last", DenseLayer()))

    def call(self, x):
        return self.head(self.rest(self.again(self.first(x))))

    def head(self, x):
        return PF.prelu(x)


def test_each_module_names_its_own_parameters_once():
    (net := Net())(normal(2, 3))
    assert list(net.get_parameters()) == [
        "@first/affine/W",
        "@rest/@dense_layer_0/affine/W",
        "@rest/@last/affine/W",
        "prelu/slope",
    ]
    assert list(net.get_parameters(recursive=False)) == ["prelu/slope"]
    assert not table() and not hasattr(net, "second")
    assert net.rest.get_path_name() == "@net/@rest"


def test_training_reaches_submodules():
    net = Net()
    assert net.rest.last.training
    net.training = False
    assert not net.rest.last.training


def test_loading_reaches_a_graph_that_is_already_built(tmp_path):
    saved, early, late, x = Net(), Net(), Net(), normal(2, 3)
    expected, built = value(saved(x)), early(x)
    saved.save_parameters(path := str(tmp_path / "net.h5"))
    early.load_parameters(path)
    late.load_parameters(path)
    assert_close(value(built), expected)
    assert_close(value(late(x)), expected)
    assert not table()
    with pytest.raises(NnrtError, match="no submodule 'first'"):
        DenseLayer().load_parameters(path)


def test_a_sequential_refuses_what_it_would_lose():
    with pytest.raises(NnrtError, match="two layers"):
        nn.Sequential(("a", DenseLayer()), ("a", DenseLayer()))
    with pytest.raises(TypeError, match="layer 0"):
        nn.Sequential(PF.affine)


def test_a_residual_unit_leaves_its_statistics_alone_outside_training():
    unit = ResUnit(4, stride=2)
    assert value(unit(normal(2, 3, 4, 4), training=False)).shape == (2, 4, 2, 2)
    means = [x.d for key, x in unit.get_parameters().items() if key.endswith("mean")]
    assert len(means) == 4 and not any(mean.any() for mean in means)


class Objects(classes.Module):
    def __init__(self):
        self.widen = classes.Deconv2d(3, 4, (2, 2))
        self.norm = classes.BatchNorm2d(4, eps=0.5)
        self.dense = classes.Linear(36, 2)
        self.offset = classes.Embed(1, 2).W

    def __call__(self, x):
        return self.dense(self.norm(self.widen(x))) + self.offset


def test_layers_as_objects_compute_what_the_functions_do(tmp_path):
    net, x = Objects(), normal(2, 3, 2, 2)
    nn.seed(313)
    y = PF.affine(PF.batch_normalization(PF.deconvolution(x, 4, (2, 2)), eps=0.5), 2)
    assert_close(value(net(x)), value(y) + net.offset.d)
    assert list(net.get_parameters())[:3] == ["/offset", "widen/W", "widen/b"]
    net.save_parameters(path := str(tmp_path / "net.h5"))
    (other := Objects()).load_parameters(path)
    assert_close(value(other(x)), value(net(x)))
    with pytest.raises(NnrtError, match="no parameter 'W'"):
        classes.Linear(2, 2).load_parameters(path)
