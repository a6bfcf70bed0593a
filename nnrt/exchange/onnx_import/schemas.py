"""Reading the operators' schemas from the compiled part of `onnx`.

As a script, this takes the path of that part and prints them. It then imports nothing else.
"""

import json
import os
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

# By domain and kind: each version's first opset, whether it has a body, and its defaults.
Versions = dict[str, dict[str, list[tuple[int, bool, list[str]]]]]


def collect(definitions: Any) -> tuple[int, Versions]:
    """Also the newest opset. The defaults are `AttributeProto` messages, in hexadecimal."""
    found: Versions = {}
    for schema in sorted(definitions.get_all_schemas_with_history(), key=lambda x: x.since_version):
        defaults = [x._default_value.hex() for x in schema.attributes.values() if x._default_value]
        versions = found.setdefault(schema.domain, {}).setdefault(schema.name, [])
        versions.append((schema.since_version, bool(body_versions(schema)), defaults))
    return definitions.schema_version_map()[""][1], found


def body_versions(schema: Any) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


if __name__ == "__main__":
    # A wheel for Windows keeps its C++ runtime in a folder that `import onnx` would have added.
    if (
        sys.platform == "win32"
        and (libraries := Path(sys.argv[1]).parent.with_suffix(".libs")).is_dir()
    ):
        os.add_dll_directory(str(libraries))
    spec = spec_from_file_location("onnx_cpp2py_export", sys.argv[1])
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    json.dump(collect(module.defs), sys.stdout)
