"""Real processes give what one process gives on the same global batches."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from launching import (
    BATCH,
    CLASSES,
    ROWS,
    assert_close,
    in_two_steps,
    needs_mpi,
    plain,
    project,
    run_together,
    synchronized,
    with_margin,
    write_data,
)
from training_runs import assert_same_bits, run

import nnrt
from nnrt.builder import Builder, Solver, data, layers
from nnrt.builder import functions as F
from nnrt.format import files

pytestmark = needs_mpi
LAST = "results_current_2.nnp"


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data()


def values(folder, name):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["values"][name] for line in lines]


def without_weights(path):
    bundle = files.read([path])
    bundle.parameters.clear()
    files.write(path, bundle)


# Lars and --clip-norm take norms of whole parameters, and --lr-dropout draws for them.
CONTROLS = "--clip-norm 0.5 --lr-dropout 0.2"
CASES = [
    ("data", plain, "Momentum", "--sync-bn", ""),
    ("data", in_two_steps, "Nesterov", "", CONTROLS),
    ("classes", plain, "Momentum", "--sync-bn", ""),
    ("classes", in_two_steps, "Lars", "", CONTROLS),
    ("classes", with_margin, "Momentum", "", ""),
    ("space", plain, "Momentum", "", ""),
    ("space", with_margin, "Lars", "", CONTROLS),
]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("count", "chosen"), [(2, [0, 3, 5]), (3, [6, 1, 2]), (4, [4, 0, 5])], ids=["2", "3", "4"]
)
def test_each_split_trains_as_one_process_does(count, chosen):
    """The first case runs on generated kernels, and the last with no stored weights."""
    lines = []
    for index in chosen:
        split, network, solver, own_flags, flags = CASES[index]
        for name, batches in (("many", 1), ("one", 1 if split == "space" else count)):
            steps = 2 if split == "space" else 2 * count + 1
            project(network, solver, steps, batches).save(f"{name}{index}.nnp", seed=5)
            if index == chosen[-1]:
                without_weights(f"{name}{index}.nnp")
        run(f"train one{index}.nnp -o one{index} --ctx numpy {flags}")
        flags += f" --ctx {'cpu' if index == chosen[0] else 'numpy'} {own_flags}"
        lines.append(f"train many{index}.nnp -o many{index} --mpi --split {split} {flags}")
    inference = f"infer one{chosen[0]}/results.nnp 0.npy 1.npy 2.npy --ctx numpy -o"
    run(f"{inference} one.npz")
    output = run_together(count, *lines, f"{inference} many.npz --mpi")

    for index in chosen:
        assert_close(f"many{index}/{LAST}", f"one{index}/{LAST}")
        assert values(f"many{index}", "cost") == pytest.approx(values(f"one{index}", "cost"), 1e-4)
        errors = [values(f"{name}{index}", "valid_error") for name in ("many", "one")]
        assert errors[0] == pytest.approx(errors[1])
    np.testing.assert_allclose(*(np.load(f"{n}.npz")["scores"] for n in ("many", "one")), atol=1e-5)
    assert output.count("Training on") == output.count("epoch 2/2") == len(chosen)
    assert output.count("Wrote many.npz") == 1


@pytest.mark.slow
def test_monitors_count_each_row_once_and_statistics_stay_local():
    x, label = data("x", (-1, 2, 13, 9)), data("y", (-1, 1))
    normal = layers.batch_norm(x, decay=0, name="norm")
    loss = F.softmax_cross_entropy(layers.dense(normal, CLASSES), label)
    builder = Builder(BATCH)
    builder.dataset("rows", "data.csv")
    builder.training(1, 3)
    builder.optimizer(loss, Solver("Sgd", 0.01), dataset="rows")
    builder.monitor("by_row", loss, dataset="rows")
    builder.monitor("by_batch", F.mean(loss), dataset="rows")
    builder.monitor("writing", synchronized(x, decay=0, always=True), dataset="rows")
    builder.executor({"loss": loss})
    builder.save("model.nnp")
    splits = ("data", "classes", "space")
    run_together(3, *(f"train model.nnp -o {s} --mpi --split {s} --ctx numpy" for s in splits))

    images = np.stack([np.load(f"{row}.npy") for row in range(ROWS)])
    labels = np.loadtxt("data.csv", delimiter=",", skiprows=1, usecols=1).reshape(-1, 1)
    for split in splits:
        model = nnrt.load(f"{split}/results.nnp")
        mean = model.executor(ctx="numpy").forward({"x": images, "y": labels})["loss"].mean()
        assert values(split, "by_row") + values(split, "by_batch") == pytest.approx(
            [mean] * 2, 1e-5
        )
    own = images[: 3 * BATCH].reshape(3, BATCH, 2, -1).var(axis=(1, 3), ddof=1)
    found = nnrt.load("data/results.nnp").parameters
    np.testing.assert_allclose(found["norm/var"].ravel(), own.mean(axis=0), rtol=1e-5)
    last = images[ROWS - ROWS % (3 * BATCH) :]
    np.testing.assert_allclose(found["m"].ravel(), last.mean(axis=(0, 2, 3)), atol=1e-6)


@pytest.mark.slow
def test_a_checkpoint_resumes_with_another_number_of_processes():
    """Each step takes 12 rows: however many processes share them, an epoch has 2 steps."""
    line = "train {}.nnp --ctx numpy -o {} --resume --epochs {} -b {} --mpi --split {}".format
    project(with_margin, "Adam", steps=12, decays=False).save("model.nnp")
    project(with_margin, "Adam", steps=12, decays=False, update_interval=2).save("summing.nnp")
    run_together(
        4,
        line("model", "classes", 1, 3, "classes"),
        line("summing", "unbroken", 2, BATCH, "classes"),  # 3 steps, so a sum is half done
        line("summing", "broken", 1, BATCH, "classes"),
        line("summing", "broken", 2, BATCH, "classes"),
    )
    assert_same_bits(f"broken/{LAST}", f"unbroken/{LAST}")

    shutil.copytree("classes", "data")
    shutil.copytree("classes", "alone")
    output = run_together(3, *(line("model", name, 2, 4, name) for name in ("classes", "data")))
    assert output.count("2 epochs of 2 steps") == output.count("after epoch 1") == 2
    run("train model.nnp --ctx numpy -o alone --resume -b 12")
    run("train model.nnp --ctx numpy -o whole -b 12")
    for folder in ("classes", "data", "alone"):
        assert_close(f"{folder}/{LAST}", f"whole/{LAST}")
