"""One program for data of any size: what is compiled, kept and refused."""

import gc
import tracemalloc

import numpy as np
import pytest
from descriptions import classifier, load
from graphs import assert_close, normal
from importing import assert_agrees, expected_outputs, write_onnx

import nnrt
from nnrt.backends.cpu import compiler, loaded, workers
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.numpy.program import NumpyProgram
from nnrt.builder import Builder, Solver, data, free_axis, layers
from nnrt.builder import functions as F

DECODER = """g (float[batch, new, 16] x, float[batch, past, 16] cache)
    => (float[batch, new, 16] y, float[batch, total, 16] kept) {
    key = MatMul(x, w)
    kept = Concat <axis = 1> (cache, key)
    turned = Transpose <perm = [0, 2, 1]> (kept)
    scores = MatMul(x, turned)
    weights = Softmax(scores)
    y = MatMul(weights, kept)
}"""
SELECTING = """g (float[rows, 16] x) => (float[chosen, 16] y, float[16] sum) {
    hidden = MatMul(x, w)
    first = Gather <axis = 1> (x, zero)
    nothing = Constant <value = float {0}> ()
    mask = Greater(first, nothing)
    cells = NonZero(mask)
    pairs = Transpose(cells)
    picked = GatherND(hidden, pairs)
    y = Tanh(picked)
    sum = ReduceSum <keepdims = 0> (y, axes)
}"""
# As a voice stretches each sound to the length that it has predicted.
STRETCHING = """g (float[n] lengths) => (int64[total] owners) {
    ends = CumSum(lengths, zero)
    last = ReduceMax <keepdims = 0> (ends)
    count = Cast <to = 7> (last)
    steps = Range(zero, count, one)
    times = Cast <to = 1> (steps)
    column = Unsqueeze(ends, second)
    is_past = LessOrEqual(column, times)
    ones = Cast <to = 7> (is_past)
    owners = ReduceSum <keepdims = 0> (ones, axes)
}"""
NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "axes": [0], "second": [1]}


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Each program that the cpu context is asked for, and each module that LLVM compiles."""
    events, program, module = [], CpuBackend.compile, compiler.compile_object
    monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(workers, "_MOST_WORKERS", 0)
    monkeypatch.setattr(CpuBackend, "compile", lambda *a: events.append("program") or program(*a))
    monkeypatch.setattr(compiler, "compile_object", lambda *a: events.append(a[0]) or module(*a))
    return events


def written(tmp_path, text):
    return write_onnx(tmp_path / "m.onnx", text, w=normal(16, 16) / 4, **NUMBERS)


def picture_model():
    x = data("x", (-1, 3, free_axis("height", 16), free_axis("width", 16)))
    h = F.relu(layers.batch_norm(layers.convolution(x, 16, 3)))
    h = layers.convolution(F.max_pooling(h, kernel=(2, 2)), 16, 3)
    y = layers.dense(F.global_average_pooling(h), 4)
    builder = Builder(2)
    builder.optimizer(F.squared_error(y, data("t", (-1, 4))), Solver("Sgd", lr=0.002))
    builder.executor({"y": y})
    return builder.model()


def test_a_hundred_sizes_compile_no_more_than_three(tmp_path, compiled):
    path, counts = written(tmp_path, DECODER), []
    executor, random = nnrt.load(path).executor(ctx="cpu"), np.random.default_rng(0)
    for batch, new, past in random.integers((1, 1, 0), (4, 40, 90), (100, 3)):
        assert_agrees(executor, path, x=normal(batch, new, 16), cache=normal(batch, past, 16))
        counts.append(len(compiled))
    assert counts[2] == counts[-1] and compiled.count("program") == 1


@pytest.mark.parametrize("suffix", ["onnx", "nnp"])
def test_a_decoder_starts_with_an_empty_cache(tmp_path, ctx, suffix):
    path = written(tmp_path, DECODER)
    nnrt.load(path).save(saved := tmp_path / f"saved.{suffix}")
    executor, cache = nnrt.load(saved).executor(ctx=ctx), np.zeros((1, 0, 16), np.float32)
    for new in (5, 1, 1):
        inputs = {"x": normal(1, new, 16, seed=cache.shape[1]), "cache": cache}
        found, expected = executor.forward(inputs), expected_outputs(path, inputs)
        assert_close(found["y"], expected["y"])
        assert_close(cache := found["kept"], expected["kept"])


def test_a_cache_that_the_graph_starts_itself_leaves_the_batch_free(tmp_path, compiled):
    text = """g (float[batch, new, 16] x) => (float[batch, 16, new] y) {
        cache = Slice(x, axes, axes, second)
        turned = Transpose <perm = [0, 2, 1]> (cache)
        mixed = MatMul(x, w)
        keys = Transpose <perm = [0, 2, 1]> (mixed)
        y = Concat <axis = 2> (turned, keys)
    }"""
    executor = nnrt.load(path := written(tmp_path, text)).executor(ctx="cpu")
    for batch in range(1, 5):
        assert_agrees(executor, path, x=normal(batch, 7 - batch, 16))
    assert compiled.count("program") == 1


def test_training_takes_any_batch_and_picture(compiled):
    models = picture_model(), picture_model()
    trainers = [m.trainer(ctx=ctx, seed=0) for m, ctx in zip(models, ("cpu", "numpy"), strict=True)]
    for shape in np.random.default_rng(0).integers((1, 4, 4), (6, 30, 30), (12, 3)):
        batch = {"x": normal(shape[0], 3, *shape[1:]), "t": normal(shape[0], 4)}
        assert trainers[0].step(batch) == pytest.approx(trainers[1].step(batch), rel=1e-3)
    for name, values in models[1].parameters.items():
        np.testing.assert_allclose(models[0].parameters[name], values, atol=1e-4)
    assert compiled.count("program") == 1


def test_a_file_of_nnablas_has_one_program_for_its_batch_size_and_one_for_all_others(
    tmp_path, compiled
):
    model = load(tmp_path, classifier(trained=True))
    executor, reference = model.executor(ctx="cpu"), model.executor(ctx="numpy")
    for rows in range(1, 101):
        x = {"x": normal(rows, 4)}
        assert_close(executor.forward(x)["y"], reference.forward(x)["y"])
    assert compiled.count("program") == 2


def test_weights_are_packed_once(tmp_path, monkeypatch):
    packed, derive = [], loaded.LoadedProgram._derive
    monkeypatch.setattr(
        loaded.LoadedProgram, "_derive", lambda *a: packed.extend(a[1]) or derive(*a)
    )
    executor = nnrt.load(written(tmp_path, DECODER)).executor(ctx="cpu")
    for rows in (1, 16, 3, 200):
        executor.forward({"x": normal(1, rows, 16), "cache": normal(1, 16, 16)})
    assert len(packed) == 1


def test_a_result_does_not_depend_on_the_sizes_before_it(tmp_path, monkeypatch):
    model, shapes, found = picture_model(), [(1, 3, 4, 5), (7, 3, 90, 64), (2, 3, 21, 33)], []
    model.trainer(ctx="numpy", seed=0)  # which gives it weights
    model.parameters.made_up.clear()
    for order in (shapes, shapes[::-1]):
        monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path / str(len(found))))
        executor = model.executor(ctx="cpu")
        found.append({s: executor.forward({"x": normal(*s)})["y"].tobytes() for s in order})
    assert found[0] == found[1]


def test_a_later_executor_finds_the_program_on_disk_for_other_sizes(tmp_path, compiled):
    nnrt.load(path := written(tmp_path, DECODER)).save(saved := tmp_path / "saved.nnp")
    for rows in (3, 11):
        executor = nnrt.load(saved).executor(ctx="cpu")
        assert_agrees(executor, path, x=normal(1, rows, 16), cache=normal(1, 2 * rows, 16))
    assert executor._built is None and compiled.count("program") == 1


def test_models_share_their_kernels(tmp_path, compiled):
    inputs = {"x": normal(1, 3, 16), "cache": normal(1, 2, 16)}
    first = DECODER.replace("Softmax", "Tanh")
    nnrt.load(written(tmp_path, first)).executor(ctx="cpu").forward(inputs)
    compiled.clear()
    other = DECODER.replace("past", "earlier").replace("Softmax", "Sigmoid")
    assert_agrees(nnrt.load(path := written(tmp_path, other)).executor(ctx="cpu"), path, **inputs)
    assert "".join(compiled).count("define void") == 1  # the product that the sigmoid joins


def test_any_count_runs_in_the_same_native_programs(tmp_path, compiled, monkeypatch):
    executor = nnrt.load(path := written(tmp_path, SELECTING)).executor(ctx="cpu")
    monkeypatch.setattr(NumpyProgram, "run", None)
    for rows, chosen in [(9, 4), (9, 0), (1, 1), (1, 0), (40, 33), (40, 40), (17, 8)]:
        x = abs(normal(rows, 16))
        x[chosen:, 0] *= -1
        assert_agrees(executor, path, x=x)
    assert compiled.count("program") == 2  # up to the count, and after it


def test_a_length_that_the_network_predicts(tmp_path, ctx, compiled):
    executor = nnrt.load(written(tmp_path, STRETCHING)).executor(ctx=ctx)
    for lengths in ([2, 3], [1], [4, 0, 7, 1], [30, 1, 9]):
        owners = executor.forward({"lengths": lengths})["owners"]
        assert owners.tolist() == np.repeat(range(len(lengths)), lengths).tolist()
    assert compiled.count("program") <= 3


def test_gradients_pass_through_a_count(tmp_path):
    model, found = nnrt.load(written(tmp_path, SELECTING)), []
    for ctx in ("cpu", "numpy"):
        executor = model.executor(ctx=ctx, wrt=["x", "w"])
        for x in (normal(9, 16), -abs(normal(3, 16)), normal(20, 16)):
            y = executor.forward({"x": x})["y"]
            found += executor.backward({"y": normal(*y.shape), "sum": normal(16)}).values()
    for got, expected in zip(found[:6], found[6:], strict=True):
        assert_close(got, expected)


def test_all_stages_of_a_call_see_one_set_of_parameters(tmp_path, monkeypatch):
    text = SELECTING.replace("Gather <axis = 1> (x,", "Gather <axis = 1> (hidden,")
    model, x = nnrt.load(written(tmp_path, text)), {"x": normal(9, 16)}
    executor, changes = model.executor(ctx="cpu"), [-model.parameters["w"]]
    executor.forward(x)
    run = executor._programs.run

    def interrupted(*arguments):
        results = run(*arguments)
        if changes:
            model.parameters["w"] = changes.pop()
        return results

    monkeypatch.setattr(executor._programs, "run", interrupted)
    assert_close(executor.forward(x)["y"], model.executor(ctx="numpy").forward(x)["y"])


def test_a_call_reads_any_array_and_leaves_it_alone(tmp_path):
    executor = nnrt.load(path := written(tmp_path, DECODER)).executor(ctx="cpu")
    x, cache = normal(2, 16, 7).transpose(0, 2, 1), normal(2, 4000, 16)[:, ::-1].copy()
    before, cache.flags.writeable = cache.copy(), False
    first = executor.forward({"x": x.astype(np.float64), "cache": cache})
    kept = first["y"].copy()
    executor.forward({"x": 2 * x, "cache": cache[:, ::-1]})
    assert np.array_equal(first["y"], kept) and np.array_equal(cache, before)
    assert_close(kept, expected_outputs(path, {"x": x.copy(), "cache": cache})["y"])


def test_sizes_are_checked_before_any_kernel_runs(tmp_path, monkeypatch):
    executor = nnrt.load(path := written(tmp_path, DECODER)).executor(ctx="cpu")
    inputs = {"x": normal(2, 3, 16), "cache": normal(2, 5, 16)}
    executor.forward(inputs)
    with pytest.raises(nnrt.NnrtError, match=r"Concat.*\(3, 5, 16\)"):
        executor.forward(inputs | {"cache": normal(3, 5, 16)})
    with pytest.raises(nnrt.NnrtError, match="input 'x': expected shape"):
        executor.forward(inputs | {"x": normal(2, 3, 15)})
    monkeypatch.setenv("NNRT_MAX_MEMORY", "100M")
    with pytest.raises(nnrt.NnrtError, match=r"needs .* of memory, past the limit"):
        executor.forward({"x": normal(1, 1, 16), "cache": np.zeros((1, 2_000_000, 16), "f")})
    assert_agrees(executor, path, **inputs)


@pytest.mark.slow
def test_memory_stays_bounded_over_ten_thousand_sizes(tmp_path):
    executor = nnrt.load(written(tmp_path, DECODER)).executor(ctx="cpu", threads=1)
    cells, held = np.zeros((3, 300, 16), np.float32), []
    executor.forward({"x": cells[:, :40], "cache": cells})
    tracemalloc.start()
    try:
        for sizes in np.random.default_rng(0).integers((1, 1, 0), (4, 40, 300), (5, 2000, 3)):
            for batch, new, past in sizes:
                executor.forward({"x": cells[:batch, :new], "cache": cells[:batch, :past]})
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(held) < min(held) + 2**20 < 2**23


def test_sizes_become_numbers_where_no_plan_can_keep_them_free(tmp_path, monkeypatch):
    def refusing(self, computation, original=CpuBackend.compile):
        if computation.symbols:
            raise nnrt.NnrtError("a size's formula is past the limit")
        return original(self, computation)

    monkeypatch.setattr(CpuBackend, "compile", refusing)
    executor = nnrt.load(path := written(tmp_path, DECODER)).executor(ctx="cpu")
    for new in (3, 5):
        assert_agrees(executor, path, x=normal(1, new, 16), cache=normal(1, 2, 16))
