"""Writing a model in the format that an extension names."""

import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from nnrt.base.errors import located, require
from nnrt.base.files import PathLike
from nnrt.exchange.jobs import Options, Report
from nnrt.runtime.contents import Contents


class _Target(NamedTuple):
    write: Callable[[Contents, Path, Options], Report]
    options: tuple[str, ...] = ()  # those that it takes, besides the common ones


def _native(contents: Contents, path: Path, options: Options) -> Report:
    contents.write(path)
    return Report(path.suffix[1:].lower(), [os.fspath(path)])


_COMMON = ("executor", "network", "inference_only", "fold", "verify")
_TARGETS = {
    **dict.fromkeys((".nnp", ".nntxt", ".prototxt", ".protobuf"), _Target(_native)),
    **dict.fromkeys((".h5", ".npz", ".safetensors"), _Target(_native)),
}


def export(contents: Contents, path: PathLike, options: Options) -> Report:
    """Write `path`, or refuse and leave it as it was. `contents` does not change."""
    path = Path(path)
    extension = path.suffix.lower()
    with located(path):
        require(
            extension in _TARGETS,
            f"expected a model file ending in {', '.join(_TARGETS)}; found {path.suffix!r}",
        )
        target = _TARGETS[extension]
        for option in fields(options):
            require(
                option.name in (*_COMMON, *target.options)
                or getattr(options, option.name) == option.default,
                f"{option.name.replace('_', ' ')} does not apply to a {extension} file",
            )
    return target.write(contents, path, options)
