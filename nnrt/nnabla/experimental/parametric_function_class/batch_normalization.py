"""Batch normalization as an object."""

from collections.abc import Sequence
from typing import Any

from nnrt.nnabla import functions as F
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.experimental.parametric_function_class.module import Module, new_parameter
from nnrt.nnabla.parametric_functions.weights import (
    ONES,
    ZEROS,
    Inits,
)


class BatchNormalization(Module):
    """For inputs with `n_dims` axes. A call with `test` uses the running statistics."""

    def __init__(
        self,
        n_features: int,
        n_dims: int,
        axes: Sequence[int] = (1,),
        decay_rate: float = 0.9,
        eps: float = 1e-05,
        batch_stat: bool = True,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Inits = None,
    ) -> None:
        if len(axes) != 1:
            raise UsageError(f"expected one axis for the {n_features} features, found {axes}")
        shape, inits = [1] * n_dims, param_init or {}
        shape[axes[0]] = n_features
        self.beta = new_parameter("beta", shape, inits.get("beta", ZEROS), not fix_parameters)
        self.gamma = new_parameter("gamma", shape, inits.get("gamma", ONES), not fix_parameters)
        self.mean = new_parameter("mean", shape, inits.get("mean", ZEROS), False)
        self.var = new_parameter("var", shape, inits.get("var", ONES), False)
        self.axes, self.decay_rate, self.eps = axes, decay_rate, eps
        self.batch_stat, self.output_stat = batch_stat, output_stat

    def __call__(self, inp: Variable, test: bool = False) -> Any:
        return F.batch_normalization(
            inp, self.beta, self.gamma, self.mean, self.var, self.axes, self.decay_rate, self.eps,
            self.batch_stat and not test, self.output_stat,
        )  # fmt: skip


class _OfFixedRank(BatchNormalization):
    _rank: int

    def __init__(self, n_features: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(n_features, self._rank, *args, **kwargs)


class BatchNorm1d(_OfFixedRank):
    _rank = 3


class BatchNorm2d(_OfFixedRank):
    _rank = 4


class BatchNorm3d(_OfFixedRank):
    _rank = 5


__getattr__ = missing_names(__name__)
