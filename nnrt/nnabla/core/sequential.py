"""`Sequential`: modules in a row."""

from typing import Any

from nnrt.nnabla.core.module import Module
from nnrt.nnabla.errors import UsageError, missing_names


class Sequential(Module):
    """Each layer is a module, or a pair of a name and a module. It gets the last one's results."""

    def __init__(self, *args: Module | tuple[str, Module]) -> None:
        for position, layer in enumerate(args):
            name, module = layer if isinstance(layer, tuple) else (None, layer)
            if not isinstance(module, Module):
                raise TypeError(f"layer {position} of a Sequential is no nn.Module, but {module!r}")
            if (name := name or f"{module.name}_{position}") in self.submodules:
                raise UsageError(f"two layers of a Sequential have the name {name!r}")
            self.submodules[name] = module

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Every layer gets the `kwargs`."""
        result = args[0] if len(args) == 1 else args
        for module in self.submodules.values():
            result = module(*args, **kwargs)
            args = result if isinstance(result, tuple) else (result,)
        return result


__getattr__ = missing_names(__name__)
