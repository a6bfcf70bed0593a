"""The refusals that users see."""

import importlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

# What data that break their format cause in code that reads them as if they were sound.
SIGNS_OF_DAMAGE = ArithmeticError, AttributeError, LookupError, TypeError, ValueError
_LONGEST_PATH = 247 if os.name == "nt" else None  # of a folder, unless long paths are enabled


class NnrtError(Exception):
    """Base class of every refusal. The message says what was expected and what was found."""

    def within(self, place: object) -> Self:
        """Put the file, function or row where this happened in front of the message."""
        if place:
            self.args = (f"{place}: {self}",)
        return self


class SampleError(NnrtError):
    """A value in the data is out of range. `row` is its position in the batch."""

    row: int = 0


class ArgumentError(NnrtError, ValueError):
    """An argument makes no sense, whatever the model. Messages name arguments as in `seed=1`."""


class NnrtWarning(UserWarning):
    """The work goes on, but probably not as the user means it."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise NnrtError(message)


def ensure(invariant: object) -> None:
    """An `assert` that `python -O` keeps: for one that has an effect, or guards native memory."""
    if not invariant:
        raise AssertionError


def require_argument(condition: object, message: str) -> None:
    if not condition:
        raise ArgumentError(message)


def require_at_least(least: int, **numbers: int | None) -> None:
    for name, n in numbers.items():
        require_argument(n is None or n >= least, f"`{name}` must be at least {least}, found {n}")


def require_one_of(known: Sequence[object], **values: object) -> None:
    for name, value in values.items():
        require_argument(
            value in known,
            f"`{name}` must be one of {listing(filter(None, known))}, found {value!r}",
        )


class located:  # noqa: N801 - used like a function, and cheaper than a generator on every call
    """Name `place` in any refusal from the block, and make refusals of system errors."""

    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NnrtError):
            error.within(self._place)
        elif isinstance(error, OSError):
            cause = error.strerror or str(error)
            if isinstance(error, FileNotFoundError):
                # Windows has several wordings of it.
                cause = os.strerror(error.errno) if error.errno else cause
                cause += long_path_hint(error.filename2 or error.filename)
            raise NnrtError(cause).within(self._place) from error
        elif isinstance(error, MemoryError):
            raise NnrtError(f"out of memory. {error}".strip()).within(self._place) from error


def long_path_hint(path: object) -> str:
    """The end of a message about a missing file, as Windows calls one whose path is too long."""
    if not (_LONGEST_PATH and isinstance(path, str | os.PathLike)):
        return ""
    if (length := len(os.path.abspath(path))) <= _LONGEST_PATH:  # noqa: PTH100
        return ""
    return (
        f"; the whole path has {length} characters, so use a shorter folder, or turn on "
        "LongPathsEnabled in Windows"
    )


@contextmanager
def expecting(what: str, *signs: type[Exception], quoted: bool = True) -> Iterator[None]:
    """Refuse data on which the parser in the block raises one of `signs`, which may be `quoted`."""
    try:
        yield
    except signs as error:
        found = "a truncated file or another kind of data" + (f" ({error})" if quoted else "")
        raise NnrtError(f"expected {what}, found {found}") from error


def import_extra(module: str, extra: str) -> Any:
    """An optional dependency, or a refusal with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise NnrtError(
            f"this needs the package {module.partition('.')[0]} ({error}); "
            f"in nnrt's source folder, run pip install '.[{extra}]'"
        ) from error


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more if quoted else "none"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not `known`. Empty if none is like it."""
    from difflib import get_close_matches

    spellings = {each.casefold(): each for each in known}
    near = get_close_matches(str(name).casefold(), spellings, n=1)
    return f". Did you mean {spellings[near[0]]!r}?" if near else ""


def require_known(names: Iterable[str], known: Collection[str], refusal: str) -> None:
    """Where `known` is too long to list. The unknown name and the nearest follow `refusal`."""
    for name in names:
        if name not in known:
            from difflib import get_close_matches

            near = get_close_matches(name, list(known), cutoff=0.5)
            hint = f"; the nearest are {listing(near)}" if near else ""
            raise NnrtError(f"{refusal} {name!r}{hint}")


def printable(text: object) -> str:
    """Names come from files, so their control characters must not reach a terminal or a picture."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def no_such(kind: str, unknown: Sequence[str], known: Collection[str]) -> NnrtError:
    return NnrtError(
        f"there is no {kind} {listing(unknown)}; the {kind}s are {listing(known)}"
        + suggestion(unknown[0], known)
    )


class UnsupportedError(NnrtError):
    """The file is sound, but asks for what no size of input would let nnrt do."""

    operators: Sequence[str] = ()  # all that an ONNX file has of such
