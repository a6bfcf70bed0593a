"""Write the MNIST sample as PNG files and CSV lists: python models/mnist_csv.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

SAMPLE = Path(__file__).parent / "mnist"


def write_mnist(folder: Path) -> None:
    """Creates `train.csv` and `test.csv` in `folder/mnist`. Each file's name ends in its digit."""
    for split in ("train", "test"):
        (pictures := folder / "mnist" / split).mkdir(parents=True, exist_ok=True)
        rows = ["x:image,y:label"]
        with np.load(SAMPLE / f"mnist_{split}.npz") as data:
            for index, (pixels, digit) in enumerate(zip(data["x"], data["y"][:, 0], strict=True)):
                name = f"{index:04d}_is_{digit}.png"
                Image.fromarray(pixels[0]).save(pictures / name)
                rows.append(f"./{split}/{name},{digit}")
        pictures.with_suffix(".csv").write_text("\n".join(rows) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_mnist(Path(sys.argv[1]))
