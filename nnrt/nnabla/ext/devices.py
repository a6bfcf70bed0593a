"""What the modules of the three kinds of device have in common."""

from typing import Any

from nnrt.base.errors import NnrtError
from nnrt.nnabla.context import Context, own_name
from nnrt.nnabla.engine.scheduler import backend_of, flush
from nnrt.nnabla.errors import ExtensionError


def opened(kind: str, device_id: Any, type_config: str) -> Context:
    ctx = Context([f"{kind}:{type_config}"], device_id=device_id or "0")
    name = own_name(ctx)
    if name != "cpu":
        try:
            backend_of(name)
        except NnrtError as error:
            raise ExtensionError(
                f"{error}. Set NNRT_NNABLA_CONTEXT=cpu to run this program without a GPU"
            ) from None
    return ctx


def synchronize(device_id: Any = None, **_: Any) -> None:
    """Do all the work that has been put off."""
    flush()


def clear_memory_cache() -> None:
    """There is no such cache: each program has its memory planned ahead."""


def require_gpu() -> None:
    """It opens no device, as the program has yet to say which."""
    from nnrt.backends.cuda import libraries

    if not (libraries.has_driver() and libraries.has_cupy()):
        opened("cuda", "0", "float")
