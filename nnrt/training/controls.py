"""What a user may set beyond the model file, for the command and for `Model.trainer` alike."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from nnrt.base.errors import listing, require

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Controls:
    learning_rate: float | None = None
    freeze: tuple[str, ...] = ()
    clip_norm: float | None = None
    lr_dropout: float | None = None

    def __post_init__(self) -> None:
        rate, norm, share = self.learning_rate, self.clip_norm, self.lr_dropout
        require(
            rate is None or 0 <= rate <= _LARGEST,
            f"the learning rate must be finite in float32 and not negative, found {rate}",
        )
        require(
            norm is None or 0 < norm <= _LARGEST,
            f"the norm to clip gradients to must be finite in float32 and above 0, found {norm}",
        )
        require(
            share is None or 0 <= share < 1,
            f"learning-rate dropout must be at least 0 and below 1, found {share}",
        )
        require(
            all(isinstance(pattern, str) for pattern in self.freeze),
            f"expected patterns of parameter names to freeze, found {self.freeze}",
        )

    def freezes(self, name: str) -> bool:
        return any(_matches(name, pattern) for pattern in self.freeze)

    def require_matches(self, names: Collection[str]) -> None:
        for pattern in self.freeze:
            require(
                any(_matches(name, pattern) for name in names),
                f"there is nothing to freeze: {pattern!r} matches none of {listing(names)}",
            )


def _matches(name: str, pattern: str) -> bool:
    """A pattern names a parameter or a layer. Brackets are literal, as in a loop's `Conv[1]`."""
    pattern = pattern.replace("[", "[[]").removesuffix("/")
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")
