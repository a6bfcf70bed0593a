"""Recurrent layers, the rarer convolutions and the rarer poolings."""

import numpy as np
import pytest
from descriptions import description, function, load, network
from graphs import Call, assert_close, normal

import nnrt
from nnrt.graph.core import Graph

IMAGE = normal(2, 4, 5, 4)
WINDOW = {"base_axis": 1, "pad": (1, 0), "stride": (2, 1), "dilation": (1, 2)}
FILTERS, OFFSETS, MASK = normal(6, 2, 3, 2), normal(2, 24, 5, 4), normal(2, 12, 5, 4)
DEFORMED = {"group": 2, "deformable_group": 2, **WINDOW}
STATISTICS = [normal(1, 6, 1, 1, seed=i) for i in range(3)] + [np.full((1, 6, 1, 1), 0.7)]
POOL = {"kernel": (3, 2), "stride": (2, 2), "pad": (1, 0)}
CORRELATION = {
    "patch": (2, 3),
    "shift": (1, 3),
    "patch_step": (2, 1),
    "shift_step": (1, 2),
    "padding": (1, 0, 0, 2),
}
X, H = normal(3, 2, 4), normal(2, 2, 2, 3)
DEEP = {"num_layers": 2, "bidirectional": True, "outputs": 2}
FUSED = {"group": 2, "eps": 1e-5, **WINDOW}

DIFFERENTIABLE = [
    Call(
        "RNN",
        X,
        H,
        normal(2, 3, 7),
        normal(1, 2, 3, 9),
        normal(2, 2, 3),
        nonlinearity="tanh",
        **DEEP,
    ),
    Call("GRU", X, H[:1, :1], normal(1, 3, 3, 7), normal(1, 1, 4, 3), num_layers=1, outputs=2),
    Call(
        "GRU", X, H, normal(2, 3, 3, 7) / 3, normal(1, 2, 3, 3, 9) / 3, normal(2, 2, 4, 3), **DEEP
    ),
    Call("Deconvolution", IMAGE, normal(4, 3, 3, 2), normal(6), group=2, **WINDOW),
    Call("DepthwiseDeconvolution", IMAGE, normal(4, 3, 2), normal(2), divisor=2, **WINDOW),
    Call("DeformableConvolution", IMAGE, FILTERS, OFFSETS, MASK, normal(6), **DEFORMED),
    Call("AdaptiveSeparableConvolution", IMAGE, normal(2, 3, 4, 4), normal(2, 2, 4, 4)),
    Call("PatchCorrelation", IMAGE, normal(2, 4, 5, 4, seed=1), **CORRELATION),
    Call("SumPooling", IMAGE, **POOL),
    Call("MaxPoolingBackward", normal(2, 4, 3, 2), IMAGE, **POOL),
    Call(
        "FusedConvolution",
        IMAGE,
        FILTERS,
        *STATISTICS,
        normal(2, 6, 3, 2),
        nonlinearity="tanh",
        batch_stat=True,
        **FUSED,
    ),
]


@pytest.mark.sampled
@pytest.mark.parametrize("call", DIFFERENTIABLE, ids=str)
def test_gradients(call):
    call.check_gradients()


def test_gru_resets_the_state_together_with_its_own_bias():
    w, b, h = normal(3, 3, 7), normal(4, 3), H[0, 0]
    y, last = Call("GRU", X, H[:1, :1], w[None], b[None, None], num_layers=1, outputs=2).run()
    for step, x in enumerate(X):
        r, z = (1 / (1 + np.exp(-np.hstack([x, h]) @ w[i].T - b[i])) for i in range(2))
        h = (1 - z) * np.tanh(x @ w[2, :, :4].T + b[2] + r * (h @ w[2, :, 4:].T + b[3])) + z * h
        assert_close(y[step], h)
    assert_close(last[0, 0], h)


def test_a_longer_sequence_makes_no_larger_graph():
    def nodes(steps):
        inputs = normal(steps, 2, 4), H[:1, :1], normal(1, 3, 7)
        return len(
            Graph([], Call("RNN", *inputs, num_layers=1, nonlinearity="relu").build()[2]).nodes
        )

    assert nodes(3) == nodes(300)


def test_deformable_convolution_with_no_offset_is_a_convolution():
    plain = Call("Convolution", IMAGE, FILTERS, normal(6), group=2, **WINDOW).run()
    assert_close(
        Call("DeformableConvolution", IMAGE, FILTERS, 0 * OFFSETS, normal(6), **DEFORMED).run(),
        plain,
    )


@pytest.mark.parametrize(
    ("kind", "inputs", "arguments"),
    [
        ("DeformableConvolution", [IMAGE, FILTERS, OFFSETS, MASK], DEFORMED),
        (
            "FusedConvolution",
            [IMAGE, FILTERS, *STATISTICS],
            FUSED | {"pad": (2, 0, 1, 1), "pad_mode": "reflect"},
        ),
        ("MaxPoolingBackward", [normal(2, 4, 3, 2), IMAGE], POOL),
    ],
)
def test_channel_last_only_moves_the_axis(kind, inputs, arguments):
    moved = Call(kind, *(np.moveaxis(x, 1, -1) for x in inputs), channel_last=True, **arguments)
    assert_close(np.moveaxis(moved.run(), -1, 1), Call(kind, *inputs, **arguments).run())


def test_fused_convolution_tells_its_third_input_by_rank():
    plain = Call("Convolution", IMAGE, FILTERS, group=2, **WINDOW).run()
    bias, z = normal(6), normal(*plain.shape)
    assert_close(
        Call("FusedConvolution", IMAGE, FILTERS, bias, **FUSED).run(), plain + bias[:, None, None]
    )
    assert_close(Call("FusedConvolution", IMAGE, FILTERS, z, **FUSED).run(), plain + z)


def test_a_huge_pooling_kernel_reads_only_the_cells_that_exist():
    huge = {
        "kernel": (2**31, 2**31),
        "stride": (5, 4),
        "pad": (2**30, 2**30),
        "ignore_border": True,
    }
    assert_close(Call("SumPooling", IMAGE, **huge).run()[..., 0, 0], IMAGE.sum((2, 3)))


@pytest.mark.parametrize("batch_stat", [False, True])
def test_fused_convolution_updates_running_statistics_only_in_training(tmp_path, ctx, batch_stat):
    values = dict(zip(["w", "beta", "gamma", "mean", "var"], [FILTERS, *STATISTICS], strict=True))
    settings = {"batch_stat": batch_stat, "decay_rate": 0.75, **FUSED}
    call = function("FusedConvolution", ["x", *values], "y", **settings)
    shapes = {name: array.shape for name, array in values.items()}
    model = load(tmp_path, description(network([call], {"x": IMAGE.shape}, shapes), values=values))
    model.executor(ctx=ctx).forward({"x": IMAGE})
    plain, share = Call("Convolution", IMAGE, FILTERS, group=2, **WINDOW).run(), 0.25 * batch_stat
    over = {"axis": (0, 2, 3), "keepdims": True}
    for name, batch in (("mean", plain.mean(**over)), ("var", plain.var(ddof=1, **over))):
        assert_close(model.parameters[name], (1 - share) * values[name] + share * batch)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("RNN", X, H, normal(2, 3, 7), nonlinearity="tanh", **DEEP), "expected 4 or 5 inputs"),
        (Call("RNN", X, H, normal(2, 3, 7), nonlinearity="elu", **DEEP), "nonlinearity must be"),
        (Call("GRU", X, H, normal(2, 3, 3, 7)), "num_layers must be"),
        (Call("DepthwiseDeconvolution", IMAGE, normal(4, 3, 2), divisor=3, **WINDOW), "divisor"),
        (
            Call(
                "DepthwiseDeconvolution",
                IMAGE,
                normal(4, 3, 2),
                divisor=1,
                **WINDOW | {"pad": (9, 0)},
            ),
            "leaves nothing",
        ),
        (Call("DeformableConvolution", IMAGE, FILTERS, MASK, **DEFORMED), "an offset of shape"),
        (
            Call("DeformableConvolution", IMAGE, FILTERS, OFFSETS, **DEFORMED | {"pad": (3, 0)}),
            "past the offset map",
        ),
        (
            Call("DeformableConvolution", IMAGE, FILTERS, OFFSETS, group=2, **WINDOW),
            "deformable_group",
        ),
        (Call("FusedConvolution", IMAGE, FILTERS, *STATISTICS[:3], **FUSED), "6 or 7 inputs"),
        (Call("FusedConvolution", IMAGE, FILTERS, nonlinearity="elu", **FUSED), "alpha of elu"),
        (
            Call("AdaptiveSeparableConvolution", IMAGE, normal(2, 3, 2, 3), normal(2, 2, 3, 3)),
            "cover the output",
        ),
        (
            Call("PatchCorrelation", IMAGE, IMAGE, **CORRELATION | {"shift_step": (0, 1)}),
            "shift_step",
        ),
        (Call("PatchCorrelation", IMAGE, IMAGE, **CORRELATION | {"patch": (6, 1)}), "does not fit"),
        (Call("MaxPoolingBackward", IMAGE, IMAGE, **POOL), "dy of shape"),
    ],
    ids=str,
)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        call.build()


def test_a_stride_that_is_never_taken_may_be_any_size():
    once = {"stride": (2**62, 2**62), "pad": (0, 0)}
    pooled = Call("MaxPooling", IMAGE, kernel=(2, 2), **once).run()
    assert_close(pooled, IMAGE[..., :2, :2].max((2, 3), keepdims=True))
    w = normal(3, 4, 1, 1)
    y = Call("Convolution", IMAGE, w, base_axis=1, dilation=(2**62, 1), group=1, **once).run()
    assert_close(y[..., 0, 0], IMAGE[..., 0, 0] @ w[..., 0, 0].T)


def test_padding_past_the_limit_is_refused_however_few_the_outputs():
    far = WINDOW | {"stride": (2**40, 2**40), "pad": (2**40, 2**40)}
    with pytest.raises(nnrt.NnrtError, match="padded size"):
        Call("Convolution", IMAGE, FILTERS, group=2, **far).build()
