"""`python -m nnrt.nnabla`: run a program in which `import nnabla` gives this package."""

import importlib
import importlib.util
import runpy
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from nnrt.nnabla.errors import MISSING_LIST, lacks

_USAGE = """usage: python -m nnrt.nnabla SCRIPT [ARGUMENT...]
       python -m nnrt.nnabla -m MODULE [ARGUMENT...]

Runs a program that was written for nnabla on nnrt. No installed package is changed."""
_OURS = {"nnabla": "nnrt.nnabla", "nnabla_ext": "nnrt.nnabla.ext"}


class _Aliases(MetaPathFinder, Loader):
    """Each of nnabla's modules is the very module of ours, so that both names share one state."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, dot, rest = name.partition(".")
        if top not in _OURS:
            return None
        if not importlib.util.find_spec(ours := _OURS[top] + dot + rest):
            raise ModuleNotFoundError(lacks(f"module {name}"), name=name)
        return ModuleSpec(name, self, loader_state=ours)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def main(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help") or list(arguments) == ["-m"]:
        asked = bool(arguments) and arguments[0] != "-m"
        print(_USAGE, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    is_module = arguments[0] == "-m"
    sys.argv = list(arguments[is_module:])
    if not is_module and not Path(sys.argv[0]).exists():
        print(f"there is no script {sys.argv[0]!r}\n\n{_USAGE}", file=sys.stderr)
        return 2
    sys.meta_path.insert(0, _Aliases())
    try:
        if is_module:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.path[: not sys.flags.safe_path] = [str(Path(sys.argv[0]).resolve().parent)]
            runpy.run_path(sys.argv[0], run_name="__main__")
    except ImportError as error:  # Python words the refusal of `from nnabla import name` itself
        if str(error.name).startswith(_OURS["nnabla"]) and MISSING_LIST not in str(error):
            error.add_note(MISSING_LIST)
        raise
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
