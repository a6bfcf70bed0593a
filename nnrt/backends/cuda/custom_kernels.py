"""The ways to run a product or a convolution with its epilogue."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nnrt.backends.cuda.calls import MAPS, MOST_CELLS, Call, Choice, Epilogue, LibraryWork, Task
from nnrt.backends.cuda.cublas import Gemm, matrix_layout
from nnrt.backends.cuda.cudnn import CudnnConvolution
from nnrt.backends.cuda.free_sizes import is_free
from nnrt.backends.cuda.operands import Matrices
from nnrt.backends.cuda.printing import elementwise_code, stored_slots
from nnrt.backends.cuda.products import Convolution, suits_cudnn
from nnrt.backends.cuda.templates import scratch
from nnrt.backends.cuda.tiles import tiled_call
from nnrt.compiler.kernels import (
    Access,
    Apply,
    EpilogueKernel,
    Expression,
    Incoming,
    Launch,
    MapKernel,
    copy_launch,
)
from nnrt.compiler.memory import View
from nnrt.graph.convolution import Convolve, InputGradient
from nnrt.graph.core import FLOAT32, Constant
from nnrt.graph.sizes import hint_of

_FEW_PRODUCTS = 2**28  # with more, nothing keeps up with the tensor cores

# Gives a view of the result's shape as the library takes it, or None if it cannot.
Fitting = Callable[[View], View | None]
# The result, and then the residual and the bias if the epilogue has them.
_Ends = Sequence[View | None]


def elementwise_call(launch: Launch) -> Call:
    kernel, views = launch.kernel, launch.views
    assert isinstance(kernel, MapKernel)
    kind = MAPS[any(isinstance(term, Apply) for term in kernel.body.terms)]
    code = elementwise_code(kernel, views)
    return Call(kind, code, views, stored_slots(kernel.body), launch.origins, can_share=True)


def custom_task(launch: Launch, cudnn: bool, tensor_cores: bool) -> Task:
    """In order: a library's fused form, the generated kernel, and a library's plain form."""
    kernel = launch.kernel
    assert isinstance(kernel, EpilogueKernel)
    operands = [launch.views[access.slot] for _, access in kernel.operands]
    items, rows, columns, _ = counts = Matrices.of(kernel, launch.views).counts
    copies: list[Call] = []
    work: LibraryWork
    fit: Fitting
    channel_axis = -1
    if isinstance(kernel.op, Convolution):
        op = kernel.op.op
        names = {Convolve: "convolution", InputGradient: "input gradient"}
        name, library = names.get(type(op), "weight gradient"), "cuDNN"
        largest = max(hint_of(math.prod(x)) for x in (kernel.shape, *(x.shape for x in operands)))
        if not (cudnn and suits_cudnn(op) and largest <= MOST_CELLS):
            return tiled_call(launch, f"tiled {name}")
        work = CudnnConvolution(Epilogue(), tensor_cores, op, kernel.op.channels_first)
        fit, channel_axis = _dense, 1 if kernel.op.channels_first else -1
    else:
        name, library = "product", "cuBLAS"
        operands = [_as_matrices(view, launch, copies) for view in operands]
        work, fit = Gemm(Epilogue(), tensor_cores), partial(_by_rows, (items, rows, columns))

    def by_library(epilogue: Epilogue, views: _Ends) -> list[Call]:
        given = [*operands, *filter(None, views)]
        fused = replace(work, epilogue=epilogue)
        return [*copies, Call(f"{library} {name}{epilogue}", fused, given, [2], launch.origins)]

    options: list[list[Call]] = []
    epilogue, ends = _library_epilogue(launch, fit, channel_axis) or (Epilogue(), [])
    if ends and work.supports(epilogue):
        options.append(by_library(epilogue, ends))
    if not options or any(epilogue):
        result = scratch(kernel.shape, operands[0].buffer.dtype)
        plain = by_library(Epilogue(), [fit(result)])
        options.append([*plain, _epilogue_call(launch, result)])
    if _has_free_sizes(launch):  # it takes any size, but its tile suits only the typical one
        options.append([tiled_call(launch, f"tiled {name}")])
    elif not tensor_cores or math.prod(counts) <= _FEW_PRODUCTS:
        tiled = [tiled_call(launch, f"tiled {name}")]
        options.insert(len(options) if tensor_cores else int(len(options[0]) == 1), tiled)
    return Choice(options)


def _has_free_sizes(launch: Launch) -> bool:
    return any(is_free(*view.shape, *view.strides) for view in launch.views)


def _dense(view: View) -> View | None:
    return view if view.is_dense else None


def _by_rows(shape: tuple[int, int, int], view: View) -> View | None:
    matrices = view.reshaped(shape)
    layout = matrices and matrix_layout(shape, matrices.strides)
    return matrices if layout and not layout.transposed else None


def _as_matrices(view: View, launch: Launch, copies: list[Call]) -> View:
    """cuBLAS follows only one stride from matrix to matrix, so some operands need a copy."""
    shape = (math.prod(view.shape[:-2]), *view.shape[-2:])
    if (matrices := view.reshaped(shape)) and matrix_layout(shape, matrices.strides):
        return matrices
    dtype, axes = view.buffer.dtype, list(range(len(view.shape)))
    if turned := view.strides[-2] == 1:  # the copy keeps the order that the cells have
        axes[-2:] = axes[:-3:-1]
    source = view.transposed(axes)
    copy = scratch(source.shape, dtype)
    copies.append(elementwise_call(copy_launch(source, copy, launch.origins)))
    matrices = (copy.transposed(axes) if turned else copy).reshaped(shape)
    assert matrices
    return matrices


def _epilogue_call(launch: Launch, result: View) -> Call:
    """The epilogue as a kernel of its own, which reads the library's `result`."""
    assert isinstance(launch.kernel, EpilogueKernel)
    views = [result]

    def moved(access: Access) -> Access:
        if (view := launch.views[access.slot]) not in views:
            views.append(view)
        return replace(access, slot=views.index(view))

    epilogue = launch.kernel.epilogue.mapped(moved)
    load = Access(0, result.strides, result.buffer.dtype)
    terms = tuple(load if isinstance(term, Incoming) else term for term in epilogue.terms)
    kernel = MapKernel(result.shape, Expression(terms, epilogue.stores))
    return elementwise_call(Launch(kernel, views, launch.origins))


def _library_epilogue(
    launch: Launch, fit: Fitting, channel_axis: int
) -> tuple[Epilogue, _Ends] | None:
    """The epilogue as the libraries know it, if it is such."""
    assert isinstance(launch.kernel, EpilogueKernel)
    terms, stores = launch.kernel.epilogue.terms, launch.kernel.epilogue.stores
    if len(stores) != 1 or stores[0].accumulate:
        return None

    def operands(index: int, name: str) -> Sequence[int]:
        term = terms[index]
        is_it = isinstance(term, Apply) and (term.op.name, term.op.dtype) == (name, FLOAT32)
        return term.operands if isinstance(term, Apply) and is_it else ()

    def addends(index: int) -> list[int]:
        return [x for part in operands(index, "add") for x in addends(part)] or [index]

    last, relu, keeps_nan = stores[0].term, False, False
    if pair := operands(last, "maximum"):
        relu, keeps_nan = True, isinstance(terms[pair[0]], Constant)
        floor, last = terms[pair[not keeps_nan]], pair[keeps_nan]
        if not isinstance(floor, Constant) or any(floor.data):
            return None
    parts = [terms[index] for index in addends(last)]
    added = [launch.views[part.slot] for part in parts if isinstance(part, Access)]
    if sum(isinstance(part, Incoming) for part in parts) != 1 or len(added) != len(parts) - 1:
        return None
    if not (result := fit(launch.views[stores[0].access.slot])):
        return None
    biases = [bias for view in added if (bias := _as_bias(view, result, channel_axis))]
    residuals = [fit(view) for view in added if not _as_bias(view, result, channel_axis)]
    if len(biases) > 1 or len(residuals) > 1 or not all(residuals):
        return None
    return Epilogue(bool(residuals), bool(biases), relu, keeps_nan), [result, *residuals, *biases]


def _as_bias(view: View, result: View, axis: int) -> View | None:
    """If it has one cell for each index of that axis of the result."""
    width, fitted = result.shape[axis], view.reshaped(result.shape)
    if not fitted:
        return None
    steps = list(fitted.strides)
    if (steps.pop(axis) != 1 and width != 1) or any(step != 0 for step in steps):
        return None
    return View(view.buffer, (width,), (1,), view.offset)
