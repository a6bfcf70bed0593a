"""What the `onnx` package knows of the standard: its messages, and its operators' schemas.

Importing that package can take longer than translating a model, so most loads do without it.
"""

import functools
import importlib
import json
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from nnrt.base import cache

__all__ = ["Catalog", "body_versions", "catalog", "messages"]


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
    """A version of an operator is its first opset, whether it has a body, and its defaults."""

    newest_opset: int
    versions: dict[str, dict[str, list[tuple[int, bool, list[str]]]]]  # by domain and kind


@functools.cache
def catalog() -> Catalog:
    """The defaults are `AttributeProto` messages, in hexadecimal."""
    files = sorted(Path(messages.__file__ or "").parent.glob("onnx_cpp2py_export.*"))
    if "onnx" in sys.modules or not files:  # whoever imported it may have registered more schemas
        return _collect()
    key = cache.key_for(
        "schemas", [(str(x), x.stat().st_size, x.stat().st_mtime_ns) for x in files]
    )
    if content := cache.fetch(key):
        return Catalog(*json.loads(content))
    cache.keep(key, json.dumps(found := _collect()).encode())
    return found


def _collect() -> Catalog:
    import onnx

    found = Catalog(onnx.defs.onnx_opset_version(), {})
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda x: x.since_version):
        stated = (x.default_value for x in schema.attributes.values())
        defaults = [x.SerializeToString().hex() for x in stated if x.type]
        versions = found.versions.setdefault(schema.domain, {}).setdefault(schema.name, [])
        versions.append((schema.since_version, bool(body_versions(schema)), defaults))
    return found


def body_versions(schema: Any) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
