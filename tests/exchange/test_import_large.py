"""Large ONNX files, whose weights stay in them until they are needed."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import normal
from importing import assert_agrees, write_onnx

import nnrt
from nnrt.base.stored import BLOCK, CAN_READ_IN_PLACE, Extent, Stored
from nnrt.exchange.onnx_import import payloads, source
from nnrt.format import files

pytestmark = pytest.mark.skipif(not CAN_READ_IN_PLACE, reason="this system reads files at once")

LAYERS = """net (float[batch,40] x) => (float[batch,30] y) {
    h = Gemm <transB = 1> (x, first, bias)
    y = MatMul (h, second)
}"""
WEIGHTS = {"first": normal(50, 40), "bias": normal(50), "second": normal(50, 30)}
PARAMETERS = WEIGHTS | {"first": WEIGHTS["first"].T}
X = normal(3, 40)


@pytest.fixture(autouse=True)
def _every_file_is_large(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "IN_PLACE_FROM", 0)


@pytest.fixture(params=["inside", "external"])
def path(request):
    write_onnx("net.onnx", LAYERS, **WEIGHTS)
    if request.param == "external":
        onnx.save(onnx.load("net.onnx"), "net.onnx", save_as_external_data=True, location="w.bin")
    return Path("net.onnx")


def in_file(model):
    return [name for name, x in model._data.parameters.stored.items() if not x.is_resident]


def values(model):
    return [(name, x.tolist()) for name, x in model.parameters.items()]


def listed(arrays):
    return [(name, x.tolist()) for name, x in arrays.items()]


def test_weights_stay_in_the_file_through_a_run(path):
    model = nnrt.load(path)
    assert values(model) == listed(PARAMETERS)
    assert_agrees(model.executor(ctx="cpu"), path, x=X)
    assert in_file(model) == ["first", "second"]


def test_each_weight_is_read_once_for_the_first_run(path, monkeypatch):
    model, shapes, read = nnrt.load(path), [], Extent.read_into
    monkeypatch.setattr(Extent, "read_into", lambda x, to: (shapes.append(x.shape), read(x, to)))
    model.executor(ctx="cpu").forward({"x": X})
    assert sorted(shapes) == [(40, 50), (50, 30)]


def test_small_files_are_not_held(path, monkeypatch):
    monkeypatch.setattr(files, "IN_PLACE_FROM", 2**20)
    model = nnrt.load(path)
    assert (in_file(model), values(model)) == ([], listed(PARAMETERS))


def test_a_system_that_cannot_read_in_place_reads_at_once(path, monkeypatch):
    monkeypatch.setattr(payloads, "CAN_READ_IN_PLACE", False)
    model = nnrt.load(path)
    assert (in_file(model), values(model)) == ([], listed(PARAMETERS))


def test_only_so_many_external_files_are_held(monkeypatch):
    monkeypatch.setattr(source, "MOST_HELD", 1)
    message = onnx.load(write_onnx("net.onnx", LAYERS, **WEIGHTS))
    onnx.save(message, "net.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    model = nnrt.load("net.onnx")
    assert (in_file(model), values(model)) == (["first"], listed(PARAMETERS))


def test_a_pickle_needs_no_file(path):
    model = nnrt.load(path)
    expected, content = model.executor(ctx="numpy").forward({"x": X})["y"], pickle.dumps(model)
    unread = pickle.dumps(nnrt.load(path))
    for each in Path().iterdir():
        each.write_bytes(b"")
    for copy in map(pickle.loads, (content, unread)):
        assert np.array_equal(copy.executor(ctx="numpy").forward({"x": X})["y"], expected)


def test_the_model_may_be_saved_over_its_file(path, ctx):
    model, other = nnrt.load(path), nnrt.load(path)
    model.parameters["second"] = 2 * WEIGHTS["second"]
    model.save(path)
    assert values(other) == listed(PARAMETERS)
    assert np.array_equal(nnrt.load(path).parameters["second"], 2 * WEIGHTS["second"])
    assert_agrees(model.executor(ctx=ctx), path, x=X)


def test_overwriting_the_file_is_noticed(path):
    model = nnrt.load(path)
    for each in Path().iterdir():
        each.write_bytes(bytes(each.stat().st_size + 1))
    with pytest.raises(nnrt.NnrtError, match="overwritten since it was loaded"):
        model.parameters["first"]


def test_weights_that_the_file_holds_once_can_part(ctx):
    text = """net (float[batch,40] x) => (float[batch,40] y, float[batch,40] z) {
        twin = Identity (w)
        y = MatMul (x, w)
        z = MatMul (x, twin)
    }"""
    model = nnrt.load(write_onnx("net.onnx", text, w=normal(40, 40)))
    executor = model.executor(ctx=ctx)
    before = executor.forward({"x": X})
    model.parameters["twin"] = 2 * model.parameters["w"]
    after = executor.forward({"x": X})
    assert np.array_equal(after["y"], before["y"]) and np.array_equal(after["z"], 2 * before["y"])


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((700, 400), (1, 0)), ((35, 9000), (1, 0)), ((70, 3, 1000), (1, 2, 0)), ((1, 9), (1, 0))],
)
def test_values_are_transposed_as_they_are_read(shape, axes):
    array = normal(*shape)
    Path("values").write_bytes(b"odd" + array.tobytes())
    with Path("values").open("rb") as file:
        extent = Extent(payloads.hold(file), 3, shape).arranged(axes, (array.size,))
    assert np.array_equal(Stored(extent).array, array.transpose(axes).ravel())


@pytest.mark.parametrize("least", [0, 2**30], ids=["held", "read"])
@pytest.mark.parametrize(
    ("first", "middle", "last", "operator", "is_trained"),
    [
        (0, 0, 0, "Add", True),
        (0, 0, 1, "Add", False),
        (-5, 0, -5, "Add", False),
        (0, 1, 2, "Add", True),
        (1, 0, 2, "Add", True),
        (1, 2, 1, "Add", True),
        (1, 2, np.nan, "Add", False),
        (1, 2, -np.inf, "MatMul", False),
        (0, 0, 1, "MatMul", True),
        (0, 0, -1e4, "MatMul", False),
    ],
)
def test_masks_are_told_by_all_their_cells(
    first, middle, last, operator, is_trained, least, monkeypatch
):
    monkeypatch.setattr(files, "IN_PLACE_FROM", least)
    table = np.full((400, 400), first, np.float32)
    assert table.size > BLOCK
    table[5, 5], table[-1, -1] = middle, last
    text = f"net (float[400,400] x) => (float[400,400] y) {{ y = {operator} (x, table) }}"
    model = nnrt.load(write_onnx("net.onnx", text, table=table))
    assert model._data.parameters.stored["table"].need_grad == is_trained


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "?", "i1", "i2", "i4", "i8", "u1", "u4", "u8"])
def test_tensors_of_every_type(dtype, is_raw):
    table = (np.arange(5000) % 250 - 100 * (dtype[0] != "u")).astype(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(table.dtype)
    text = "net (double[5000] x) => (double[5000] y) { t = Cast <to = 11> (table) y = Add (x, t) }"
    message = onnx.load(write_onnx("net.onnx", text))
    data = table.tobytes() if is_raw else table
    message.graph.initializer.append(onnx.helper.make_tensor("table", code, [5000], data, is_raw))
    onnx.save(message, "net.onnx")
    y = nnrt.load("net.onnx").executor(ctx="numpy").forward({"x": np.zeros(5000)})["y"]
    assert y.tolist() == table.tolist()


def test_training_gives_the_same_weights(path, ctx, monkeypatch):
    found = []
    for least in (0, 2**30):
        monkeypatch.setattr(files, "IN_PLACE_FROM", least)
        model = nnrt.load(path)
        executor = model.executor(ctx=ctx, wrt=list(PARAMETERS))
        for _ in range(2):
            executor.forward({"x": X})
            gradients = executor.backward({"y": np.ones((3, 30))})
            for name in PARAMETERS:
                model.parameters[name] -= 0.01 * gradients[name]
        found.append(values(model))
    assert found[0] == found[1] != listed(PARAMETERS)


def field(number, *parts):
    content = b"".join(parts)
    sized = onnx.TensorProto(raw_data=content).SerializeToString()[1:]
    return bytes([number << 3 | 2]) + sized


def second(*parts, dims=(50, 30)):
    """A further graph, which protobuf merges into the first, with another `second`."""
    head = onnx.TensorProto(name="second", dims=dims, data_type=onnx.TensorProto.FLOAT)
    return field(7, field(5, *parts, head.SerializeToString()))


def outcome(model):
    try:
        return values(nnrt.load(model))
    except nnrt.NnrtError as error:
        return str(error).partition(": ")[2]


ONES, TWOS = (field(9, np.full(1500, n, np.float32).tobytes()) for n in (1, 2))
UNKNOWN = b"\xf8\x07\xff\x01" + b"\xf9\x07" + bytes(8) + b"\xfd\x07" + bytes(4)


@pytest.mark.parametrize(
    ("ending", "is_held"),
    [
        (second(TWOS), True),
        (second(ONES, TWOS), True),
        (second(field(9, b"abcd"), TWOS), True),
        (UNKNOWN + second(UNKNOWN, TWOS, UNKNOWN), True),
        (field(7, b"\x28\x01") + second(TWOS, b"\x48\x01"), True),  # known numbers, other types
        (second(TWOS, b"\xfb\x07", ONES, b"\xfc\x07"), False),  # in a group, which is unknown
    ],
    ids=["merged", "twice", "small first", "unknown", "mistyped", "group"],
)
def test_fields_count_as_in_protobuf(ending, is_held):
    path = write_onnx(Path("net.onnx"), LAYERS, **WEIGHTS)
    path.write_bytes(path.read_bytes() + ending)
    model = nnrt.load(path)
    assert values(model) == listed(PARAMETERS | {"second": np.full((50, 30), 2)})
    assert ("second" in in_file(model)) == is_held


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (second(TWOS, field(9, b"abcd")), r"'second': its data are damaged, or do not fit"),
        (second(TWOS, dims=(50, 31)), r"do not fit shape \(50, 31\)"),
        (second(TWOS, field(3)), "its data are damaged"),  # a segment
        (second(TWOS)[:-100], "found a truncated file"),
        (field(7, field(5, TWOS[:-1])) + UNKNOWN, "found a truncated file"),
        (b"\x3a" + b"\xff" * 20, "found a truncated file"),
    ],
    ids=["small last", "shape", "segment", "truncated", "past its message", "endless length"],
)
def test_damage_is_refused(ending, words):
    path = write_onnx(Path("net.onnx"), LAYERS, **WEIGHTS)
    path.write_bytes(path.read_bytes() + ending)
    with pytest.raises(nnrt.NnrtError, match=words):
        nnrt.load(path)


def test_a_file_of_very_many_fields_is_left_to_protobuf(monkeypatch):
    monkeypatch.setattr(payloads, "MOST_FIELDS", 10)
    model = nnrt.load(write_onnx("net.onnx", LAYERS, **WEIGHTS))
    assert (in_file(model), values(model)) == ([], listed(PARAMETERS))


def test_changed_bytes_mean_what_they_mean_to_protobuf(monkeypatch):
    path = write_onnx(Path("net.onnx"), LAYERS, **WEIGHTS)
    sound, random = path.read_bytes(), np.random.default_rng(0)
    starts = [sound.index(x.tobytes()) for x in WEIGHTS.values()]
    for at in [*range(12), *(start - n for start in starts for n in range(1, 24))]:
        for byte in (sound[at] ^ 128, sound[at] ^ 1, random.integers(256)):
            path.write_bytes(sound[:at] + bytes([byte]) + sound[at + 1 :])
            found = []
            for least in (0, 2**30):
                monkeypatch.setattr(files, "IN_PLACE_FROM", least)
                found.append(repr(outcome(path)))
            assert found[0] == found[1]


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_quantized_weights_stay_in_the_file_as_bytes(dtype):
    text = """net (float[batch,100] x) => (float[batch,90] y) {
        steps, scale, zero = DynamicQuantizeLinear (x)
        turned = Transpose (w)
        sums = MatMulInteger (steps, turned, zero)
        y = Cast <to = 1> (sums)
    }"""
    w = np.random.default_rng(0).integers(-60, 60, (90, 100)).astype(dtype)
    model = nnrt.load(path := write_onnx("net.onnx", text, w=w))
    assert_agrees(model.executor(ctx="cpu"), path, x=normal(3, 100))
    assert in_file(model) == ["w"] and values(model) == listed({"w": w.T})
