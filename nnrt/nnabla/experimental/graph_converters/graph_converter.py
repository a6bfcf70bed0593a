"""The walk that copies a graph, and asks a modifier at each function."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnrt.base.arrays import Array
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.function import _PythonCall
from nnrt.nnabla.graph import modes, passes
from nnrt.nnabla.graph.calls import BuiltIn, SharedReshape
from nnrt.nnabla.graph.nodes import Function, Node
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.parameter import get_parameter, get_parameter_or_create, get_parameters

__all__ = ["FunctionModifier", "GraphConverter"]


class FunctionModifier:
    """Derive from it, and write `modify`. A `Sink` reads the outputs of the graph that it sees."""

    _readers: Mapping[Variable, Sequence[Function]]  # in that graph, in running order

    def modify(self, f: Function, inputs: list[Variable]) -> Any:
        """What takes the place of `f`, whose inputs have become `inputs`. None copies it."""

    def get_parameter_scope(self, v: Variable) -> str:
        """It is empty for a variable that is not in the current table."""
        return parameter_name(v).rpartition("/")[0]

    def _start(self, functions: Sequence[Function]) -> None:
        """Called before each graph."""

    def __finish__(self) -> None:
        """Called after each graph."""

    def _replacements(self) -> Mapping[Variable, Variable]:
        """For the inputs of the graph."""
        return {}

    def _call_function(
        self, type_name: str, inputs: Sequence[Variable], args: Mapping[str, Any]
    ) -> Any:
        return apply(type_name, *inputs, **args)

    def _modify_as_same(self, f: Function, inputs: Sequence[Variable], **changes: Any) -> Any:
        if isinstance(f, _PythonCall):
            return copy.copy(f._own)(*inputs)
        if not isinstance(f, BuiltIn):
            raise UsageError(f"cannot convert {f.name}; convert a graph first, then call nn.grad")
        y = apply(f.name, *inputs, count=len(f.storages), **{**f.settings, **changes})
        for old, new in zip(f.outputs, _as_list(y), strict=True):
            is_written = old._storage.data.is_state and not isinstance(f, SharedReshape)
            if is_written and new.shape == old.shape:  # as the `W_q` of a quantized layer is
                new.data = old.data
            if old._node.stated_need is not None:
                new.need_grad = old.need_grad
            new.name, new.persistent = old.name, old.persistent
        return y

    def _sole_source(self, old: Variable, new: Variable, *kinds: str) -> Function | None:
        """The function that gives `new`, if it is of these kinds and nothing else needs it."""
        source = new.parent
        is_alone = source and len(source.storages) == len(self._readers[old]) == 1
        return source if source and is_alone and source.name in kinds else None


class GraphConverter:
    """It applies its modifiers one after the other. They may be in nested lists."""

    def __init__(self, modifiers: Any = ()) -> None:
        self._modifiers = list(_flattened(modifiers))

    def convert(self, o: Variable | Sequence[Variable]) -> Any:
        """The new output, or for several a list of them. What is not changed is shared."""
        outputs = _as_list(o)
        with modes.define_by_run.turned(False):
            for modifier in self._modifiers:
                outputs = _converted(outputs, modifier)
        return outputs[0] if isinstance(o, Variable) else outputs


def _converted(outputs: Sequence[Variable], modifier: FunctionModifier) -> list[Variable]:
    end = apply("Sink", *outputs)
    functions, copies = passes.in_order([end._node]), dict[Node, Variable]()
    modifier._readers = readers = defaultdict[Variable, list[Function]](list)
    for f in functions:
        for x in f.inputs:
            readers[x].append(f)
    modifier._start(functions)
    replacements = modifier._replacements()
    for f in functions:
        inputs = [copies.get(x._node) or replacements.get(x, x) for x in f.inputs]
        made = modifier.modify(f, inputs)
        results = _as_list(modifier._modify_as_same(f, inputs) if made is None else made)
        if not all(isinstance(y, Variable) for y in results):
            raise UsageError(f"modify must return variables or None, found {made!r}")
        if any(readers[y] for y in f.outputs[len(results) :]):
            raise UsageError(f"each output of {f.name} that is used needs one in its place")
        copies.update(zip((y._node for y in f.outputs), results, strict=False))
        if f.after and made is None:
            results[0].parent.after = [copies[x]._node for x in f.after]
    modifier.__finish__()
    found: list[Variable] = results[0].parent.inputs
    return found


def _as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _flattened(modifiers: Any) -> Iterator[FunctionModifier]:
    if isinstance(modifiers, FunctionModifier):
        yield modifiers
    else:
        for each in modifiers:
            yield from _flattened(each)


def parameter_name(x: Variable) -> str:
    return next((key for key, each in get_parameters(grad_only=False).items() if each == x), "")


def derived(name: str, source: Variable, values: Array, need_grad: bool) -> Variable:
    """A parameter that starts as `values`, which were computed from `source`.

    Graphs that share `source` share it too, and one that was loaded from a file is used as it is.
    If the name stands for something else, it gets a number.
    """
    origin = source, hash(values.tobytes())
    for count in itertools.count(1):
        key = name if count == 1 else f"{name}-{count}"
        found = get_parameter(key) or get_parameter_or_create(key, None, values, need_grad)
        if found.shape == values.shape and vars(found).setdefault("_origin", origin) == origin:
            break
    return found if found.need_grad == need_grad else found.get_unlinked_variable(need_grad)


def derived_beside(source: Variable, name: str, values: Array, need_grad: bool) -> Variable:
    """In the scope of `source`."""
    return derived(f"{parameter_name(source).rpartition('/')[0]}/{name}", source, values, need_grad)


__getattr__ = missing_names(__name__)
