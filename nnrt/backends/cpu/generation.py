"""Which nodes have generated kernels, and compiling those that the cache lacks."""

import itertools
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, cast

from nnrt.backends.cpu import compiler
from nnrt.backends.cpu.amx import AmxProduct
from nnrt.backends.cpu.amx_kernel import emit_amx_product
from nnrt.backends.cpu.attention.kernels import (
    emit_attention,
    emit_attention_gradients,
    emit_normalizers,
)
from nnrt.backends.cpu.attention.primitives import Attention, AttentionGradients, Normalizers
from nnrt.backends.cpu.executable import Code, Work
from nnrt.backends.cpu.expressions import KernelCode
from nnrt.backends.cpu.gather_kernel import FusedGather, emit_gather
from nnrt.backends.cpu.ir import module_source
from nnrt.backends.cpu.map_kernel import emit_map
from nnrt.backends.cpu.pairing import BalancedColumns, BalancedRows, PairedProduct
from nnrt.backends.cpu.pairing_kernels import (
    emit_balanced_columns,
    emit_balanced_rows,
    emit_paired_product,
)
from nnrt.backends.cpu.pool import pool_key
from nnrt.backends.cpu.pool_code import pool_source
from nnrt.backends.cpu.product_kernel import emit_product
from nnrt.backends.cpu.row_chains import emit_row_chain
from nnrt.backends.cpu.small_groups import LaneConvolve, emit_lane_convolve
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiled_product import TiledProduct
from nnrt.backends.cpu.vector_math import ELEMENTS, has_vector_form
from nnrt.backends.cpu.winograd_kernels import emit_winograd, emit_winograd_gradient
from nnrt.backends.cpu.winograd_primitives import WinogradConvolve, WinogradWeightGradient
from nnrt.backends.cpu.workers import Workers
from nnrt.base import cache
from nnrt.base.arrays import ceil_div
from nnrt.base.progress import report_progress
from nnrt.compiler.driver import dump
from nnrt.compiler.kernels import CustomKernel, EpilogueKernel, Kernel, MapKernel, RowChain
from nnrt.graph.core import FLOAT32, INT32, Node
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reduce
from nnrt.graph.sizes import is_symbolic, symbols_in
from nnrt.graph.substitution import sizes_in
from nnrt.graph.views import Place
from nnrt.graph.windows import OverlapAdd

_MODULE_KERNELS = 6  # in one module, which is what a worker compiles at a time
_KERNELS_WORTH_WORKERS = 32  # one with free sizes counts twice
_GENERATORS: dict[type[CustomKernel], Callable[[KernelCode, EpilogueKernel, Target], Work]] = {
    TiledProduct: emit_product,
    AmxProduct: emit_amx_product,
    PairedProduct: emit_paired_product,
    BalancedRows: emit_balanced_rows,
    BalancedColumns: emit_balanced_columns,
    FusedGather: emit_gather,
    LaneConvolve: emit_lane_convolve,
    Attention: emit_attention,
    AttentionGradients: emit_attention_gradients,
    Normalizers: emit_normalizers,
    WinogradConvolve: emit_winograd,
    WinogradWeightGradient: emit_winograd_gradient,
}


def has_kernel(node: Node) -> bool:
    if isinstance(node.op, Reduce):
        return node.output.dtype in (FLOAT32, INT32)
    if isinstance(node.op, Elementwise) and not has_vector_form(node.op):
        return False
    typed = all(value.dtype in ELEMENTS for value in (*node.inputs, *node.outputs))
    return typed and isinstance(node.op, Elementwise | Place | OverlapAdd | CustomKernel)


class _Compiled(NamedTuple):
    """A kernel's entry in the cache."""

    module: str  # the key of the object that holds it
    name: str
    work: Work


def machine_code(
    kernels: Collection[Kernel], target: Target, workers: Workers
) -> tuple[Code, list[Work]]:
    """The code and the work of each kernel. Only those that the cache lacks are compiled."""
    dump("kernels.ll", lambda: whole_source(kernels, target))
    dump("kernels.s", lambda: compiler.assembly(whole_source(kernels, target), target))
    identity = cache.key_for(target.identity)
    keys = [cache.key_for("kernel", identity, kernel) for kernel in kernels]
    found, objects = dict[str, _Compiled](), dict[str, bytes]()
    for key in keys:
        if entry := cache.fetch(key):
            compiled = cast(_Compiled, pickle.loads(entry))
            if code := objects.get(compiled.module) or cache.fetch(compiled.module):
                found[key], objects[compiled.module] = compiled, code
    missing = [(key, kernel) for key, kernel in zip(keys, kernels, strict=True) if key not in found]

    # Neighbours are alike in size, so modules take every nth kernel.
    count = ceil_div(len(missing), _MODULE_KERNELS)
    groups = [dict(missing[start::count]) for start in range(count)]
    modules = {cache.key_for("module", *group): group for group in groups}
    sources = (_source(module, group, target, found) for module, group in modules.items())
    effort = sum(1 + is_symbolic(kernel.shape) for _, kernel in missing)
    if effort >= _KERNELS_WORTH_WORKERS or (workers.started and len(modules) > 2):
        workers.start()
    # The pool's code goes along, or this process would have to load LLVM just for that.
    takes_pool = bool(missing) and workers.started and not cache.fetch(pool_key(target))
    codes = workers.compile(itertools.chain(sources, map(pool_source, [target] * takes_pool)))
    done = 0
    if missing:
        report_progress("Compiling kernels", done, len(missing))
    for (module, group), code in zip(modules.items(), codes, strict=False):
        objects[module] = code
        cache.keep(module, code)
        for key in group:
            cache.keep(key, pickle.dumps(found[key]))
        report_progress("Compiling kernels", done := done + len(group), len(missing))
    for code in codes:
        cache.keep(pool_key(target), code)
    return Code(list(objects.values()), [found[key].name for key in keys]), [
        found[key].work for key in keys
    ]


def whole_source(kernels: Iterable[Kernel], target: Target) -> str:
    return _source("", {str(n): kernel for n, kernel in enumerate(kernels)}, target, {})


def _source(
    module: str, kernels: Mapping[str, Kernel], target: Target, found: dict[str, _Compiled]
) -> str:
    """One module. Each kernel is noted in `found`, by its key."""
    functions: list[KernelCode] = []
    for number, (key, kernel) in enumerate(kernels.items()):
        slots = 1 + max((access.slot for access in kernel.accesses()), default=-1)
        name = f"kernel{number}_{module[:24]}"  # a program may hold one kernel in two modules
        functions.append(code := KernelCode(name, slots, sorted(symbols_in(sizes_in(kernel)))))
        if isinstance(kernel, MapKernel):
            work = emit_map(code, kernel, target)
        elif isinstance(kernel, RowChain):
            work = emit_row_chain(code, kernel, target)
        else:
            work = _GENERATORS[type(kernel.op)](code, kernel, target)
        found[key] = _Compiled(module, name, work)
    return module_source(functions)
