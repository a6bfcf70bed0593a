"""Constants and prototypes, read from the headers in NVIDIA's wheels."""

import functools
import re
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

FILES = {
    "cudnn": [("cudnn", "cudnn_graph.h")],
    "cublas": [("cublas", "cublas_api.h"), ("cublas", "cublasLt.h"), ("cudart", "library_types.h")],
}


@functools.cache
def text(library):
    paths = (Path(find_nvidia_header_directory(wheel)) / name for wheel, name in FILES[library])
    whole = "".join(path.read_text(encoding="utf-8") for path in paths)
    return re.sub(r"/\*.*?\*/|//[^\n]*|CUDNN_DEPRECATED\w*", "", whole, flags=re.DOTALL)


@functools.cache
def constants(library):
    found = {}
    for body in re.findall(r"enum\s*\w*\s*\{(.*?)\}", text(library), re.DOTALL):
        number = -1
        for name, given in re.findall(r"(\w+)\s*(?:=\s*([^,]+))?(?:,|$)", body):
            plain = re.fullmatch(r"-?\d+", given.strip())
            number = int(given) if plain else None if given or number is None else number + 1
            found[name] = number
    return found


def parameters(library, function):
    """Each parameter's type and name."""
    (listed,) = re.findall(rf"WINAPI\s+{function}\((.*?)\);", text(library), re.DOTALL)
    listed = re.sub(r"(\w+)\[\]", r"* \1", listed)
    parts = (re.sub(r"\bconst\b", "", part).strip() for part in listed.split(",") if part != "void")
    return [(m[1].strip(), m[2]) for m in (re.fullmatch(r"(.*?)(\w+)", part) for part in parts)]
