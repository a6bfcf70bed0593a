"""Kernels that turn free sizes into values. With numbers, those are constants."""

from nnrt.backends.cuda.printing import Writer
from nnrt.backends.cuda.templates import KernelCall
from nnrt.compiler import printer
from nnrt.compiler.memory import View
from nnrt.graph.core import SizeValue
from nnrt.graph.indices import Arange


def count(op: Arange | SizeValue, y: View) -> list[KernelCall]:
    cells = op.count if isinstance(op, Arange) else 1
    writer = Writer([y], [0], cells)
    writer.index = "long long"  # a size may be far larger than any buffer
    launch = writer.one_thread_each(cells)
    number = "i" if isinstance(op, Arange) else writer.number(op.size)
    value = printer.stored(f"({printer.register_type(op.dtype)}){number}", op.dtype)
    writer.lines.append(f"p0[i] = {value};")
    return [(writer.finish(*launch), [y])]
