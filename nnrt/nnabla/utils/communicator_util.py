"""The one communicator that a program's parts share."""

from nnrt.base.errors import NnrtError
from nnrt.nnabla.communicators import Communicator
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.logger import logger

_current: Communicator | None = None


def create_communicator(
    ignore_error: bool = False, extension_module: str = "cudnn", type_config: str = "float"
) -> Communicator | None:
    """None if this process is alone. It serves arrays of any context."""
    global _current
    _current, made = None, Communicator()
    try:
        made.init()
    except NnrtError as error:
        if not ignore_error:
            raise
        logger.warning("This process works alone, because %s.", error)
        return None
    _current = made if made.size > 1 else None
    return _current


def current_communicator() -> Communicator | None:
    return _current


def single_or_rankzero() -> bool:
    return _current is None or _current.rank == 0


__getattr__ = missing_names(__name__)
