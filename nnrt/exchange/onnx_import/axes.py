"""The axes of a model's inputs: those that the file fixes, and the dynamic ones by name."""

from collections.abc import Iterator, Mapping

from nnrt.base.arrays import Shape
from nnrt.base.errors import listing, require
from nnrt.exchange.onnx_import.source import Port

# Tried in turn for a dynamic axis that is given no size, until the network fits.
_IMAGE_SIZES = (224, 256, 32, 28, 64, 3, 1)
_OTHER_SIZES = (16, 1, 128, 1024, 16000, 3, 2)


class InputAxes:
    def __init__(self, inputs: Mapping[str, Port]) -> None:
        self._ranked = {name for name, port in inputs.items() if port.axes is not None}
        self._axes = {
            name: tuple(
                f"{name}:{i}" if size == "" else size for i, size in enumerate(port.axes or ())
            )
            for name, port in inputs.items()
        }
        named = [size for axes in self._axes.values() for size in axes if isinstance(size, str)]
        self.names = list(dict.fromkeys(named))
        first = [axes[0] for axes in self._axes.values() if axes]
        self.batch = {
            name for name in named if name.lower() in ("batch", "batch_size", "batchsize")
        }
        self.batch = self.batch or {size for size in first if isinstance(size, str)}
        # Where every input starts with the same fixed size, that is taken for the batch size.
        is_shared = len(first) == len(inputs) and len(set(first)) == 1 and not self.batch
        self.fixed_batch = int(first[0]) if is_shared else None

    @property
    def unranked(self) -> list[str]:
        return [name for name in self._axes if name not in self._ranked]

    def candidates(self, chosen: Mapping[str, int]) -> Iterator[dict[str, int]]:
        """Sizes for all the dynamic axes, the likeliest first."""
        for name, size in chosen.items():
            require(
                name in self.names,
                f"there is no dynamic axis {name!r}; the model has {listing(self.names)}",
            )
            require(
                isinstance(size, int) and size >= 1,
                f"axis {name!r}: expected a size of at least 1, found {size!r}",
            )
        images = [axes for axes in self._axes.values() if len(axes) == 4]
        sides = {size for axes in images for size in axes[1:]}
        free = [name for name in self.names if name not in chosen and name not in self.batch]
        for side, other in zip(_IMAGE_SIZES, _OTHER_SIZES, strict=True):
            guessed = {name: side if name in sides else other for name in free}
            yield {name: chosen.get(name, guessed.get(name, 1)) for name in self.names}
            if not free:
                return

    def shapes(self, sizes: Mapping[str, int], batch_size: int | None = None) -> dict[str, Shape]:
        if batch_size is not None:
            require(batch_size >= 1, f"batch size must be at least 1, found {batch_size}")
            sizes = {**sizes, **dict.fromkeys(self.batch, batch_size)}
        shapes = {
            name: tuple(sizes[size] if isinstance(size, str) else size for size in axes)
            for name, axes in self._axes.items()
        }
        if batch_size and self.fixed_batch:
            return {name: (batch_size, *shape[1:]) for name, shape in shapes.items()}
        return shapes

    def to_build(self, found: Mapping[str, Shape]) -> dict[str, Shape]:
        """The shapes to translate for. A fixed batch size is changed later, as for any network."""
        shapes = dict(found)
        if self.fixed_batch and len({shape[:1] for shape in found.values()} - {(), (0,)}) == 1:
            shapes = {n: (self.fixed_batch, *s[1:]) if s else s for n, s in found.items()}
        for name in self._ranked:
            axes, shape = self._axes[name], shapes[name]
            pairs = zip(axes, shape, strict=False)
            require(
                len(axes) == len(shape) and all(isinstance(a, str) or a == n for a, n in pairs),
                f"input {name!r}: expected shape ({', '.join(map(str, axes))}), "
                f"found {found[name]}",
            )
        return shapes
