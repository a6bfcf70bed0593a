"""Sound files of each kind, for the cases to damage. Each function writes in the current folder."""

import functools
import io
import struct
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from descriptions import classifier, write
from PIL import Image
from training_runs import LABELS, X, stateful, write_rows

from fuzzing.using import command

FORMATS = ["nnp", "nntxt", "protobuf", "h5", "npz", "safetensors"]


def made_once(make):
    """Later calls only write the same files again."""

    @functools.cache
    def files():
        with TemporaryDirectory() as folder, chdir(folder):
            make()
            return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def restore():
        for path, content in files().items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    return restore


@made_once
def dense_model():
    """model.* in every format, data.csv and settings.yaml."""
    write_rows(X, LABELS)
    write(Path("source.nntxt"), classifier(solver="Momentum", trained=True, lr=0.1, momentum=0.9))
    for extension in FORMATS:
        command(f"export source.nntxt model.{extension}")
    command("export source.nntxt settings.yaml")
    with Path("settings.yaml").open("a") as file:
        file.write("functions:\n  dense:\n    implement: 1\n")


@made_once
def stopped_run():
    """results/ has the checkpoint of a run with every kind of state."""
    write_rows(X, LABELS)
    write(Path("model.nntxt"), stateful(update_interval=2))
    command("train model.nntxt -o results --epochs 1 --seed 1 --ctx cpu --threads 1")


def odd_array(random, shape):
    shape = random.choice([shape] * 4 + [(), (0,), shape[::-1], (*shape, 1), (1,) * 32, shape[1:]])
    kind = random.choice(
        ["<f4", ">f4", "f2", "f8", "g", "u1", "u2", "i8", "?", "c8", "S3", "f4,i2"]
    )
    values = np.ones(shape, kind, order=random.choice("CCF"))
    if values.dtype.kind == "f":
        values[...] = random.choice([1, 2, np.nan, np.finfo(values.dtype).max])
    return values


def odd_h5(random, shapes):
    """Sound HDF5, with other types, layouts, attributes and links than nnabla writes."""
    with h5py.File(buffer := io.BytesIO(), "w", libver=random.choice([None, "latest"])) as file:
        for name, shape in shapes.items():
            how, values = random.random(), np.ones(shape, np.float32)
            if how < 0.15:
                link = [h5py.SoftLink("/" + name), h5py.ExternalLink("absent.h5", name), file["/"]]
                file[name] = random.choice([*link, h5py.Empty("f4"), "text", np.dtype("f4")])
                continue
            if how < 0.25:
                size = random.choice([shape, (2**20, 2**20), (0, 2**62), (2**31, 0)])
                file.create_dataset(name, size, "f4")
                continue
            values = odd_array(random, shape) if how < 0.6 else values
            packing = random.choice([None, "gzip", "lzf"]) if values.ndim and values.size else None
            dataset = file.create_dataset(name, data=values, compression=packing)
            for key in ("index", "need_grad"):
                dataset.attrs[key] = random.choice([0, 1] * 6 + [np.nan, "a", [1, 2], np.inf])
    return buffer.getvalue()


def as_npy(*arrays):
    buffer = io.BytesIO()
    for array in arrays:
        np.save(buffer, array)
    return buffer.getvalue()


def wav(random):
    kind, width = random.choice([(1, 1), (1, 2), (1, 3), (1, 4), (3, 4), (3, 8)])
    channels, extensible = random.choice([1, 1, 2]), random.random() < 0.3
    frame = channels * width
    header = struct.pack(
        "<HHIIHH", 0xFFFE if extensible else kind, channels, 8000, 8000 * frame, frame, 8 * width
    )
    header += struct.pack("<HHIH14x", 22, 8 * width, 0, kind) if extensible else b""
    chunks = {b"fmt ": header, b"LIST": b"INFO", b"data": random.randbytes(4 * width)}
    body = b"".join(name + struct.pack("<I", len(x)) + x for name, x in chunks.items())
    return b"RIFF" + struct.pack("<I", len(body) + 4) + b"WAVE" + body


def table(random):
    """data.csv, with numbers in it or in files that it names."""
    form = random.choice(["numbers", "numbers", "csv", "npy", "wav", "png"])
    if form == "numbers":
        write_rows(X, LABELS)
        text = Path("data.csv").read_text().replace(",y", random.choice([",y", ",y:label;a;b;c"]))
        Path("data.csv").write_text(text.replace(",", random.choice(",,,;\t")))
        return
    Image.new(random.choice(["L", "L", "RGB", "P"]), (4, 1)).save(png := io.BytesIO(), "PNG")
    cells = {"csv": b"1,2\n3,4\n", "npy": as_npy(odd_array(random, (4,))), "wav": wav(random)}
    Path(f"cell.{form}").write_bytes(cells.get(form, png.getvalue()))
    Path("data.csv").write_text("x:data,y,#note\n" + f"cell.{form},1,a\n" * 5)


def cache(random):
    """cache/, as nnabla writes it."""
    (folder := Path("cache")).mkdir()
    extension, arrays = random.choice(["npy", "h5"]), {"x": X[:5], "y": LABELS[:5, None]}
    names = [f"cache_{start:08}_{start + 4:08}.{extension}" for start in (0, 5)]
    for name in names:
        is_odd = random.random() < 0.2
        if extension == "npy":
            chunk = [odd_array(random, x.shape) if is_odd else x for x in arrays.values()]
            (folder / name).write_bytes(as_npy(*chunk))
        elif is_odd:
            (folder / name).write_bytes(odd_h5(random, {n: x.shape for n, x in arrays.items()}))
        else:
            with h5py.File(folder / name, "w") as file:
                file.update(arrays)
    (folder / "cache_index.csv").write_text("".join(f"{name},5\n" for name in names))
    (folder / "cache_info.csv").write_text("x\ny\n")
    (folder / "order.csv").write_text("".join(f"{row},{9 - row}\n" for row in range(10)))
    (folder / "original.csv").write_bytes(Path("data.csv").read_bytes())
