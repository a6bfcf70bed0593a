"""The axes of a model's inputs: those that the file fixes, and the dynamic ones by name."""

import re
from collections.abc import Iterator, Mapping

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.exchange.onnx_import.source import Port
from nnrt.network.network import require_sizes_for

_BATCH_NAMES = ("batch", "batch_size", "batchsize")
_NAMELESS = ("", "?", "None", "-1")
# Tried in turn until the network fits: the size of an image's dynamic axis, and of any other.
_GUESSES = ((224, 16), (256, 1), (32, 128), (28, 1024), (64, 16000), (3, 3), (1, 2))


class InputAxes:
    def __init__(self, inputs: Mapping[str, Port]) -> None:
        self.unranked = [name for name, port in inputs.items() if port.axes is None]
        self._axes = {
            name: tuple(
                f"{name}:{i}" if size in _NAMELESS else size
                for i, size in enumerate(port.axes or ())
            )
            for name, port in inputs.items()
        }
        named = [size for axes in self._axes.values() for size in axes if isinstance(size, str)]
        self.names = list(dict.fromkeys(named))
        first = [axes[0] for axes in self._axes.values() if axes]
        self._called_batch = [x for x in self.names if x.lower() in _BATCH_NAMES]
        self.batch = self._called_batch or [name for name in self.names if name in first]
        # Where every input starts with the same fixed size, that is taken for the batch size.
        is_shared = len(first) == len(inputs) and len(set(first)) == 1 and not self.batch
        self.fixed_batch = int(first[0]) if is_shared else None

    def candidates(self, chosen: Mapping[str, int]) -> Iterator[dict[str, int]]:
        """Sizes for all the dynamic axes, the likeliest first."""
        require_sizes_for(self.names, chosen)
        images = [axes for axes in self._axes.values() if len(axes) == 4]
        sides = {size for axes in images for size in axes[1:]}
        # A first axis that is not called the batch may be one that needs more than one cell.
        for batch in dict.fromkeys(map(tuple, (self.batch, self._called_batch))):
            free = [name for name in self.names if name not in chosen and name not in batch]
            for side, other in _GUESSES if free else _GUESSES[:1]:
                guessed = {name: side if name in sides else other for name in free}
                sizes = {**dict.fromkeys(self.names, 1), **guessed, **chosen}
                yield sizes | {name: total for name in free if (total := _sum(name, sizes))}

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, Shape]:
        return {
            name: tuple(sizes[size] if isinstance(size, str) else size for size in axes)
            for name, axes in self._axes.items()
        }

    def to_build(self, found: Mapping[str, Shape]) -> dict[str, Shape]:
        """The shapes to translate for. A fixed batch size is changed later, as for any network."""
        shapes = dict(found)
        if self.fixed_batch and len({shape[:1] for shape in found.values()} - {(), (0,)}) == 1:
            shapes = {n: (self.fixed_batch, *s[1:]) if s else s for n, s in found.items()}
        for name in (name for name in self._axes if name not in self.unranked):
            axes, shape = self._axes[name], shapes[name]
            pairs = zip(axes, shape, strict=False)
            require(
                len(axes) == len(shape) and all(isinstance(a, str) or a == n for a, n in pairs),
                f"input {name!r}: expected shape ({', '.join(map(str, axes))}), "
                f"found {found[name]}",
            )
        return shapes


def _sum(name: str, sizes: Mapping[str, int]) -> int | None:
    """The size of an axis that is called as in `past_length + 1`."""
    parts = [part.strip() for part in name.split("+")]
    if len(parts) > 1 and all(part in sizes or re.fullmatch("[0-9]{1,6}", part) for part in parts):
        return sum(sizes.get(part) or int(part) for part in parts)
    return None
