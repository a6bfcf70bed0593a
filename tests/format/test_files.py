"""Reading and writing model files."""

import zipfile

import h5py
import numpy as np
import pytest
from descriptions import classifier, description, function, load, message_of, network, write
from graphs import normal
from safetensors.numpy import save_file

import nnrt
from nnrt.base.files import atomic_write
from nnrt.base.stored import CAN_READ_IN_PLACE
from nnrt.format import files
from nnrt.format import model_pb2 as pb
from nnrt.format.messages import as_text
from nnrt.format.old_releases import parse_any_release

PARAMETERS_ONLY = [".h5", ".npz", ".safetensors"]
EXTENSIONS = [".nnp", ".nntxt", ".prototxt", ".protobuf", *PARAMETERS_ONLY]


@pytest.fixture
def model(tmp_path):
    model = load(tmp_path, classifier(trained=True))
    model.parameters["unused/日本語"] = np.float32(1 / 3)
    model.parameters["edge"] = [np.inf, -0.0, 1e-45, 3.4028235e38]
    return model


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_saving_keeps_every_bit_and_the_order(tmp_path, model, extension):
    model.save(path := tmp_path / f"copy{extension.upper()}")
    bundle = files.read([path])
    assert list(bundle.parameters) == list(model.parameters)
    for name, parameter in bundle.parameters.items():
        assert (parameter.shape, parameter.array.tobytes()) == (
            model.parameters[name].shape,
            model.parameters[name].tobytes(),
        )
    assert not bundle.parameters["W"].need_grad
    assert bundle.parameters["edge"].need_grad
    expected = pb.NNablaProtoBuf() if extension in PARAMETERS_ONLY else classifier()
    assert message_of(bundle.description) == expected


def test_tensors_of_other_tools_become_float32(tmp_path):
    arrays = {"a.b": np.arange(6.0).reshape(2, 3).T, "n": np.int64([7]), "h": np.float16([0.5])}
    np.savez_compressed(tmp_path / "p.npz", **arrays)
    save_file({k: np.ascontiguousarray(v) for k, v in arrays.items()}, tmp_path / "p.safetensors")
    for name in ("p.npz", "p.safetensors"):
        parameters = nnrt.load(tmp_path / name).parameters
        assert {k: (v.dtype, v.tolist()) for k, v in parameters.items()} == {
            k: (np.float32, v.tolist()) for k, v in arrays.items()
        }
    header = b'{"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}}'
    content = len(header).to_bytes(8, "little") + header + b"\x80\x3f\x20\xc0"
    (tmp_path / "b.safetensors").write_bytes(content)
    assert nnrt.load(tmp_path / "b.safetensors").parameters["w"].tolist() == [1, -2.5]


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "p.npz", w=np.array([{}]))
    with pytest.raises(nnrt.NnrtError, match="parameter 'w': expected a NumPy file of numbers"):
        nnrt.load(tmp_path / "p.npz")


@pytest.mark.skipif(not CAN_READ_IN_PLACE, reason="this system reads all parameters at once")
@pytest.mark.parametrize("extension", [".nnp", ".h5"])
class TestLargeFiles:
    @pytest.fixture
    def path(self, tmp_path, model, extension, monkeypatch):
        monkeypatch.setattr(files, "IN_PLACE_FROM", 0)
        model.save(path := tmp_path / f"large{extension}")
        return path

    def test_parameters_are_read_when_needed(self, model, path):
        for _ in ("scanned", "from the cache"):
            loaded = nnrt.load(path)
            assert np.array_equal(loaded.parameters["W"], model.parameters["W"])
            assert not any(x.is_resident for x in loaded._data.parameters.stored.values())
        assert loaded.parameters["unused/日本語"] == np.float32(1 / 3)

    def test_the_file_may_be_replaced_or_deleted(self, model, path):
        loaded, before = nnrt.load(path), model.parameters["W"]
        model.parameters["W"] = before + 1
        model.save(path)
        assert np.array_equal(nnrt.load(path).parameters["W"], before + 1)
        path.unlink()
        assert np.array_equal(loaded.parameters["W"], before)

    def test_overwriting_the_file_is_noticed(self, path):
        loaded = nnrt.load(path)
        path.write_bytes(bytes(path.stat().st_size + 1))
        with pytest.raises(nnrt.NnrtError, match="overwritten since it was loaded"):
            loaded.parameters["W"]


def test_later_files_win(tmp_path):
    paths = []
    for value, extension in enumerate([".protobuf", ".h5", ".nntxt"]):
        paths.append(tmp_path / f"p{extension}")
        load(tmp_path, description(values={"a" if value == 2 else "w": [value]})).save(paths[-1])
    assert nnrt.load(*paths).parameters["w"].tolist() == [1]
    wider = write(tmp_path / "wider.nntxt", description(values={"w": [1, 2]}))
    with pytest.raises(
        nnrt.NnrtError, match=r"wider.nntxt: parameter 'w' has shape \(2,\).*\(1,\)"
    ):
        nnrt.load(paths[0], wider)


def test_an_archive_as_people_zip_it(tmp_path):
    text = b"\xef\xbb\xbf" + as_text(classifier(trained=True)).replace(b"\n", b"\r\n")
    members = {"m/": b"", "m/net.nntxt": text, "__MACOSX/m/._net.nntxt": b"\0\5", "NOTES": b"mine"}
    members["o_Sgd_optimizer.h5.optimizer"] = b"state"
    with zipfile.ZipFile(tmp_path / "m.nnp", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    model = nnrt.load(tmp_path / "m.nnp")
    model.save(tmp_path / "same.nnp")
    model.parameters["b"] = np.zeros(3)
    model.save(tmp_path / "changed.nnp")
    assert list(files.read([tmp_path / "same.nnp"]).attachments) == list(members)[-2:]
    assert files.read([tmp_path / "changed.nnp"]).attachments == {"NOTES": b"mine"}


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("folder", ["my model/", "a\\b\\"])
def test_a_zipped_folder_keeps_all_that_the_model_held(tmp_path, model, folder):
    model.save(tmp_path / "m.nnp")
    with zipfile.ZipFile(tmp_path / "m.nnp") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members |= {"class_names.json": b"[]", ".DS_Store": b"\0", "._parameter.h5": b"\0\5"}
    inner = zipped(tmp_path / "in.nnp", {folder + name: x for name, x in members.items()})
    outer = zipped(tmp_path / "download.zip", {"m.nnp": inner.read_bytes(), "._m.nnp": b"\0"})
    for bundle in (files.read([inner]), files.read([outer])):
        assert bundle.attachments == {"class_names.json": b"[]"}
        assert message_of(bundle.description) == classifier()
        assert np.array_equal(bundle.parameters["W"].array, model.parameters["W"])
    with pytest.raises(nnrt.NnrtError, match=r"expected one model, found 'a.nnp', 'b.nnp'"):
        nnrt.load(zipped(outer, dict.fromkeys(["a.nnp", "b.nnp"], inner.read_bytes())))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp932"])
def test_text_as_editors_save_it(tmp_path, encoding):
    (path := tmp_path / "m.nntxt").write_bytes('network {\r\n name: "猫"\r\n}'.encode(encoding))
    assert list(files.read([path]).description.networks) == ["猫"]


@pytest.mark.parametrize(
    ("field", "typed", "message"),
    [
        (b"base_axis", b"axis_of_rows", "its fields are 'base_axis'"),
        (b"max_epoch", b"max_epochs", "did you mean 'max_epoch'"),
    ],
)
def test_an_unknown_field_that_would_change_results_is_refused(tmp_path, field, typed, message):
    (path := tmp_path / "m.nntxt").write_bytes(as_text(classifier()).replace(field, typed))
    with pytest.raises(nnrt.NnrtError, match=message):
        files.read([path])


def test_unknown_fields_are_skipped_and_named(tmp_path):
    later = b'colour: "name: {" # axis: {\n hints { name: 1 deep: [{ a: 1 }] } type: "Affine"'
    text = b"layout <x: 1>\n" + as_text(classifier()).replace(b'type: "Affine"', later)
    (path := tmp_path / "m.nntxt").write_bytes(text)
    names = "'NNablaProtoBuf.layout', 'Function.colour', 'Function.hints'$"
    for _ in ("parsed", "not from the cache"):
        with pytest.warns(nnrt.NnrtWarning, match=names):
            assert message_of(files.read([path]).description) == classifier()


@pytest.mark.parametrize("extension", [*EXTENSIONS, ".onnx"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html>", "saved web page"),
        (b"\xef\xbb\xbf[Engine]\r\nSDeepEngineType=NNabla", "project file of Neural"),
    ],
)
def test_what_stands_in_for_a_model_is_named(tmp_path, extension, content, cause):
    (path := tmp_path / f"m{extension}").write_bytes(content)
    for file in (path, zipped(tmp_path / "outer.nnp", {"parameter.h5": content})):
        with pytest.raises(nnrt.NnrtError, match=cause):
            nnrt.load(file)


def test_packed_console_projects_are_known_by_their_extension_too(tmp_path):
    (path := tmp_path / "m.nnpt").write_text("[Global]")
    for file in (path, zipped(tmp_path / "m.zip", {"m/m.sdcproj": "[Global]"})):
        with pytest.raises(nnrt.NnrtError, match="project file of Neural Network Console"):
            nnrt.load(file)


@pytest.mark.parametrize("names", [["a", "a/b"], ["/a"], ["a//b"], ["a/."], ["a/" * 100 + "b"]])
def test_names_that_hdf5_cannot_hold(tmp_path, names):
    model = load(tmp_path, description(values={name: [1] for name in names}))
    model.save(tmp_path / "m.nnp")
    assert list(nnrt.load(tmp_path / "m.nnp").parameters) == names
    with pytest.raises(nnrt.NnrtError, match="HDF5 cannot hold"):
        model.save(tmp_path / "m.h5")


def test_hdf5_converts_types_and_follows_no_link(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["secret"] = [1.0]
    with h5py.File(tmp_path / "p.h5", "w") as file:
        file["w"] = np.array([1, 2], ">i8")
        file["link"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "secret")
    assert {k: v.tolist() for k, v in nnrt.load(tmp_path / "p.h5").parameters.items()} == {
        "w": [1, 2]
    }
    with h5py.File(tmp_path / "p.h5", "a") as file:
        file.create_dataset("raw", (4,), "f4", external=[(str(tmp_path / "other.h5"), 0, 16)])
    with pytest.raises(nnrt.NnrtError, match="'raw': its data lie in another file"):
        nnrt.load(tmp_path / "p.h5")


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "foreign", "folder"])
def test_a_bad_file_is_named(tmp_path, model, extension, damage):
    model.save(path := tmp_path / f"bad{extension}")
    content = path.read_bytes()
    path.unlink()
    if damage == "folder":
        path.mkdir()
    elif damage != "missing":
        path.write_bytes(
            {"empty": b"", "truncated": content[:-9], "foreign": b"<html>\xff"}[damage]
        )
    with pytest.raises(nnrt.NnrtError, match=f"bad{extension}: "):
        nnrt.load(path)


@pytest.mark.filterwarnings("ignore:.*unknown fields")
@pytest.mark.parametrize("extension", [".nnp", ".protobuf", ".nntxt"])
def test_flipped_bytes_give_a_result_or_a_refusal(tmp_path, model, extension):
    model.save(path := tmp_path / f"m{extension}")
    content, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = bytearray(content)
        damaged[random.integers(len(content))] = random.integers(256)
        path.write_bytes(damaged)
        try:
            nnrt.load(path).executor(ctx="numpy").forward({"x": normal(2, 4)})
        except nnrt.NnrtError:
            refused += 1
    assert refused > 20


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept").write_bytes(b"old")

    def fill_the_disk():
        with atomic_write(path) as file:
            file.write(b"new")
            raise OSError(28, "No space left on device")

    with pytest.raises(nnrt.NnrtError, match=r"cannot write .*kept: No space left"):
        fill_the_disk()
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("kept", b"old")]


def field(number, payload):
    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    return varint(number << 3 | 2) + varint(len(payload)) + payload


def old_file(kind, number, arguments):
    call = function(kind, "x", "y").SerializeToString() + field(
        number, arguments.SerializeToString()
    )
    return parse_any_release(field(100, network([], {}).SerializeToString() + field(200, call)))


@pytest.mark.parametrize("number", [1001, 1086, 9001])
def test_old_binary_files_number_their_arguments_differently(number):
    assert (
        old_file("Dropout", number, pb.DropoutParameter(p=0.25))
        .network[0]
        .function[0]
        .dropout_param.p
        == 0.25
    )


def test_old_average_pooling_has_including_pad_in_field_5():
    message = old_file("AveragePooling", 1006, pb.AveragePoolingParameter(channel_last=True))
    assert message.network[0].function[0].average_pooling_param == pb.AveragePoolingParameter(
        including_pad=True
    )


def test_old_solver_numbers():
    solver = pb.Solver(type="Adam").SerializeToString() + field(
        102, pb.AdamParameter(alpha=2).SerializeToString()
    )
    assert (
        parse_any_release(field(400, field(30, solver))).optimizer[0].solver.adam_param.alpha == 2
    )
