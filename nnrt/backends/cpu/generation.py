"""Which nodes have generated kernels, and one module with the code of them all."""

from collections.abc import Callable, Mapping, Sequence

from nnrt.backends.cpu.expressions import KernelCode, Work
from nnrt.backends.cpu.gather_kernel import FusedGather, emit_gather
from nnrt.backends.cpu.ir import module_source
from nnrt.backends.cpu.map_kernel import emit_map
from nnrt.backends.cpu.product_kernel import emit_product
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiling import TiledProduct
from nnrt.backends.cpu.vector_math import ELEMENTS, has_vector_form
from nnrt.backends.cpu.winograd import WinogradConvolve, WinogradWeightGradient
from nnrt.backends.cpu.winograd_kernels import emit_winograd, emit_winograd_gradient
from nnrt.backends.kernels import Head, HeadKernel, Kernel, Launch, MapKernel, Step, leaf_steps
from nnrt.graph.core import FLOAT32, INT32, Node
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reduce
from nnrt.graph.views import Place
from nnrt.graph.windows import OverlapAdd

_HEADS: dict[type[Head], Callable[[KernelCode, HeadKernel, Target], Work]] = {
    TiledProduct: emit_product,
    FusedGather: emit_gather,
    WinogradConvolve: emit_winograd,
    WinogradWeightGradient: emit_winograd_gradient,
}


def has_kernel(node: Node) -> bool:
    if isinstance(node.op, Reduce):
        return node.output.dtype in (FLOAT32, INT32)
    if isinstance(node.op, Elementwise) and not has_vector_form(node.op):
        return False
    typed = all(value.dtype.name in ELEMENTS for value in (*node.inputs, *node.outputs))
    return typed and isinstance(node.op, Elementwise | Place | OverlapAdd | Head)


def distinct_kernels(steps: Sequence[Step]) -> dict[Kernel, int]:
    """Each with its number of pointers."""
    return {step.kernel: len(step.views) for step in leaf_steps(steps) if isinstance(step, Launch)}


def generate(kernels: Mapping[Kernel, int], target: Target) -> tuple[str, dict[str, Work]]:
    """The module's source, and the work of each kernel by its name there, in order."""
    functions: list[KernelCode] = []
    work: dict[str, Work] = {}
    for kernel, slots in kernels.items():
        code = KernelCode(f"kernel{len(work)}", slots)
        if isinstance(kernel, MapKernel):
            work[code.name] = emit_map(code, kernel, target)
        else:
            work[code.name] = _HEADS[type(kernel.op)](code, kernel, target)
        functions.append(code)
    return module_source(functions), work
