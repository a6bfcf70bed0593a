"""One definition, two networks: replaying calls for training or for inference."""

from collections.abc import Sequence

from nnrt.base.errors import require
from nnrt.base.ordering import depth_first
from nnrt.builder.lifting import lifted_gradients
from nnrt.builder.variables import Call, Source, Variable, ancestry, apply, call
from nnrt.graph.core import placeholder

_GRAD, _FROZEN = "grad", "frozen"

_InMode = tuple[Variable, bool]  # whether it is being trained


def grad(y: Variable, wrt: Sequence[Variable]) -> list[Variable]:
    """The gradient of the sum of `y` for each of `wrt`. It can be saved and trained through."""
    return _deferred(_GRAD, [y, *wrt], wrt)


def frozen(x: Variable) -> Variable:
    """`x` as inference computes it, with no gradient to what made it."""
    return _deferred(_FROZEN, [x], [x])[0]


def _deferred(kind: str, inputs: Sequence[Variable], like: Sequence[Variable]) -> list[Variable]:
    """A call that becomes functions only once the mode is known."""
    made = Call(kind, inputs, {})
    made.outputs = outputs = [Variable(made, placeholder(x._value.shape)) for x in like]
    return list(outputs)


def in_mode(roots: Sequence[Variable], training: bool) -> list[Variable]:
    """`roots`, made of the format's functions alone, with one variable for each named source."""
    differentiated = any(x._origin.kind == _GRAD for x in ancestry(roots))
    new: dict[_InMode, Variable] = {}
    named: dict[str, Variable] = {}

    def needs(item: _InMode) -> list[_InMode]:
        origin, mode = item[0]._origin, item[1]
        return [(x, mode and origin.kind != _FROZEN) for x in origin.inputs]

    for item in depth_first([(root, training) for root in roots], needs):
        (x, mode), origin = item, item[0]._origin
        if isinstance(origin, Source):
            new[item] = x if origin.name is None else _shared(named, origin.name, x)
        elif item not in new:
            outputs = _replay(origin, [new[need] for need in needs(item)], mode, differentiated)
            for old, output in zip(origin.outputs, outputs, strict=False):
                output._name = old._name or output._name
                new[old, mode] = output
    return [new[root, training] for root in roots]


def _shared(named: dict[str, Variable], name: str, x: Variable) -> Variable:
    first = named.setdefault(name, x)
    require(
        (first.shape, first._origin.kind) == (x.shape, x._origin.kind),
        f"{name!r} names both {first._origin.kind} of shape {first.shape} and "
        f"{x._origin.kind} of shape {x.shape}",
    )
    return first


def _replay(
    old: Call, inputs: Sequence[Variable], training: bool, differentiated: bool
) -> Sequence[Variable]:
    if old.kind == _GRAD:
        return lifted_gradients(inputs[0], inputs[1:])
    if old.kind == _FROZEN:
        return [apply("Unlink", *inputs)]
    changes = {} if training else old.at_inference
    if changes is None:
        return inputs[:1]
    if old.kind == "Dropout" and differentiated:  # the gradient needs the mask as a variable
        ones = apply("Constant", val=1, shape=inputs[0].shape)
        return [inputs[0] * apply("Dropout", ones, **old.arguments)]
    declared = [y.shape for y in old.outputs]
    made = call(old.kind, inputs, {**old.arguments, **changes}, declared, len(declared), old.types)
    made.is_exact = old.is_exact
    return made.outputs
