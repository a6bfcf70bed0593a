"""What the `onnx` package knows of the standard: its messages, and its operators' schemas.

Importing that package can take longer than translating a model, so most loads do without it.
"""

import functools
import importlib
import json
import subprocess
import sys
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from nnrt.base import cache
from nnrt.base.processes import NO_WINDOW, own_python
from nnrt.exchange.onnx_import import schemas

__all__ = ["Catalog", "catalog", "messages"]


def _messages() -> ModuleType:
    """Run only their file, outside `sys.modules`. Protobuf gives `onnx` the same classes later."""
    package = None if "onnx" in sys.modules else find_spec("onnx")
    folders = package.submodule_search_locations if package else None
    spec = PathFinder.find_spec("onnx.onnx_ml_pb2", folders) if folders else None
    if not (spec and spec.loader):
        return importlib.import_module("onnx")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


if TYPE_CHECKING:
    import onnx as messages
else:
    messages = _messages()


class Catalog(NamedTuple):
    newest_opset: int
    versions: schemas.Versions


@functools.cache
def catalog() -> Catalog:
    files = sorted(Path(messages.__file__ or "").parent.glob("onnx_cpp2py_export.*"))
    files = [x for x in files if x.name.endswith(tuple(EXTENSION_SUFFIXES))]
    if "onnx" in sys.modules or not files:  # whoever imported it may have registered more schemas
        return _collect()
    key = cache.key_for(
        "schemas", [(str(x), x.stat().st_size, x.stat().st_mtime_ns) for x in files]
    )
    if not (content := cache.fetch(key)):
        cache.keep(
            key, content := _from_another_process(files[0]) or json.dumps(_collect()).encode()
        )
    return Catalog(*json.loads(content))


def _from_another_process(library: Path) -> bytes | None:
    """Loaded here without its package, the library would spoil a later `import onnx`."""
    if not (python := own_python()):
        return None
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        command = [python, "-I", "-S", schemas.__file__, str(library)]
        done = subprocess.run(
            command, capture_output=True, check=True, timeout=60, creationflags=NO_WINDOW
        )
        return json.dumps(json.loads(done.stdout)).encode()
    return None


def _collect() -> Catalog:
    from onnx.onnx_cpp2py_export import defs

    return Catalog(*schemas.collect(defs))
