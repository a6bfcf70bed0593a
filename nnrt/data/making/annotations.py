"""Reading boxes in the forms of YOLO and Pascal VOC."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import yaml

from nnrt.base.errors import NnrtError, expecting, located, require
from nnrt.data.class_names import read_labels
from nnrt.data.making.pairs import require_same_proportions
from nnrt.data.text import ANY_STYLE, lines_in

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "data.yaml", "dataset.yaml")
MOST_CLASSES = 10_000
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OVERHANG = 0.1  # of a side. A box that is out by more has other units than it should


class Box(NamedTuple):
    """Its place is in shares of the picture's sides."""

    label: int | str  # a number in YOLO's form, and a name in VOC's
    x: float
    y: float
    width: float
    height: float


def is_annotation(path: Path) -> bool:
    return path.suffix.lower() in (".txt", ".xml") and path.name.lower() not in NAME_FILES


def read_boxes(path: Path, size: tuple[int, int]) -> list[Box]:
    """`size` is that of the picture."""
    lines = lines_in(path.read_bytes())
    return list(_voc("".join(lines), size) if path.suffix.lower() == ".xml" else _yolo(lines))


def _yolo(lines: list[str]) -> Iterator[Box]:
    for number, line in enumerate(lines, 1):
        if cells := line.split():
            with located(f"line {number}"):
                try:
                    label, x, y, width, height = (float(x.replace(",", ".")) for x in cells)
                except ValueError:
                    raise NnrtError(
                        "expected five numbers, which are the class, centre x, centre y, width "
                        f"and height; found {line.strip()[:80]!r}"
                    ) from None
                require(
                    label.is_integer() and 0 <= label < MOST_CLASSES,
                    f"expected a class from 0 to {MOST_CLASSES - 1:,}, found {cells[0]}",
                )
                edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                yield _between(int(label), *edges)


def _voc(text: str, size: tuple[int, int]) -> Iterator[Box]:
    # Entities, which need one, can make a small file expand without end.
    require("<!DOCTYPE" not in text, "expected an annotation with no DOCTYPE, found one")
    with expecting("an annotation in Pascal VOC's XML", ElementTree.ParseError, ValueError):
        root = ElementTree.fromstring(text.strip())
    require(root.tag == "annotation", f"expected <annotation>, as in VOC; found <{root.tag}>")
    stated = [_number(root, f"size/{side}", "0") for side in ("width", "height")]
    width, height = stated if min(stated) > 0 else size
    require_same_proportions((width, height), size)
    for number, thing in enumerate(root.findall("object"), 1):
        with located(f"object {number}"):
            require(name := thing.findtext("name", "").strip(), "expected a <name>, found none")
            left, top, right, bottom = (_number(thing, f"bndbox/{x}", "") for x in _CORNERS)
            yield _between(name, left / width, top / height, right / width, bottom / height)


def _number(parent: ElementTree.Element, path: str, default: str) -> float:
    text = parent.findtext(path, "").strip() or default
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise NnrtError(f"expected a number in <{path}>, found {text!r}") from None


def _between(label: int | str, *edges: float) -> Box:
    """`edges` are the left, the top, the right and the bottom. They are cut to the picture."""
    left, top, right, bottom = (min(max(edge, 0), 1) for edge in edges)
    require(
        all(-_OVERHANG <= edge <= 1 + _OVERHANG for edge in edges)
        and left < right
        and top < bottom,
        "expected a box inside the picture, found one from ({:.3g}, {:.3g}) to ({:.3g}, {:.3g}) "
        "in shares of its sides".format(*edges),
    )
    return Box(label, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top)


def names_file(folder: Path) -> Path | None:
    """Where YOLO's tools keep the classes' names: with the labels, or up to two folders above."""
    above = [folder, *folder.absolute().parents[:2]]
    return next(filter(Path.is_file, (x / name for x in above for name in NAME_FILES)), None)


def read_names(path: Path) -> list[str]:
    if path.suffix != ".yaml":
        return read_labels(str(path), ANY_STYLE)
    signs = yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError
    with located(path), expecting("a list of names", *signs, quoted=False):
        # This loader leaves every value as text, so a class may be called "no".
        names = yaml.load("".join(lines_in(path.read_bytes())), yaml.BaseLoader)["names"]
        names = [names[str(n)] for n in range(len(names))] if isinstance(names, dict) else names
        is_flat = isinstance(names, list) and all(isinstance(name, str) for name in names)
        require(is_flat, "expected a list of names")
    return list(names)
