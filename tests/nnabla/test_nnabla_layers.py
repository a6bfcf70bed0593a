import inspect

import numpy as np
import pytest
from layer_tools import assert_close, normal, own_table, table, value  # noqa: F401

import nnrt.nnabla as nn
from nnrt import NnrtError
from nnrt.nnabla import functions as F
from nnrt.nnabla import parametric_functions as PF
from nnrt.nnabla.initializer import NormalInitializer
from nnrt.nnabla.utils import rnn

IMAGE = (2, 4, 5, 5)
CONV, BIAS, CHANNELS = (6, 4, 3, 2), (6,), (1, 4, 1, 1)
FILTERS = (6, (3, 2))


# A star marks those that are not trained.
@pytest.mark.parametrize(
    ("layer", "arguments", "scope", "shapes"),
    [
        ("affine", [(2, 3)], "affine", {"W": (100, 2, 3), "b": (2, 3)}),
        ("convolution", FILTERS, "conv", {"W": CONV, "b": BIAS}),
        ("deconvolution", FILTERS, "deconv", {"W": (4, 6, 3, 2), "b": BIAS}),
        ("depthwise_convolution", [(3, 2)], "depthwise_conv", {"W": (4, 3, 2), "b": (4,)}),
        ("depthwise_deconvolution", [(3, 2)], "depthwise_deconv", {"W": (4, 3, 2), "b": (4,)}),
        ("binary_connect_convolution", FILTERS, "bicon_conv", {"W": CONV, "Wb*": CONV, "b": BIAS}),
        (
            "binary_weight_convolution",
            FILTERS,
            "bwn_conv",
            {"W": CONV, "Wb*": CONV, "alpha*": BIAS, "b": BIAS},
        ),
        ("inq_convolution", FILTERS, "inq_conv", {"W": CONV, "I*": CONV, "b": BIAS}),
        (
            "pruned_convolution",
            FILTERS,
            "pruned_conv",
            {"W": CONV, "W_q*": CONV, "b": BIAS, "b_q*": BIAS},
        ),
        ("svd_affine", [6, 2], "svd_affine", {"U": (100, 2), "V": (2, 6), "b": BIAS}),
        (
            "cpd3_convolution",
            [*FILTERS, 2],
            "cpd3_conv",
            {"I": (2, 4, 1, 1), "O": (6, 2, 1, 1), "K": (2, 3, 2), "b": BIAS},
        ),
        (
            "batch_normalization",
            [],
            "bn",
            dict.fromkeys(["beta", "gamma", "mean*", "var*"], CHANNELS),
        ),
        (
            "layer_normalization",
            [],
            "layer_normalization",
            dict.fromkeys(["beta", "gamma"], (1, 4, 5, 5)),
        ),
        ("group_normalization", [2], "group_normalization", {"beta": CHANNELS, "gamma": CHANNELS}),
        ("mean_subtraction", [], "mean_subtraction", {"mean*": (4, 5, 5), "t*": (1,)}),
        ("spectral_norm", [1], "spectral-norm", {"u*": (4,)}),
        ("prelu", [], "prelu", {"slope": ()}),
    ],
)
def test_parameters_have_the_names_and_shapes_of_saved_files(layer, arguments, scope, shapes):
    getattr(PF, layer)(normal(*IMAGE), *arguments, name="a/b")
    found = [(key + "*" * (not x.need_grad), x.shape) for key, x in table().items()]
    assert found == [(f"a/b/{scope}/{name}", shape) for name, shape in shapes.items()]
    drawn = nn.random.prng.get_state()[1:3]
    frozen = getattr(PF, layer)(normal(*IMAGE), *arguments, name="a/b", fix_parameters=True)
    assert not frozen.need_grad and len(table()) == len(shapes)
    np.testing.assert_equal(nn.random.prng.get_state()[1:3], drawn)


def test_weights_are_drawn_in_order_within_glorots_bounds():
    PF.binary_connect_convolution(normal(*IMAGE), *FILTERS)
    bound = np.sqrt(6 / (6 * (4 + 6)))
    drawn = np.random.RandomState(313).uniform(-bound, bound, (2, *CONV)).astype(np.float32)
    np.testing.assert_array_equal([table()[f"bicon_conv/{x}"].d for x in ("W", "Wb")], drawn)


def test_a_layer_of_the_users_takes_its_name_last():
    @PF.parametric_function_api("scale", [("s", "The factor", "()", True)])
    def scaled(x, fix_parameters=False):
        return x * PF.get_parameter_or_create("s", (1,), np.array([3.0]), True, not fix_parameters)

    assert list(inspect.signature(scaled).parameters) == ["x", "fix_parameters", "name"]
    assert_close(value(scaled(normal(1), False, "first")), 3 * normal(1).d)
    scaled(normal(1))
    assert list(table()) == ["first/scale/s", "scale/s"]
    assert "The factor" in scaled.__doc__


@pytest.mark.parametrize("kind", ["fixed_point_quantized", "min_max_quantized", "pruned"])
def test_a_quantized_layer_computes_with_the_copies_that_it_leaves(kind):
    x = normal(2, 5, 5, 4)
    layer = getattr(PF, f"{kind}_convolution")
    y = layer(x, *FILTERS, group=2, channel_last=True, b_init=NormalInitializer())
    found, own = value(y), {key.rpartition("/")[2]: each for key, each in table().items()}
    assert_close(found, value(F.convolution(x, own["W_q"], own["b_q"], group=2, channel_last=True)))
    assert 0 < np.abs(own["W_q"].d - own["W"].d).max() < np.abs(own["W"].d).max()
    y.backward()
    assert own["W"].g.any()


@pytest.mark.parametrize(("layer", "rank"), [("svd_convolution", 6), ("cpd3_convolution", 2)])
def test_factors_of_enough_rank_give_the_whole_weight(layer, rank):
    parts = [normal(size, 2).d for size in (6, 4, 6)]
    parts[2] = parts[2][::-1]
    weight = np.einsum("or,ir,kr->oik", *parts).astype(float).reshape(CONV)
    settings = {"stopping_criterion": -1} if layer == "cpd3_convolution" else {}
    x = normal(*IMAGE)
    y = getattr(PF, layer)(x, *FILTERS, rank, (1, 0), None, None, weight, **settings)
    assert_close(value(y), value(PF.convolution(x, *FILTERS, (1, 0), w_init=weight)))


def test_spectral_norm_of_older_files_keeps_its_result():
    weight = normal(3, 4)
    trained = value(PF._spectral_norm_v1(weight, itr=30))
    assert_close(trained, weight.d / np.linalg.norm(weight.d, 2))
    assert_close(PF._spectral_norm_v1(weight * 2, test=True).d, trained)


def test_the_transformer_heeds_its_generator_and_fixed_parameters():
    def built(name):
        settings = {"rng": np.random.RandomState(1), "fix_parameters": True, "name": name}
        return PF.transformer(normal(3, 2, 4), normal(2, 2, 4), 4, 2, 1, 1, 6, 0.0, **settings)

    assert not built("a").need_grad
    assert_close(value(built("a")), value(built("b")))
    assert "a/transformer/decoder00/transformer_decode/dec_affine2/affine/W" in table()


def test_an_lstm_cell_carries_its_state():
    cell, x = PF.LSTMCell(2, 3), normal(2, 4)
    cell(x)
    found, weight = value(cell(x)), table()["lstm/affine/W"].d
    h = c = np.zeros((2, 3))
    for _ in range(2):
        gates = np.einsum("bi,igh->gbh", np.hstack([x.d, h]), weight)
        admit, emit, keep = 1 / (1 + np.exp(-gates[:3]))
        c = keep * c + admit * np.tanh(gates[3])
        h = emit * np.tanh(c)
    assert_close(found, h)


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm"])
def test_recurrent_layers_agree_with_their_steps_written_out(kind):
    x, states = normal(3, 2, 4), [normal(2, 2, 2, 3, seed=n) for n in range(1 + (kind == "lstm"))]
    found = getattr(PF, kind)(x, *states, b_init=NormalInitializer(), bidirectional=True)
    settings = [2, "tanh", 2, True] if kind == "rnn" else [2, 2, True]
    steps = getattr(rnn, f"_create_fixed_length_{kind}")(x, *states, *table().values(), *settings)
    for one, other in zip(found, steps, strict=True):
        assert_close(value(one), value(other))


@pytest.mark.parametrize("batch_first", [False, True])
def test_unsorted_sequences_come_back_from_packing(batch_first):
    sequences = [normal(steps, 2) for steps in (1, 3, 2)]
    packed = rnn.pack_sequence(sequences, batch_first, enforce_sorted=False)
    padded, lengths = rnn.pad_packed_sequence(packed, batch_first, -1.0, total_length=4)
    expected = np.full((3, 4, 2), -1.0)
    for row, x in zip(expected, sequences, strict=True):
        row[: x.shape[0]] = x.d
    assert value(packed.batch_sizes).tolist() == [3, 2, 1] and value(lengths).tolist() == [1, 3, 2]
    assert_close(value(padded), expected if batch_first else expected.swapaxes(0, 1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PF.convolution(normal(*IMAGE), 6, (1, 1), group=3), "3 groups cannot share"),
        (lambda: PF.batch_normalization(normal(2, 3), axes=[2]), "has no axis 2"),
        (lambda: PF.svd_affine(normal(2, 3), 4, 5), "at most 3"),
        (lambda: PF.gru(normal(3, 2, 4), normal(1, 1, 2, 3), num_layers=2), "a state of"),
        (lambda: [PF.affine(normal(2, 3), size) for size in (1, 2)], "already has shape"),
        (lambda: PF.transformer(normal(3, 2, 4), normal(3, 2, 4)), "length, batch, 512"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(build, message):
    with pytest.raises(NnrtError, match=message):
        build()
