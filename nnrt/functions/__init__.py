"""The functions that a model file can name, each a short definition over primitives.

Importing a module of this package registers its functions. That takes time, so modules are
imported one by one, until the function that is looked for has appeared.
"""

import importlib
import pkgutil
from collections.abc import Iterator, MutableMapping

from nnrt.functions import registry
from nnrt.functions.registry import Definition, InternalType

_COMMON = ("layers", "activations", "pooling", "losses", "arithmetic", "normalization", "shapes")


def _modules() -> Iterator[str]:
    yield from _COMMON
    yield from (module.name for module in pkgutil.iter_modules(__path__))


class _Functions(MutableMapping[str, Definition]):
    def __init__(self) -> None:
        self._is_complete = False

    def _with(self, name: str | None) -> dict[str, Definition]:
        """The registry, once it has `name` or else everything."""
        for module in () if self._is_complete else _modules():
            if name in registry.FUNCTIONS:
                break
            importlib.import_module(f"{__name__}.{module}")
        else:
            self._is_complete = True
        return registry.FUNCTIONS

    def __getitem__(self, name: str) -> Definition:
        return name.definition if isinstance(name, InternalType) else self._with(name)[name]

    def __setitem__(self, name: str, function: Definition) -> None:
        self._with(None)[name] = function

    def __delitem__(self, name: str) -> None:
        del self._with(name)[name]

    def __iter__(self) -> Iterator[str]:
        """By module, whatever the order that they came in."""
        known = self._with(None)
        return iter(sorted(known, key=lambda name: known[name].definition.__module__))

    def __len__(self) -> int:
        return len(self._with(None))


FUNCTIONS = _Functions()
