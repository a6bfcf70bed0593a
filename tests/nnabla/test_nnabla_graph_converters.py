import numpy as np
import pytest
from layer_tools import assert_close, kinds, normal, own_table, table, value  # noqa: F401

import nnrt.nnabla as nn
from nnrt import NnrtError
from nnrt.nnabla import functions as F
from nnrt.nnabla import parametric_functions as PF
from nnrt.nnabla import solvers
from nnrt.nnabla.experimental import graph_converters as converters
from nnrt.nnabla.initializer import NormalInitializer, UniformInitializer
from nnrt.nnabla.utils import qnn

NORM = "BatchNormalization"
TRAINED = dict.fromkeys(
    ["beta", "gamma", "mean", "var"], UniformInitializer((0.5, 2), np.random.RandomState(0))
)


def norm(x, name="norm", **settings):
    return PF.batch_normalization(
        x, **{"batch_stat": False} | settings, param_init=TRAINED, name=name
    )


def converted(y, *modifiers):
    return converters.GraphConverter(modifiers).convert(y)


def assert_same(y, copy):
    assert_close(value(copy), value(y))


@pytest.mark.parametrize("opposite", [False, True])
@pytest.mark.parametrize(
    ("layer", "axis", "folds_after"),
    [
        (lambda x: PF.affine(x, 6, b_init=NormalInitializer()), 1, True),
        (lambda x: PF.convolution(x, 6, (2, 2), group=2, with_bias=False), 1, True),
        (lambda x: PF.convolution(x, 6, (2, 2), group=2, channel_last=True), 3, True),
        (lambda x: PF.convolution(x, 6, (3, 3), pad=(1, 1)), 1, False),
        (lambda x: PF.deconvolution(x, 6, (2, 2), group=2, b_init=NormalInitializer()), 1, False),
    ],
)
def test_folding_keeps_the_result(layer, axis, folds_after, opposite):
    x = normal(2, 4, 3, 4)
    y = layer(norm(x, axes=[axis])) if opposite else norm(layer(x), axes=[axis], no_bias=True)
    expected = value(y)
    copy = converted(y, converters.BatchNormalizationFoldingModifier(opposite))
    assert_close(value(copy), expected)
    assert_close(value(y), expected)
    assert (NORM in kinds(copy)) == (opposite and not folds_after)


def test_folding_serves_other_readers_other_axes_and_shared_weights():
    x = normal(2, 4, 3, 3)
    first, second, third = (PF.convolution(x, 4, (1, 1)) for _ in range(3))
    h = norm(first, "a") + norm(second, "b") + norm(third, "c", axes=[2])
    y = PF.convolution(h := norm(h, "d"), 4, (1, 1), name="last") + h
    copy = converted(y, *map(converters.BatchNormalizationFoldingModifier, (False, True)))
    assert kinds(copy).count(NORM) == 2
    assert_same(y, copy)
    copy = converted(copy, converters.BatchNormalizationSelfFoldingModifier())
    assert NORM not in kinds(copy)
    assert_same(y, copy)


def test_folding_again_follows_the_weights():
    y = norm(PF.affine(normal(2, 3), 4))
    for _ in range(2):
        table()["affine/W"].d *= 2
        assert_same(y, converted(y, converters.BatchNormalizationFoldingModifier()))


def test_fusing_and_unfusing_keep_the_trained_parameters():
    x = normal(2, 4, 3, 3)
    y = F.relu(x + norm(x))
    fused = converted(y, converters.FusedBatchNormalizationModifier())
    unfused = converted(fused, converters.UnfusedBatchNormalizationModifier())
    assert kinds(fused) == ["FusedBatchNormalization"] and kinds(unfused) == kinds(y)
    assert_same(y, fused)
    assert_same(y, unfused)


def test_changing_the_layout_keeps_the_results():
    x = normal(2, 4, 5, 6)
    h = F.max_pooling(norm(PF.convolution(x, 4, (2, 3), group=2)), (2, 2))
    h = PF.deconvolution(F.concatenate(h, F.flip(h, [1]), axis=1), 3, (2, 1))
    image, scores = F.unpooling(h, (1, 2)), PF.affine(h, 2)
    last = converted([image, scores], modifier := converters.ChannelLastModifier([x]))
    assert_close(value(last[0]), value(image).transpose(0, 2, 3, 1))
    assert_same(scores, last[1])
    assert kinds(last[1]).count("Transpose") == 2  # round the flip
    first = converted(last, converters.ChannelFirstModifier(modifier.inputs_cl))
    assert_same(image, first[0])
    assert_same(scores, first[1])


def test_a_copy_for_testing_takes_another_batch_and_no_gradient():
    x, other = normal(4, 3), normal(2, 3)
    y = F.dropout(norm(PF.fixed_point_quantized_affine(x, 5), batch_stat=True))
    modifiers = converters.TestModeModifier(["Dropout"]), converters.IdentityModifier({x: other})
    copy = converted(y, modifiers, converters.NoGradModifier())
    found = value(copy)
    assert y.need_grad and not copy.need_grad
    assert not (table()["fp_quantized_affine/W_q"].d * 16 % 1).any()
    assert_close(found, value(norm(PF.fixed_point_quantized_affine(other, 5))))


def test_pruning_clears_weak_output_channels():
    weight = np.array([1, 0.1, 0.1, 1]).reshape(2, 2, 1, 1)
    y = PF.deconvolution(normal(1, 2, 2, 2), 4, (1, 1), group=2, w_init=weight, b_init=np.ones(4))
    copy = converted(y, converters.PruningModifier(0.5))
    assert_close(value(copy), value(y) * np.reshape([1, 0, 0, 1], (4, 1, 1)))


def test_a_modifier_of_the_users_replaces_functions():
    class Smooth(converters.FunctionModifier):
        def modify(self, f, inputs):
            return F.tanh(inputs[0]) if f.name == "ReLU" else None

    x = normal(2, 3)
    copy = converted(F.split(F.relu(x))[1], Smooth())
    assert_close(value(copy), np.tanh(x.d[1]))


@pytest.mark.parametrize(
    ("recorder", "width"),
    [
        (qnn.MinMaxMinMaxRecorderCallback, 7),
        (qnn.MinMaxMvaRecorderCallback, 0.99 * 0.06 + 0.04),
        (qnn.AbsMaxRecorderCallback, 8),
        (qnn.MaxMaxRecorderCallback, 6),
        (qnn.MaxMvaRecorderCallback, 2 * (0.99 * 0.02 + 0.03)),
    ],
)
def test_a_recorder_gives_the_scale_of_its_range(recorder, width):
    x = nn.Variable((2,), need_grad=True)
    y = recorder()(x, name="x")
    assert recorder.get_scale_zeropoint(x, name="x") == (None, None)
    for x.d in ([-4, 2], [-1, 3]):
        assert_close(value(y), x.d)
    y.backward()
    assert x.g.tolist() == [1, 1]
    assert_close(recorder.get_scale_zeropoint(x, name="x")[0].d * 255, width)


def test_the_scheduler_records_and_then_trains_with_eight_bits():
    def network(x, is_training):
        h = F.relu(norm(PF.affine(x, 6, b_init=NormalInitializer(), name="first")))
        h = F.dropout(h, 0.01, seed=1) if is_training else h
        return PF.affine(h + PF.affine(h, 6, name="branch"), 2, name="last")

    class Config(qnn.QATConfig):
        niter_to_recording, niter_to_training, bn_folding = 1, 3, True
        recorder_activation, pow2 = qnn.AbsMaxRecorderCallback, qnn.QATConfig.RoundingMethod.CEIL
        recorder_weight, skip_outputs_layers = qnn.AbsMaxRecorderCallback, ()

    x = normal(8, 3)
    trained, tested = network(x, True), network(x, False)
    loss, solver = F.mean(trained**2), solvers.Sgd(0.01)
    solver.set_parameters(nn.get_parameters())
    scheduler = qnn.QATScheduler(Config(), solver)
    scheduler(trained)
    scheduler(tested, training=False)
    results = []
    for _ in range(9):
        scheduler.step()
        results.append(value(tested))
        loss.forward()
        solver.zero_grad()
        loss.backward()
        solver.update()
    assert_close(results[2], results[1])
    assert 1e-4 < np.abs(results[3] - results[2]).max() < 0.05 * np.abs(results[2]).max()
    assert np.square(results[-1]).mean() < np.square(results[3]).mean()
    # Three layers with three inputs each, the input of ReLU, and the branch.
    assert kinds(tested).count("QuantizeLinear") == 11 and NORM not in kinds(tested)
    assert solver.learning_rate() == pytest.approx(0.001)


def test_settings_that_would_have_no_effect_are_refused():
    config = qnn.QATConfig()
    with pytest.raises(NnrtError, match="niter_to_training"):
        qnn.QATScheduler(config)
    config.channel_wise = True
    with pytest.raises(NnrtError, match="channel_wise"):
        converters.QuantizeRecordingToTrainingModifier({}, config)
