"""Downloads that are kept in the folder where nnabla keeps them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from nnrt.base.errors import NnrtError
from nnrt.base.files import PathLike, atomic_write
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.logger import logger

_BLOCK = 2**18
_SECONDS_OF_SILENCE = 120


def get_data_home() -> str:
    """`~/nnabla_data`, or one in the working folder if the home is the root, as in containers."""
    home = Path.home()
    folder = Path("nnabla_data") if home == home.parent else home / "nnabla_data"
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def download(
    url: str,
    output_file: PathLike | None = None,
    open_file: bool = True,
    allow_overwrite: bool = False,
) -> BinaryIO | None:
    """Fetch `url` unless its file is there already. A download that breaks off leaves no file."""
    name = url.rpartition("/")[2]
    if output_file is None and not name:
        raise UsageError(f"{url} does not end in the name of a file; give `output_file`")
    path = Path(get_data_home(), name) if output_file is None else Path(output_file)
    if allow_overwrite or not path.exists():
        _fetch(url, path)
    else:
        logger.info("Using %s. Delete it to download it again.", path)
    return path.open("rb") if open_file else None


def _fetch(url: str, path: Path) -> None:
    from urllib.request import urlopen

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    logger.info("Downloading %s to %s.", url, path)
    try:
        response = urlopen(url, timeout=_SECONDS_OF_SILENCE)
    except OSError as error:  # programs catch urllib's own errors to try a mirror
        error.add_note(f"Cannot download {url}. If you have the file, copy it to {path}.")
        raise
    path.parent.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    with response, atomic_write(path) as file, bar:
        task = bar.add_task(escape(path.name), total=getattr(response, "length", None))
        for block in _blocks(response, url):
            file.write(block)
            bar.advance(task, len(block))


def _blocks(response: Any, url: str) -> Iterator[bytes]:
    from http.client import HTTPException

    try:
        while block := response.read(_BLOCK):
            yield block
    except (OSError, HTTPException) as error:
        raise NnrtError(f"the download of {url} broke off ({error}); try again") from error
    if missing := getattr(response, "length", None):
        raise NnrtError(f"the download of {url} broke off {missing:,} bytes early; try again")


__getattr__ = missing_names(__name__)
