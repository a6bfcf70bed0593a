"""`Variable`: a tensor in a graph, with its data and its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array
from nnrt.nnabla._nd_array import NdArray, checked_shape, for_user, write
from nnrt.nnabla.engine.buffers import Buffer
from nnrt.nnabla.errors import GraphError, missing_names
from nnrt.nnabla.graph import passes
from nnrt.nnabla.graph.indexing import stretched, with_item
from nnrt.nnabla.graph.modes import Hook
from nnrt.nnabla.graph.nodes import Function, Node, Storage
from nnrt.nnabla.graph.signatures import apply
from nnrt.nnabla.graph.tensors import Tensor


class Variable(Tensor):
    """Its data and gradient start as zeros. `==` asks whether two share them."""

    __slots__ = ("__dict__", "_node")
    _node: Node
    info: Any = None  # for the user's own notes
    recompute = False  # has no effect: a step's memory is planned as a whole

    def __init__(self, shape: Any = (), need_grad: bool | None = None, info: Any = None) -> None:
        Node(Storage(checked_shape(shape)), need_grad=need_grad).attach(self)
        if info is not None:
            self.info = info

    @classmethod
    def _of(cls, node: Node) -> Variable:
        node.attach(variable := cls.__new__(cls))
        return variable

    @classmethod
    def from_numpy_array(
        cls, data: ArrayLike, grad: ArrayLike | None = None, need_grad: bool | None = None
    ) -> Self:
        """With copies of these."""
        variable = cls((values := np.asarray(data)).shape, need_grad)
        variable.d = values
        if grad is not None:
            variable.g = np.asarray(grad)
        return variable

    def __del__(self) -> None:
        node = getattr(self, "_node", None)
        if node and node.is_disposable and node.storage.data.is_transient:
            node.storage.data.clear()

    def __repr__(self) -> str:
        return f"<Variable({self.shape}, need_grad={self.need_grad}) at {id(self):#x}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and self._storage is other._storage

    def __hash__(self) -> int:
        return hash(self._storage)

    def __reduce__(self) -> str:
        raise TypeError("a variable cannot be copied or pickled, but its `d` can")

    @property
    def _storage(self) -> Storage:  # type: ignore[override]
        return self._node.storage

    @property
    def d(self) -> Array:
        """The data themselves: what is written to this array takes effect."""
        return for_user(self._storage.data.on_loan(), self.shape)

    @d.setter
    def d(self, value: ArrayLike) -> None:
        write(self._storage.data, self.shape, value)

    @property
    def g(self) -> Array:
        """As `d`, for the gradient."""
        return for_user(self._storage.grad.on_loan(), self.shape)

    @g.setter
    def g(self, value: ArrayLike) -> None:
        write(self._storage.grad, self.shape, value)

    @property
    def data(self) -> NdArray:
        return self._as_array(self._storage.data)

    @data.setter
    def data(self, array: NdArray) -> None:
        self._storage.data = self._shared(array, self._storage.data)

    @property
    def grad(self) -> NdArray:
        return self._as_array(self._storage.grad)

    @grad.setter
    def grad(self, array: NdArray) -> None:
        self._storage.grad = self._shared(array, self._storage.grad)

    def _as_array(self, buffer: Buffer) -> NdArray:
        buffer.keep()
        return NdArray._of(Storage(self.shape, buffer))

    def _shared(self, array: NdArray, old: Buffer) -> Buffer:
        if not isinstance(array, NdArray) or array.shape != self.shape:
            raise GraphError(f"expected an NdArray of shape {self.shape}, found {array!r}")
        array._storage.data.is_state |= old.is_state
        return array._storage.data

    @property
    def name(self) -> str:
        return self._node.name

    @name.setter
    def name(self, name: str) -> None:
        self._node.name = name

    @property
    def need_grad(self) -> bool:
        """Unless it is set, whether any input of the parent needs a gradient."""
        return self._node.need_grad

    @need_grad.setter
    def need_grad(self, need_grad: bool) -> None:
        node, need_grad = self._node, bool(need_grad)
        Node.edition += node.need_grad != need_grad
        node.need_grad = node.stated_need = need_grad

    @property
    def persistent(self) -> bool:
        """Whether `clear_buffer` leaves its data and gradient alone."""
        return self._node.is_persistent

    @persistent.setter
    def persistent(self, persistent: bool) -> None:
        self._node.is_persistent = bool(persistent)
        if persistent:
            self._storage.data.keep()

    @property
    def parent(self) -> Function | None:
        return self._node.parent

    @property
    def rank(self) -> int:
        return self.parent.rank + 1 if self.parent else 0

    @property
    def function_references(self) -> list[Function]:
        """The functions that read it."""
        return self._node.functions()

    def apply(self, **kwargs: Any) -> Self:
        """Set these properties, and return the variable."""
        for name, value in kwargs.items():
            setattr(self, name, value)
        return self

    def reset_shape(self, shape: Any, force: bool = False) -> None:
        """With `force`, the size may change too, which loses the data."""
        if math.prod(sizes := checked_shape(shape)) != self.size and not force:
            raise GraphError(f"shape {sizes} has another size than {self.shape}; pass force=True")
        self._storage.resize(sizes)

    def reshape(self, shape: Any, unlink: bool = False) -> Variable:
        """The result shares its data."""
        y: Variable = apply("Reshape", self, shape=shape)
        return y.get_unlinked_variable() if unlink else y

    def get_unlinked_variable(self, need_grad: bool | None = None) -> Variable:
        """The same data and gradient, with no parent."""
        self._storage.data.keep()
        node = Node(self._storage, need_grad=self.need_grad if need_grad is None else need_grad)
        node.name = self.name
        return Variable._of(node)

    unlinked = get_unlinked_variable

    def no_grad(self) -> Self:
        """Cut the whole graph behind it off from gradients."""
        for function in passes.in_order([self._node]):
            for position, x in enumerate(function.nodes):
                if x.parent is None and x.need_grad:
                    function.nodes[position] = Node(x.storage, need_grad=False)
        Node.edition += 1
        passes.in_order([self._node])
        return self

    def rewire_on(self, var: Variable) -> None:
        """What reads this variable reads `var` from now on, which this one becomes."""
        if var.shape != self.shape:
            raise GraphError(f"cannot put shape {var.shape} in the place of {self.shape}")
        old, new = self._node, var._node
        for function in old.functions():
            function.nodes = [new if x is old else x for x in function.nodes]
        new.readers += old.readers
        new.is_disposable, self._node = False, new
        self.persistent = old.is_persistent or new.is_persistent
        Node.edition += 1

    def clear_all_graph_links(self) -> None:
        """Make every variable behind this one, and this one, a leaf that keeps its data."""
        functions = passes.in_order([self._node])
        for node in (y for function in functions for link in function.links if (y := link())):
            if node.is_held:
                node.storage.data.keep()
            node.parent = node.order = None
        Node.edition += 1

    def forward(
        self,
        clear_buffer: bool = False,
        clear_no_need_grad: bool = False,
        function_pre_hook: Hook | None = None,
        function_post_hook: Hook | None = None,
    ) -> None:
        """Compute its data. With `clear_buffer`, those in between may be given up."""
        passes.forward([self._node], clear_buffer, function_pre_hook, function_post_hook)

    def backward(
        self,
        grad: Any = 1,
        clear_buffer: bool = False,
        communicator_callbacks: Any = None,
        function_pre_hook: Hook | None = None,
        function_post_hook: Hook | None = None,
    ) -> None:
        """Add to the gradients of the leaves. With a `grad` of None, its own is sent back."""
        seed = None if grad is None else Buffer(self.shape, is_transient=True)
        if seed and np.isscalar(grad):
            seed.fill(float(grad))  # type: ignore[arg-type]
        elif seed and isinstance(grad, NdArray):
            seed.assign(stretched(grad, self.shape)._storage.term())
        elif seed:
            write(seed, self.shape, grad)
        passes.backward(self._node, seed, clear_buffer, function_pre_hook, function_post_hook)
        callbacks = communicator_callbacks or []
        for finish in callbacks if isinstance(callbacks, Iterable) else [callbacks]:
            finish()

    def visit(self, f: Callable[[Function], object]) -> None:
        """Call `f` with each function behind it, in running order."""
        for function in passes.in_order([self._node]):
            f(function)

    def visit_check(self, f: Callable[[Function], object]) -> bool:
        """As `visit`, until `f` returns something true. Returns whether it did."""
        return any(map(f, passes.in_order([self._node])))

    def __setitem__(self, key: Any, value: Any) -> None:
        value = Variable(value.shape).apply(data=value) if isinstance(value, NdArray) else value
        self._become(with_item(self, key, value, self._own_array()))

    def bool_fill_(self, mask: Variable, value: float) -> Self:
        mask = stretched(mask, self.shape)
        self._become(apply("BoolFill", self, mask, value=value, outputs=[self._own_array()]))
        return self

    masked_fill_ = bool_fill_

    def _own_array(self) -> NdArray | None:
        """A leaf is changed in place, so that data can still be given to it."""
        return None if self.parent else self.data

    def _become(self, other: Variable) -> None:
        self._node._handle, other._node.is_disposable = None, False
        other._node.attach(self)


def forward_all(
    variables: Iterable[Variable],
    clear_buffer: bool = False,
    clear_no_need_grad: bool = False,
    function_pre_hook: Hook | None = None,
    function_post_hook: Hook | None = None,
) -> None:
    """As `Variable.forward`, with what they share computed once."""
    roots = [x._node for x in variables]
    passes.forward(roots, clear_buffer, function_pre_hook, function_post_hook)


Node.new_variable = Variable._of


__getattr__ = missing_names(__name__)
