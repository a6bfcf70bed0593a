import numpy as np
import pytest

import nnrt
from console.writing import described, jobs, loaded, project_text, saved
from nnrt.console import solvers

NETWORK = "Input Size=2; Affine OutShape=1; SquaredError; [Config] BatchSize=4 MaxEpoch=10;"
BATCH = {"x": [[1, 2]], "y": [[3]]}


def with_data(settings, rows=103, uri="rows.csv"):
    optimizer = f"Optimizer_DatasetName=Training {settings}"
    return f"{NETWORK} [Dataset_0] Name=Training URI={uri} NumData={rows} {jobs(optimizer)}"


def write_rows(path, count):
    path.parent.mkdir(exist_ok=True)
    path.write_text("x__0,x__1,y\n" + "".join(f"{n % 3},1,{n % 3}\n" for n in range(count)))


@pytest.mark.parametrize("kind", solvers._DEFAULTS)
def test_each_solver_learns(tmp_path, kind):
    trainer = loaded(tmp_path, NETWORK + jobs(f"SolverName={kind}")).trainer(ctx="numpy")
    losses = [trainer.step(BATCH) for _ in range(5)]
    assert losses[-1] < losses[0]


def test_a_solvers_parameters_go_by_their_labels():
    settings = "SolverName=AdaBelief SolverParameterName_0=WD~Decouple SolverParameter_0=1"
    settings += " SolverParameterName_1=Alpha SolverParameter_1=0.5 WeightDecay=0.25"
    solver = described(with_data(settings)).optimizers["O"].solver
    assert solver.arguments["weight_decouple"] is True
    assert (solver.arguments["alpha"], solver.weight_decay) == (0.5, 0.25)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("Multiplier=0.5 UpdateInterval=3", {"gamma": 0.5, "iter_interval": 3}),
        ("UpdateInterval=3 UpdateIntervalUnit=0", {"gamma": 1, "iter_interval": 75}),
        ("Scheduler=Step Steps=2,5 UpdateIntervalUnit=0", {"gamma": 1, "iter_steps": (50, 125)}),
        ("Scheduler=Polynomial Power=2", {"max_iter": 250, "power": 2}),
        ("Scheduler=Cosine WarmupLength=undefined", {"max_iter": 250}),
    ],
)
def test_schedules(settings, expected):
    settings = " ".join(f"LearningRate{word}" for word in settings.split())
    assert described(with_data(settings)).optimizers["O"].solver.schedule_arguments == expected


def test_ranges_and_warm_ups_count_epochs():
    settings = "RangeFrom=2 RangeTo=5 LearningRateWarmupScheduler=Linear LearningRateWarmupLength=3"
    job = described(with_data(settings)).optimizers["O"]
    assert (job.start_iter, job.end_iter, job.solver.warmup_steps) == (26, 125, 75)


def test_an_executor_takes_its_scaling_from_its_dataset():
    executor = "Executor_DatasetName=D NumEvaluations=3 RepeatEvaluationType=2"
    notation = f"{NETWORK} [Dataset_0] Name=D ImageNormalization=0 {jobs(executor=executor)}"
    job = described(notation).executors["E"]
    assert (job.takes_raw_pixels, job.evaluations, job.combination) == (True, 3, "std")


def test_rows_are_counted_where_the_data_are_at_hand(tmp_path):
    write_rows(tmp_path / "データ" / "rows.csv", 12)
    path = saved(tmp_path, with_data("", rows=60000, uri="データ\\rows.csv"))
    assert nnrt.load(path)._data.description.training.iter_per_epoch == 3


HALVING = "LearningRateMultiplier=0.5 LearningRateUpdateInterval=2 LearningRateUpdateIntervalUnit=0"


@pytest.mark.parametrize("argument", ["data", "datasets"])
def test_training_counts_the_rows_that_the_project_does_not_know(tmp_path, argument):
    write_rows(rows := tmp_path / "mine.csv", 12)
    path = saved(tmp_path, with_data(HALVING, rows=0, uri=r"C:\Users\someone\rows.csv"))
    given = {argument: rows if argument == "data" else {"Training": rows}}
    nnrt.train(path, tmp_path / "out", ctx="numpy", epochs=1, **given)
    trained = nnrt.load(tmp_path / "out" / "results.nnp")._data.description
    assert trained.optimizers["O"].solver.schedule_arguments["iter_interval"] == 6


@pytest.mark.parametrize(
    "settings",
    [HALVING, "RangeTo=3", "LearningRateWarmupScheduler=Linear LearningRateWarmupLength=1"],
)
def test_epochs_of_unknown_length_stop_only_training(tmp_path, settings):
    model = nnrt.load(saved(tmp_path, with_data(settings, rows=0)))
    model.save(tmp_path / "m.nntxt")
    with pytest.raises(nnrt.NnrtError, match="give the main dataset's NumData"):
        model.trainer(ctx="numpy")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp932"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_as_editors_save_it(tmp_path, encoding, newline):
    text = project_text(r"Input; 表の層:Affine; HuberLoss; [Dataset_0] Name=訓練 URI=C:\表\ソ.csv")
    text += "[Description]\nText=二行の\n説明\n[Config]\nNumOptimizer=0\nNumMonitor=0\n"
    text += "[Executor_0]\nExecutor_Name=E\nExecutor_NetworkName=Main\n"
    (path := tmp_path / "模型.SDCPROJ").write_bytes(text.replace("\n", newline).encode(encoding))
    found = nnrt.load(path)._data.description
    assert found.datasets["訓練"].uri == r"C:\表\ソ.csv"
    assert found.networks["Main"].parameters() == ["表の層/affine/W", "表の層/affine/b"]


def test_a_project_with_one_unnamed_network(tmp_path):
    text = project_text(NETWORK).replace("[Main_", "[").replace("[Global]", "[Unused]")
    (path := tmp_path / "p.sdcproj").write_text(text)
    assert (
        nnrt.load(path)._data.description == nnrt.load(saved(tmp_path, NETWORK))._data.description
    )


def test_scripts_are_named_and_not_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path, NETWORK + "[Script] Enabled=1 NumScript=1 Script_0=touch~made")
    with pytest.warns(nnrt.NnrtWarning, match="does not run the project's scripts"):
        nnrt.load(path)
    assert list(tmp_path.iterdir()) == [path]


def test_weights_come_from_named_files_or_from_later_ones(tmp_path):
    path = saved(tmp_path, r"Input Size=2; A:Affine OutShape=1 W.File=w\W.txt; SquaredError")
    with pytest.raises(nnrt.NnrtError, match=r"layer 'A' .* W.File \(line \d+\): there is no file"):
        nnrt.load(path)
    np.savez(later := tmp_path / "later.npz", **{"A/affine/W": [[5], [6]]})
    assert nnrt.load(path, later).parameters["A/affine/W"].tolist() == [[5], [6]]
    (tmp_path / "w").mkdir()
    (tmp_path / "w" / "W.txt").write_text("(2, 1)\n3\n4\n")
    assert nnrt.load(path).parameters["A/affine/W"].tolist() == [[3], [4]]
    (tmp_path / "w" / "W.txt").write_text("(1, 2)\n3\n4\n")
    with pytest.raises(nnrt.NnrtError, match=r"expected shape \(2, 1\), found \(1, 2\)"):
        nnrt.load(path)


def test_a_trained_model_gives_a_project_its_weights_and_nothing_else(tmp_path):
    (model := loaded(tmp_path, NETWORK)).save(trained := tmp_path / "results.nnp")
    edited = nnrt.load(saved(tmp_path, NETWORK.replace("Squared", "Absolute")), trained)
    expected = abs(3 - np.array([1, 2]) @ model.parameters["Affine/affine/W"])
    assert edited.trainer(ctx="numpy").step(BATCH) == pytest.approx(expected.item())
    with pytest.raises(nnrt.NnrtError, match="opens only as the first file"):
        nnrt.load(trained, tmp_path / "p.sdcproj")


def test_a_network_may_be_called_like_a_section_of_free_text():
    found = described(f"== Script; Input; HuberLoss {jobs(network='Script', runtime='Script')}")
    assert found.optimizers["O"].roots == ["HuberLoss"]
