"""Finding the mask or the file of boxes that belongs to each picture."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from nnrt.base.errors import NnrtWarning, listing, require
from nnrt.data.class_folders import files_apart_from, plain_stems, require_apart
from nnrt.data.listing import files_below, is_picture
from nnrt.data.splits import Output

_TAG = r"(?:masks?|labels?|seg|segmentation|gt)"
_AFFIX = re.compile(rf"^{_TAG}[-_. ]|[-_. ]{_TAG}$")


def pairs_in(
    source: Path, folder: Path, is_answer: Callable[[Path], bool], kind: str, output: Output
) -> dict[Path, Path]:
    """For each picture below `source`, its namesake below `folder`, which is a `kind`."""
    for originals in (source, folder):
        for home in ("images", "masks", "boxes"):
            require_apart(originals, output.folder / home)
    answers = list(filter(is_answer, files_below(folder, apart_from=output.folder)))
    if source.resolve().is_relative_to(folder.resolve()):  # the pictures are among them
        inside = (x for x in answers if x.parent.resolve().is_relative_to(source.resolve()))
        plain = {x for x in inside if is_picture(x) and not _AFFIX.search(x.stem.casefold())}
        answers = [path for path in answers if path not in plain]
    taken = {path.parent.resolve() / path.name for path in answers}
    every = filter(is_picture, files_apart_from(output.folder, source))
    pictures = [path for path in every if path.parent.resolve() / path.name not in taken]
    require(pictures, f"{source}: expected pictures, found none")
    output.guard.protect(lambda: [*pictures, *answers])
    pairs = _matched(source, pictures, folder, answers)
    require(
        pairs,
        f"{folder}: expected a {kind} with the name of each picture, such as "
        f"{pictures[0].stem!r}; found {listing((path.name for path in answers), most=3)}",
    )
    used = set(pairs.values())
    _tell_of(f"have no {kind}", [x for x in pictures if x not in pairs], source)
    _tell_of("belong to no picture", [x for x in answers if x not in used], folder)
    return pairs


def stems_of(pictures: Iterable[Path]) -> dict[Path, str]:
    paths = list(pictures)
    return {x: f"images/{stem}" for x, stem in zip(paths, plain_stems(paths), strict=True)}


def _matched(
    source: Path, pictures: Sequence[Path], folder: Path, answers: Sequence[Path]
) -> dict[Path, Path]:
    """Where several have one name, their subfolders decide."""
    exact: dict[str, list[Path]] = {}
    loose: dict[str, list[Path]] = {}
    for path in answers:
        exact.setdefault(stem := path.stem.casefold(), []).append(path)
        loose.setdefault(_AFFIX.sub("", stem), []).append(path)
    namesakes = Counter(path.stem.casefold() for path in pictures)
    pairs, owners = {}, dict[Path, Path]()
    for picture in pictures:
        stem = picture.stem.casefold()
        found = exact.get(picture.name.casefold()) or exact.get(stem) or loose.get(stem, [])
        if len(found) > 1 or namesakes[stem] > 1:
            place = picture.parent.relative_to(source)
            beside = [x for x in found if x.parent == picture.parent]
            alike = beside or [x for x in found if x.parent.relative_to(folder) == place]
            found = alike if alike or namesakes[stem] > 1 else found
        require(len(found) < 2, f"{picture} goes with each of {listing(found)}; keep only one")
        for answer in found:
            owner = owners.setdefault(answer, picture)
            require(owner == picture, f"{answer} goes with both {owner} and {picture}; rename one")
            pairs[picture] = answer
    return pairs


def _tell_of(problem: str, paths: Sequence[Path], folder: Path) -> None:
    if paths:
        names = listing((path.relative_to(folder) for path in paths), most=3)
        message = f"{folder}: {len(paths):,} of its files {problem} and are left out: {names}"
        warnings.warn(message, NnrtWarning, stacklevel=2)


def require_same_proportions(found: tuple[float, float], picture: tuple[int, int]) -> None:
    """To within a pixel of the smaller."""
    error = abs(found[0] * picture[1] - found[1] * picture[0])
    require(
        error < max(*found, *picture),
        f"it is for a picture of {found[0]:g}x{found[1]:g}, but its picture is "
        f"{picture[0]}x{picture[1]} when upright",
    )
