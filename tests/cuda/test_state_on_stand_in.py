"""What stays on the device, when the host sees it, and each refusal."""

import gc
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fake_cupy
import numpy as np
import pytest
from descriptions import classifier, load, softmax, write
from graphs import assert_close, normal
from test_checkpoints import test_a_signal_after_every_step_and_within_monitors as interrupted
from test_trainer import test_steps_with_weight_decay_and_a_frozen_bias  # noqa: F401
from training_runs import LABELS, X, assert_same_bits, run, stateful, write_rows

import nnrt
from nnrt.backends.cuda.program import open_gpu
from nnrt.builder import Builder, Solver, data, layers, noise
from nnrt.training import loss_scale

BATCH = {"x": X[:4], "y": LABELS[:4, None]}


@pytest.fixture(autouse=True)
def _in_a_project(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier(trained=True))
    write_rows(X, LABELS)


@pytest.fixture
def ctx():
    return "cuda"


def assert_same_parameters(a, b):
    assert a.parameters.keys() == b.parameters.keys()
    for name in a.parameters:
        assert_close(a.parameters[name], b.parameters[name])


def test_a_step_is_one_graph_and_copies_only_the_batch_and_the_loss(gpu, tmp_path):
    message = classifier((64,), solver="Adam", alpha=0.05, beta1=0.9, beta2=0.99, eps=1e-8)
    trainer = load(tmp_path, message).trainer(ctx="cuda")
    batch = {**BATCH, "x": normal(4, 64)}
    for _ in range(2):
        trainer.step(batch)
    gpu.clear()
    trainer.step(batch)
    assert (+gpu).keys() == {"graph launches", "pinned bytes in", "pinned bytes out"}
    assert gpu["graph launches"] == 1 and gpu["pinned bytes out"] <= 128
    assert gpu["pinned bytes in"] <= batch["x"].nbytes + 512


def noisy(kind="Normal"):
    """Its generator variable, weights and statistics are each far larger than its batch."""
    z = layers.dense(layers.batch_norm(layers.dense(noise((-1, 512)), 256, name="first")), 4)
    y = layers.dropout(layers.dense(data("x", (-1, 4)) + z, 1, name="second"))
    builder = Builder(4)
    builder.optimizer(y * y, Solver("Adam", 0.01), name="a", train="first/*")
    builder.optimizer(y, Solver("Momentum", 0.01), name="b", train="second/*", update_interval=2)
    builder.executor({"y": y})
    builder.save("noisy.nntxt")
    text = Path("noisy.nntxt").read_text()
    text, count = re.subn(r'(generator_variable {[^}]*type: )"Normal"', rf'\1"{kind}"', text)
    assert count == 3
    Path("noisy.nntxt").write_text(text)
    return nnrt.load("noisy.nntxt")


def assert_copies_little(gpu, step, programs):
    """Each program's feeds and results are a few cache lines."""
    for _ in range(4):
        step()
    gpu.clear()
    step()
    assert (+gpu).keys() == {"graph launches", "pinned bytes in", "pinned bytes out"}
    assert gpu["graph launches"] == programs
    assert max(gpu["pinned bytes in"], gpu["pinned bytes out"]) <= 512 * programs


@pytest.mark.parametrize("kind", ["Normal", "Uniform", "Constant", "Range"])
def test_generator_variables_are_made_on_the_device(gpu, kind):
    model, batch = noisy(kind), {"x": X[:4]}
    trainer = model.trainer(ctx="cuda")
    assert_copies_little(gpu, lambda: trainer.step(batch), programs=2)
    executor, reference = (model.executor(ctx=ctx, seed=2) for ctx in ("cuda", "numpy"))
    for rows in (4, 3, 3):
        assert_close(*(each.forward({"x": X[:rows]})["y"] for each in (executor, reference)))
    assert_copies_little(gpu, lambda: executor.forward(batch), programs=1)


def test_a_loss_of_the_callers_leaves_the_weights_on_the_device(gpu):
    models = [noisy() for _ in range(2)]
    trainer, reference = (
        models[0].trainer(ctx="cuda", seed=0),
        models[1].trainer(ctx="numpy", seed=0),
    )

    def step(trainer):
        outputs = trainer.forward({"x": X[:4]}, ["y"])
        trainer.update(outputs)
        return outputs["y"]

    for _ in range(3):
        assert_close(step(trainer), step(reference), 1e-3)
    assert_copies_little(gpu, lambda: step(trainer), programs=2)


@pytest.mark.parametrize("graphs", ["0", "1"])
def test_replays_follow_the_schedule_and_the_random_draws(gpu, tmp_path, monkeypatch, graphs):
    monkeypatch.setenv("NNRT_CUDA_GRAPHS", graphs)
    models, losses = [load(tmp_path, stateful(2)) for _ in range(2)], []
    for model, ctx in zip(models, ("numpy", "cuda"), strict=True):
        trainer = model.trainer(ctx=ctx, seed=1)
        losses.append([trainer.step(BATCH) for _ in range(8)])
    assert_close(losses[1], losses[0])
    assert_same_parameters(*models)
    assert bool(gpu["graph launches"]) == (graphs == "1")


def test_every_context_sees_every_change():
    model, twin = nnrt.load("model.nntxt"), nnrt.load("model.nntxt")
    contexts = ("cuda", "cudnn", "cpu", "numpy")
    trainers = [model.trainer(ctx=ctx) for ctx in contexts]
    executors = [model.executor(ctx=ctx) for ctx in contexts]
    reference, random = twin.trainer(ctx="numpy"), np.random.default_rng(0)
    for action, index, rows in random.integers([0, 0, 1], [5, 4, 4], (150, 3)):
        if action < 2:
            assert trainers[index].step(BATCH) == pytest.approx(reference.step(BATCH), rel=1e-4)
        elif action == 2:
            model.parameters["b"] = twin.parameters["b"] = random.normal(size=3)
        else:
            expected = softmax(X[:rows] @ twin.parameters["W"] + twin.parameters["b"])
            assert_close(executors[index].forward({"x": X[:rows]})["y"], expected)
    assert_same_parameters(model, twin)


def test_a_bad_label_is_refused_and_changes_nothing():
    model, twin = nnrt.load("model.nntxt"), nnrt.load("model.nntxt")
    trainer, reference = model.trainer(ctx="cuda"), twin.trainer(ctx="numpy")
    for _ in range(3):  # before the capture, during it and after it
        with pytest.raises(nnrt.NnrtError, match=r"SoftmaxCrossEntropy.* to 2, found 3"):
            trainer.step({**BATCH, "y": np.full((4, 1), 3)})
        assert trainer.step(BATCH) == pytest.approx(reference.step(BATCH), rel=1e-4)
    assert_same_parameters(model, twin)


def test_threads_take_turns():
    model = nnrt.load("model.nntxt")
    executor = model.executor(ctx="cuda")
    inputs = [normal(4, 4, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: executor.forward({"x": x})["y"], inputs))
    for x, y in zip(inputs, outputs, strict=True):
        assert_close(y, softmax(x @ model.parameters["W"] + model.parameters["b"]))


@pytest.mark.parametrize("contexts", ["cuda cpu", "cpu cudnn", "cuda cuda", "cuda:half cuda:half"])
def test_a_checkpoint_resumes_on_another_context(contexts):
    first, second = contexts.split()
    write(Path("model.nntxt"), stateful(2))
    run(f"train model.nntxt -o whole --seed 1 --epochs 3 --ctx {first}")
    run(f"train model.nntxt -o parts --seed 1 --epochs 1 --ctx {first}")
    run(f"train model.nntxt -o parts --resume --epochs 3 --ctx {second}")
    paths = [f"{folder}/results_current_3.nnp" for folder in ("whole", "parts")]
    assert_same_parameters(*map(nnrt.load, paths))
    if first == second:
        assert_same_bits(*paths)


def test_a_signal_at_any_moment_loses_nothing(monkeypatch):
    write(Path("model.nntxt"), stateful(2))
    interrupted(monkeypatch, "cuda")


def test_half_training_is_what_numpy_emulates(tmp_path, monkeypatch):
    monkeypatch.setattr(loss_scale, "FIRST_SCALE", 2.0**20)  # so that the first steps overflow
    models = [nnrt.load("model.nntxt") for _ in range(2)]
    for model, ctx in zip(models, ("numpy:half", "cuda:half"), strict=True):
        trainer = model.trainer(ctx=ctx)
        losses = [trainer.step(BATCH) for _ in range(10)]
        assert losses[0] == losses[1] > losses[-1]
    assert_close(*(model.parameters["W"] for model in models), 1e-3)


def test_auto_takes_the_gpu_and_the_files_precision(tmp_path):
    assert "on cudnn" in run("infer model.nntxt").output
    message = classifier(trained=True)
    message.global_config.default_context.backends.append("cudnn:half")
    model = load(tmp_path, message)
    names = [model.executor(ctx=ctx).ctx for ctx in ("auto", "cuda:0", "cudnn:float", "cpu")]
    assert names == ["cudnn:half", "cuda:0:half", "cudnn", "cpu"]


def test_check_and_devices(fresh_gpu, monkeypatch):
    assert run("check model.nntxt --ctx cudnn").stdout.count("agrees") == 2
    assert fresh_gpu["graph launches"]
    monkeypatch.setattr(fake_cupy.machine, "devices", 2)
    open_gpu.cache_clear()
    listed = json.loads(run("devices --json").stdout)
    working = [each["name"] for each in listed["contexts"] if each["works"]]
    assert working == ["cpu", "numpy", "cuda", "cuda:1", "cudnn", "cudnn:1"]
    assert run("check model.nntxt --ctx cuda:1").stdout.count("agrees") == 2


@pytest.mark.parametrize(
    ("ctx", "change", "message"),
    [
        ("cuda:1", {}, "there is no device 1; the devices are 0 to 0"),
        ("cuda", {"status": 100}, "the driver sees no GPU; check nvidia-smi"),
        ("cudnn", {"status": 35}, "older than this CuPy needs; update the driver"),
        ("cuda", {"architectures": (100, 120)}, "(sm_90); install the cuda12 extra"),
        ("cuda", {"bytes": 2**20}, "GPU 0 is out of memory"),
    ],
)
def test_refusals(fresh_gpu, monkeypatch, ctx, change, message):
    for name, value in change.items():
        monkeypatch.setattr(fake_cupy.machine, name, value)
    assert message in run(f"infer model.nntxt --ctx {ctx}", status=1).stderr


def test_freed_memory_is_left_to_what_uses_no_pool(fresh_gpu, monkeypatch):
    device = open_gpu(0).device
    gc.collect()
    used = fake_cupy.machine.bytes - fake_cupy.mem_get_info()[0]
    monkeypatch.setattr(fake_cupy.machine, "bytes", used + 2**22)
    with device:
        block = device.allocate(2**22)
    with pytest.raises(nnrt.NnrtError, match="out of memory; use a smaller"), device:
        device.load({}, {"k": ""})
    del block
    executor = nnrt.load("model.nntxt").executor(ctx="cuda")
    assert executor.forward({"x": X[:4]})["y"].shape == (4, 3)
