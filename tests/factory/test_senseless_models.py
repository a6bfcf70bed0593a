"""Faults that fuzzing found in well-formed models, one case for each kind."""

import numpy as np
import pytest
from descriptions import classifier, description, function, load, network, write
from training_runs import LABELS, X, run, write_rows

import nnrt


def repeated(passes, how, shape=(1, 2)):
    message = description(network([function("Dropout", "x", "y", p=0.0)], {"x": shape}))
    message.executor.add(
        network_name="net",
        num_evaluations=passes,
        repeat_evaluation_type=how,
        data_variable=[{"variable_name": "x"}],
        output_variable=[{"variable_name": "y"}],
    )
    return message


def test_endless_evaluations_are_refused(tmp_path, monkeypatch):
    model = load(tmp_path, repeated(2**62, "mean"))
    for use in (model.executor, lambda: model.save(tmp_path / "model.c")):
        with pytest.raises(nnrt.NnrtError, match="NNRT_MAX_EVALUATIONS"):
            use()
    monkeypatch.setenv("NNRT_MAX_MEMORY", "1MiB")
    executor = load(tmp_path, repeated(1000, "mean", (1, 1000))).executor(ctx="numpy")
    with pytest.raises(nnrt.NnrtError, match="NNRT_MAX_MEMORY"):
        executor.forward({"x": np.ones((1, 1000))})


def test_the_spread_of_infinite_results_is_nan_with_no_warning(tmp_path):
    executor = load(tmp_path, repeated(2, "std")).executor(ctx="numpy")
    np.testing.assert_array_equal(executor.forward({"x": [[1, np.inf]]})["y"], [[0, np.nan]])


def test_an_index_that_32_bits_cannot_hold_is_refused(tmp_path):
    call = function("Max", "x", "y", axes=[0, 1], only_index=True)
    with pytest.raises(nnrt.NnrtError, match=r"\(Max\): .* not 4,294,967,296"):
        load(tmp_path, description(network([call], {"x": (2**16, 2**16)}))).executor()


def test_a_batch_that_cannot_fit_is_refused_before_its_rows_are_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NNRT_MAX_MEMORY", "1MiB")
    write(tmp_path / "model.nntxt", classifier())
    write_rows(X, LABELS)
    assert "a batch of 100,000 rows: needs" in run("train model.nntxt -b 100000", 1).output
