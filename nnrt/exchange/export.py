"""Writing a model in the format that an extension names."""

import importlib
import os
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from nnrt.base.errors import import_extra, located, require
from nnrt.base.files import PathLike
from nnrt.exchange.jobs import Options, Report
from nnrt.runtime.contents import Contents

Writer = Callable[[Contents, Path, Options], Report]


class _Target(NamedTuple):
    write: Writer
    options: tuple[str, ...] = ()  # those that it takes, besides the common ones


def _parameters(contents: Contents, path: Path, options: Options) -> Report:
    contents.write(path)
    return Report(path.suffix[1:].lower(), [os.fspath(path)])


def _description(contents: Contents, path: Path, options: Options) -> Report:
    if options.batch_size is not None:
        from nnrt.exchange.pruning import at_batch_size

        contents = at_batch_size(contents, options.batch_size)
    return _parameters(contents, path, options)


def _lazily(module: str, function: str = "write") -> Writer:
    return lambda *job: getattr(importlib.import_module(f"nnrt.exchange.{module}"), function)(*job)


def _onnx(contents: Contents, path: Path, options: Options) -> Report:
    import_extra("onnx", "onnx")
    return _lazily("onnx_export.export")(contents, path, options)


_COMMON = ("executor", "network", "batch_size", "inference_only", "fold", "verify")
_TARGETS = {
    ".onnx": _Target(_onnx, ("opset",)),
    ".c": _Target(_lazily("c.export")),
    ".nnb": _Target(
        _lazily("nnb.export"), ("api_level", "nnb_version", "settings", "default_type")
    ),
    **dict.fromkeys(
        (".yaml", ".yml"), _Target(_lazily("nnb.export", "write_template"), ("default_type",))
    ),
    **dict.fromkeys((".nnp", ".nntxt", ".prototxt", ".protobuf"), _Target(_description)),
    **dict.fromkeys((".h5", ".npz", ".safetensors"), _Target(_parameters)),
}


def export(contents: Contents, path: PathLike, options: Options) -> Report:
    """Write `path`, or refuse and leave it as it was. No stored parameter changes."""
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
    details: dict[str, int | str] = {}
    chosen = options.executor is not None or options.network is not None
    if options.inference_only or options.fold or chosen:
        from nnrt.exchange.folding import folded
        from nnrt.exchange.pruning import for_inference

        contents = for_inference(contents, options.executor, options.network)
        if options.fold:
            contents, details["folded_normalizations"] = folded(contents)
        options = replace(options, executor=None, network=None)  # it is now the only one
    report = target.write(contents, path, options)
    return replace(report, details={**report.details, **details})
