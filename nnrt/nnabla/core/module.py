"""`Module`: a part of a network, with a table of parameters of its own."""

import functools
import inspect
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Self

import nnrt.nnabla as nn
from nnrt.nnabla import parameter
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.graph import modes


class Module:
    """Derive from it, and write `call`. Layers that its methods call keep their parameters in it.

    A module that is assigned to an attribute `a` is a submodule, whose names begin with `@a/`.
    """

    parameter_scope: parameter.Scope
    submodules: OrderedDict[str, "Module"]
    training: bool  # setting it also sets that of each submodule
    _name: str | None = None
    _parent: "Module | None" = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Subclasses do not call `super().__init__`."""
        module = super().__new__(cls)
        vars(module).update(parameter_scope=OrderedDict(), submodules=OrderedDict(), training=True)
        return module

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member):
                setattr(cls, name, _in_own_scope(member))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self!r} must define call")

    def __repr__(self) -> str:
        return type(self).__name__

    def __len__(self) -> int:
        return len(self.submodules)

    def __getattr__(self, name: str) -> Any:
        if name not in self.submodules:
            raise AttributeError(f"{self!r} has no attribute or submodule {name!r}")
        return self.submodules[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module):
            vars(self).pop(name, None)
            vars(value).update(_name=name, _parent=self)
            self.submodules[name] = value
            return
        self.submodules.pop(name, None)
        if name == "name":  # as in nnabla, it renames nothing: saved parameters depend on that
            return
        super().__setattr__(name, value)
        if name == "training":
            for module in self.submodules.values():
                module.training = value

    @property
    def name(self) -> str:
        """That of the attribute that holds it, or else that of its class, in snake case."""
        return self._name or re.sub(r"\B([A-Z])", r"_\1", type(self).__name__).lower()

    @property
    def parent(self) -> "Module | None":
        return self._parent

    def is_root(self) -> bool:
        return self._parent is None

    def get_path_name(self) -> str:
        above = "" if self._parent is None else f"{self._parent.get_path_name()}/"
        return f"{above}@{self.name}"

    def get_parameters(
        self, recursive: bool = True, grad_only: bool = False, memo: set[Variable] | None = None
    ) -> OrderedDict[str, Variable]:
        """Those of submodules come first. One that is shared is listed once, and none in `memo`."""
        found, seen = OrderedDict[str, Variable](), set() if memo is None else memo
        for name, module in self.submodules.items() if recursive else ():
            for key, each in module.get_parameters(True, grad_only, seen).items():
                found[f"@{name}/{key}"] = each
        with parameter.parameter_scope("", self.parameter_scope):
            own = parameter.get_parameters(grad_only=grad_only)
        for key, each in own.items():
            if each not in seen:
                seen.add(each)
                found[key] = each
        return found

    def set_parameter(self, key: str, param: Variable, raise_if_missing: bool = False) -> None:
        """Without `raise_if_missing`, the parameter of a submodule that it lacks is left out."""
        name, _, rest = key[1:].partition("/")
        if not key.startswith("@"):
            with parameter.parameter_scope("", self.parameter_scope):
                parameter.set_parameter(key, param)
        elif not rest:
            raise UsageError(f"{key!r} names a submodule, but no parameter of it")
        elif name in self.submodules:
            self.submodules[name].set_parameter(rest, param, raise_if_missing)
        elif raise_if_missing:
            raise UsageError(
                f"{self!r} has no submodule {name!r} for the parameter {key!r}; "
                "`raise_if_missing=False` leaves such parameters out"
            )

    def set_parameters(
        self, params: Mapping[str, Variable], raise_if_missing: bool = False
    ) -> None:
        """It shares these variables from now on."""
        for key, each in params.items():
            self.set_parameter(key, each, raise_if_missing)

    def update_parameter(self) -> None:
        """Hand to its submodules what has been loaded into its own scope under their names."""
        for name, module in self.submodules.items():
            entries = self.parameter_scope.pop(f"@{name}", {})
            module.set_parameters(parameter.get_parameters(entries, grad_only=False))

    def zero_grad(self) -> None:
        for each in self.get_parameters().values():
            each.grad.zero()

    def save_parameters(self, path: Any, extension: str = ".h5") -> None:
        """`extension` gives the format, if `path` is an open file."""
        nn.save_parameters(path, params=self.get_parameters(), extension=extension)

    def load_parameters(
        self, path: Any, extension: str = ".h5", raise_if_missing: bool = True
    ) -> None:
        """Parameters that it already has are written in place, so graphs and solvers see them."""
        with parameter.parameter_scope("", scope=OrderedDict()):
            nn.load_parameters(path, extension=extension)
            loaded = parameter.get_parameters(grad_only=False)
        present = self.get_parameters()
        known = {k for k, x in loaded.items() if k in present and present[k].shape == x.shape}
        self.set_parameters({k: x for k, x in loaded.items() if k not in known}, raise_if_missing)
        for key in known:
            present[key].d = loaded[key].d


def _in_own_scope(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def scoped(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        with parameter.parameter_scope("", self.parameter_scope), modes.running(self):
            return method(self, *args, **kwargs)

    return scoped


__getattr__ = missing_names(__name__)
