"""Choosing a back end by name."""

import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from nnrt.backends.cpu.permission import why_code_cannot_run
from nnrt.base.errors import NnrtError, NnrtWarning, located, require, require_argument, suggestion
from nnrt.base.limits import MAX_THREADS
from nnrt.compiler.program import Backend, Precision
from nnrt.network.description import Description

if TYPE_CHECKING:
    from nnrt.backends.cuda.pipeline import Options

_GPU_KINDS = ("cudnn", "cuda")  # the fastest first
_PRECISIONS: dict[str, Precision] = {
    "float": "float32",  # as nnabla spells it
    "float32": "float32",
    "tf32": "tf32",
    "half": "half",
    "bf16": "bf16",
}
_NAME = re.compile(
    rf"(?:(?P<host>auto|cpu|numpy)|(?P<gpu>cuda|cudnn)(?::(?P<index>[0-9]{{1,4}}))?)"
    rf"(?::(?P<precision>{'|'.join(_PRECISIONS)}))?"
)


class Context(NamedTuple):
    name: str
    backend: Backend
    precision: Precision = "float32"


class Availability(NamedTuple):
    name: str
    works: bool
    detail: str  # what it runs on, or why it cannot and what to do


class Devices(NamedTuple):
    contexts: list[Availability]
    auto: str  # the one that `auto` chooses


def devices() -> Devices:
    """Each context, whether it works here and, if not, why."""
    return Devices(list(_survey()), open_context("auto", None).name)


def open_context(
    name: str,
    threads: int | None,
    recompute: bool = False,
    *,
    precision: str | None = None,
    description: Description | None = None,
) -> Context:
    """A context that is asked for by name never falls back to another.

    `name` may end in a precision. Where none is asked for, a GPU takes that of the `description`.
    """
    require_argument(
        threads is None or 1 <= threads <= MAX_THREADS,
        f"threads must be from 1 to {MAX_THREADS}, found {threads}",
    )
    parts, on_host, on_gpu = _parsed(name, precision, description)
    if on_host == "bf16":
        require(parts["host"] in ("auto", "cpu"), "precision bf16 needs the cpu context")
        return _open_bfloat16(threads, recompute)
    if kind := parts["gpu"]:
        return _open_gpu(kind, parts["index"], on_gpu, recompute)
    if parts["host"] == "auto" and (context := _any_gpu(on_gpu, recompute)):
        return context
    if parts["host"] == "numpy" or (parts["host"] == "auto" and not recompute and avoids_cpu()):
        require(not recompute, "recomputing needs the cpu context; numpy runs the graph as it is")
        require(on_host != "tf32", "tf32 needs the cuda or cudnn context")
        from nnrt.backends.numpy.program import NumpyBackend

        return Context(_label("numpy", on_host), NumpyBackend(on_host == "half"), on_host)
    require(
        on_host == "float32",
        f"precision {on_host} needs the cuda or cudnn context (numpy emulates half); "
        "cpu computes in float32 or bf16",
    )
    from nnrt.backends.cpu.program import CpuBackend

    return Context("cpu", CpuBackend(threads, recompute=recompute))


def avoids_cpu() -> bool:
    """Whether work that may run on either must run on numpy. It warns if so."""
    if reason := why_code_cannot_run():
        warnings.warn(f"using the slow numpy context, because {reason}", NnrtWarning, stacklevel=4)
    return bool(reason)


def _open_bfloat16(threads: int | None, recompute: bool) -> Context:
    from nnrt.backends.cpu.program import CpuBackend

    backend = CpuBackend(threads, recompute=recompute, precision="bf16")
    require(
        backend.target.has("avx512bf16"),
        "precision bf16 needs a processor with AVX-512 BF16, and this one has none; use float32",
    )
    return Context("cpu:bf16", backend, "bf16")


def planned_context(
    name: str, precision: str | None, description: Description
) -> tuple[str, "Options"]:
    """The full name and the options that a GPU context would have. It needs no GPU."""
    from nnrt.backends.cuda.pipeline import Options

    parts, _, on_gpu = _parsed(name, precision, description)
    require(parts["gpu"], f"a plan is for the cuda or cudnn context, found {name!r}")
    require(on_gpu != "bf16", "precision bf16 needs the cpu context")
    return _label(parts["gpu"], on_gpu), Options(parts["gpu"] == "cudnn", on_gpu)


def _parsed(
    name: str, precision: str | None, description: Description | None
) -> tuple[re.Match[str], Precision, Precision]:
    """The parts of the name, and the precision on the host and on a GPU."""
    if not (parts := _NAME.fullmatch(str(name))):
        raise NnrtError(
            f"context {name!r} is not available; choose cpu, numpy, cuda[:N], cudnn[:N] or auto"
            + suggestion(name, ("cpu", "numpy", "cuda", "cudnn", "auto"))
        )
    asked = {_PRECISIONS[each] for each in (precision, parts["precision"]) if each}
    require(len(asked) <= 1, f"context {name!r} contradicts the precision {precision}")
    on_host = next(iter(asked), _PRECISIONS["float32"])
    return parts, on_host, on_host if asked else _hinted_precision(description)


def _survey() -> Iterator[Availability]:
    """Try each context."""
    from nnrt.backends.cpu.pool import usable_cores
    from nnrt.backends.cuda.program import open_gpu

    reason = why_code_cannot_run()
    yield Availability("cpu", not reason, reason or f"generated kernels; cores: {usable_cores()}")
    yield Availability("numpy", True, "the reference; slow")
    for kind in reversed(_GPU_KINDS):
        index, count = 0, 1
        while index < count:
            name = f"{kind}:{index}" if index else kind
            try:
                device = open_gpu(index).device
                count = device.count
                open_context(name, None)
                yield Availability(name, True, device.name)
            except NnrtError as error:
                yield Availability(name, False, str(error).removeprefix(f"context {name!r}: "))
            index += 1


def _hinted_precision(description: Description | None) -> Precision:
    named = description.device.backends if description and description.device else ()
    return "half" if any(f"{kind}:half" in named for kind in _GPU_KINDS) else "float32"


def _label(name: str, precision: Precision) -> str:
    return name if precision == "float32" else f"{name}:{precision}"


def _open_gpu(kind: str, index: str | None, precision: Precision, recompute: bool) -> Context:
    from nnrt.backends.cuda.pipeline import Options
    from nnrt.backends.cuda.program import CudaBackend

    name = kind if index is None else f"{kind}:{int(index)}"
    with located(f"context {name!r}"):
        backend = CudaBackend(int(index or 0), Options(kind == "cudnn", precision, recompute))
    return Context(_label(name, precision), backend, precision)


def _any_gpu(precision: Precision, recompute: bool) -> Context | None:
    from nnrt.backends.cuda import libraries

    if not (libraries.has_driver() and libraries.has_cupy()):
        return None
    context, warning = None, None
    for kind in _GPU_KINDS:
        try:
            context = _open_gpu(kind, None, precision, recompute)
            break
        except NnrtError as error:
            warning = f"auto passes over {'cudnn' if warning is None else 'the GPU'}: {error}"
    if warning:
        warnings.warn(warning, NnrtWarning, stacklevel=4)
    return context
