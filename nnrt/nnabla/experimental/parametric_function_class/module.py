"""The base of layers as objects. It is older than `nn.Module`, and names parameters differently."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import nnrt.nnabla as nn
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.parameter import get_parameter_or_create, get_parameters, parameter_scope
from nnrt.nnabla.parametric_functions.weights import Init, Weights, or_default


class Module:
    """Its parameters and its submodules are its attributes."""

    def get_modules(
        self, memo: set["Module"] | None = None, prefix: str = ""
    ) -> Iterator[tuple[str, "Module"]]:
        """Itself and all that it holds, each once, with the path of attributes to it."""
        seen = set() if memo is None else memo
        if self in seen:
            return
        seen.add(self)
        yield prefix, self
        for name, member in vars(self).items():
            if isinstance(member, Module):
                yield from member.get_modules(seen, f"{prefix}/{name}".lstrip("/"))

    def get_parameters(self, grad_only: bool = True) -> OrderedDict[str, Variable]:
        return OrderedDict(
            (f"{path}/{name}", member)
            for path, module in self.get_modules()
            for name, member in vars(module).items()
            if isinstance(member, Variable) and (member.need_grad or not grad_only)
        )

    def save_parameters(self, path: Any, grad_only: bool = False) -> None:
        nn.save_parameters(path, params=self._as_stored(grad_only))

    def load_parameters(self, path: Any) -> None:
        """The file must have every parameter. If it does not, none is changed."""
        with parameter_scope("", scope=OrderedDict()):
            nn.load_parameters(path)
            loaded = get_parameters(grad_only=False)
        own = self._as_stored(grad_only=False)
        for key, x in own.items():
            if key not in loaded or loaded[key].shape != x.shape:
                raise UsageError(f"{path} has no parameter {key!r} of shape {x.shape}")
        for key, x in own.items():
            x.d = loaded[key].d

    def _as_stored(self, grad_only: bool) -> dict[str, Variable]:
        """The names of its own parameters begin with a slash, which no name in a file does."""
        return {key.lstrip("/"): x for key, x in self.get_parameters(grad_only).items()}


def new_parameter(name: str, shape: Sequence[int], init: Init, need_grad: bool) -> Variable:
    """One that is in no table."""
    with parameter_scope("", scope={}):
        return get_parameter_or_create(name, shape, init, need_grad)


class Weighted(Module):
    """A layer with a weight `W` and perhaps a bias `b`."""

    def __init__(self, own: Weights, w_init: Init, b_init: Init, with_bias: bool) -> None:
        is_trained = not own.is_fixed
        self.W = new_parameter("W", own.shape, or_default(w_init, own.glorot()), is_trained)
        self.b = new_parameter("b", own.bias_shape, b_init, is_trained) if with_bias else None


__getattr__ = missing_names(__name__)
