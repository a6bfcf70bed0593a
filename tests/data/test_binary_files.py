"""Files that are no text, where a CSV is expected."""

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from descriptions import description, function, network, write
from graphs import normal
from training_runs import run

import nnrt
from nnrt.data.text import CsvStyle, lines_in


def saved(save, *arrays):
    save(file := io.BytesIO(), *arrays)
    return file.getvalue()


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, "x\n1\n")
    return file.getvalue()


KINDS = {
    "a NumPy .npz file": saved(np.savez, normal(3, 2)),
    "a NumPy .npy file": saved(np.save, normal(3, 2)),
    "a ZIP archive": zipped("data.csv"),
    "a spreadsheet": zipped("[Content_Types].xml"),
    "a compressed file": gzip.compress(b"x\n1\n", mtime=0),
    "a binary file": normal(200).tobytes(),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_the_kind_of_file_is_named(kind, encoding):
    with pytest.raises(nnrt.NnrtError, match=f"expected text, such as a CSV, found {kind}"):
        lines_in(KINDS[kind], CsvStyle(encoding))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "iso2022_jp", "cp932"])
def test_text_of_any_encoding_passes(encoding):
    lines = ["x\x01猫\x01上\n"] * 200 if encoding == "cp932" else ["x,猫,上\n"] * 200
    assert lines_in("".join(lines).encode(encoding), CsvStyle(encoding, "\x01")) == lines


@pytest.mark.parametrize(
    "command",
    [
        "forward m.nntxt -d data.bin -o out",
        "train m.nntxt --data data.bin -o out",
        "quantize m.nntxt out.nnp -d data.bin",
        "infer m.nntxt data.csv",
        "infer m.nntxt --labels data.bin",
    ],
)
def test_commands_give_no_advice_about_encodings(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    dense = function("Affine", "x w", "y", base_axis=1)
    built = network([dense], {"x": (-1, 2)}, {"w": (2, 3)}, batch_size=2)
    write(Path("m.nntxt"), description(built, values={"w": normal(2, 3)}))
    for name in ("data.bin", "data.csv"):
        Path(name).write_bytes(KINDS["a NumPy .npz file"])
    message = run(f"{command} --ctx numpy", 1).stderr
    assert "found a NumPy .npz file" in message and "--encoding" not in message
