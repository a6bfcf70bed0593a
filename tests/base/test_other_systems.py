"""What Windows and macOS do differently, imitated."""

from pathlib import Path

import pytest

import nnrt
from nnrt.base import files


@pytest.mark.parametrize(("refusals", "content"), [(2, b"new"), (3, b"old")])
def test_replacing_waits_a_while_for_a_file_that_is_open(tmp_path, monkeypatch, refusals, content):
    (path := tmp_path / "file").write_bytes(b"old")
    left, replace = iter(range(refusals)), Path.replace

    def refusing(draft, target):
        if next(left, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    def write():
        with files.atomic_write(path) as file:
            file.write(b"new")

    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    monkeypatch.setattr(Path, "replace", refusing)
    if content == b"new":
        write()
    else:
        with pytest.raises(nnrt.NnrtError, match="Access is denied"):
            write()
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [content]
