"""`Model` and `load`, which tie the parts together."""

from __future__ import annotations

import os
from collections.abc import Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.base.files import PathLike
from nnrt.base.locks import Lock
from nnrt.exchange.reading import described, read_to_run
from nnrt.runtime.model_data import ModelData

if TYPE_CHECKING:
    from nnrt.runtime.executor import Executor
    from nnrt.training.trainer import Trainer


# How the bytes of a file begin. ONNX's first field is its version, where nnabla's has text.
_SIGNATURES = {
    b"PK": ".nnp",
    b"\x89HDF": ".h5",
    b"\x08": ".onnx",
    b"\x02\0\0\0": ".nnb",
    b"\x03\0\0\0": ".nnb",
    b"": ".nntxt",
}


def load(*paths: PathLike | bytes, sizes: Mapping[str, int] | None = None) -> Model:
    """Read model and parameter files, whose extensions give their formats. Later files win.

    The bytes of an .nnp, .onnx, .nnb, .h5 or .nntxt file may stand for its path. `sizes` names
    dynamic axes, with the sizes that they have where there are no data.
    """
    require(paths, "load needs at least one file")
    names, contents = list[str](), dict[str, bytes]()
    for number, source in enumerate(paths, 1):
        if isinstance(source, bytes | bytearray | memoryview):
            content = bytes(source)
            extension = next(x for start, x in _SIGNATURES.items() if content.startswith(start))
            source = f"<bytes {number}>{extension}"
            contents[source] = content
        names.append(os.fspath(source))
    return Model(read_to_run(names, sizes, contents))


class Model:
    """Networks and the parameters that they share. Get one from `nnrt.load`."""

    def __init__(self, data: ModelData) -> None:
        self._data = data
        self._making = Lock()  # an executor or a trainer may initialize parameters

    @property
    def parameters(self) -> MutableMapping[str, Array]:
        """Parameters by name, in the file's layout. Assign to one, or edit it in place."""
        return self._data.parameters

    def executor(
        self,
        name: str | None = None,
        *,
        network: str | None = None,
        ctx: str = "auto",
        batch_size: int | None = None,
        threads: int | None = None,
        wrt: Sequence[str] = (),
        seed: int | None = None,
        outputs: Sequence[str] = (),
    ) -> Executor:
        """The executor called `name`, the file's first one, or one for a bare `network`.

        `wrt` names the inputs, parameters and layers to take gradients for. `outputs` names
        variables of the network to return in place of its own outputs.
        """
        with self._making.exclusive():
            from nnrt.runtime.executor import Executor, Request

            request = Request(name, network, outputs, batch_size, ctx, threads, wrt, seed)
            return Executor(self._data, request)

    def trainer(
        self,
        *,
        ctx: str = "auto",
        threads: int | None = None,
        seed: int | None = None,
        learning_rate: float | None = None,
        freeze: str | Sequence[str] = (),
        clip_norm: float | None = None,
        lr_dropout: float | None = None,
        recompute: bool = False,
    ) -> Trainer:
        """A trainer for the file's optimizers. It initializes the parameters that are missing.

        `learning_rate` replaces the file's, whose schedule still applies. `freeze` has patterns of
        parameter or layer names, with `*` and `?`. `clip_norm` bounds the joint norm of each
        optimizer's gradients. `lr_dropout` is the share of the weights that each update leaves out.
        `recompute` keeps fewer activations, and computes the others again.
        """
        with self._making.exclusive():
            from nnrt.runtime.contexts import open_context
            from nnrt.training.controls import Controls
            from nnrt.training.trainer import Trainer

            patterns = (freeze,) if isinstance(freeze, str) else tuple(freeze)
            controls = Controls(learning_rate, patterns, clip_norm, lr_dropout)
            context = open_context(ctx, threads, recompute, description=self._data.description)
            return Trainer(self._data, context, seed, controls)

    def save(
        self,
        path: PathLike,
        *,
        executor: str | None = None,
        network: str | None = None,
        batch_size: int | None = None,
        inference_only: bool = False,
        fold: bool = False,
        opset: int | None = None,
        verify: bool = True,
    ) -> None:
        """Write the model atomically. The extension picks the format, as in `nnrt export`.

        `executor` or `network` keeps that one alone. `inference_only` drops what only training
        needs, and `fold` also folds batch normalization into the layer before it. ONNX and C are
        run and compared first, where they can be, unless `verify` is false.
        """
        from nnrt.exchange.export import export
        from nnrt.exchange.jobs import Options

        options = Options(executor, network, batch_size, inference_only, fold, verify, opset)
        export(described(self._data), path, options)
