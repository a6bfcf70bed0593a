"""Reading a model from any format that nnrt knows. An `.nnp` pays for no import here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec

from nnrt.base.errors import NnrtError, import_extra, located, require
from nnrt.runtime.model_data import ModelData


def is_onnx(path: str) -> bool:
    return path.lower().endswith(".onnx")


def is_nnb(path: str) -> bool:
    return path.lower().endswith(".nnb")


def is_project(path: str) -> bool:
    return path.lower().endswith(".sdcproj")


def read_to_run(
    paths: Sequence[str],
    sizes: Mapping[str, int] | None = None,
    contents: Mapping[str, bytes] | None = None,
) -> ModelData:
    """The model for executors, which bind its dynamic axes to their data.

    `sizes` gives such axes, by name, the sizes that they have where there are no data.
    `contents` has the files that are not on disk.
    """
    if nnb := next(filter(is_nnb, paths), None):
        from nnrt.exchange.nnb.reading import read_nnb

        require(
            len(paths) == 1, f"{nnb}: an .nnb has no names for its parameters, so give it alone"
        )
        require(not sizes, f"{nnb}: an .nnb has no dynamic axes to give `sizes` for")
        return read_nnb(nnb, (contents or {}).get(nnb))
    for path in paths[1:]:
        with located(path):
            require(not is_onnx(path), "an ONNX file must come first, before any parameter files")
    if not is_onnx(paths[0]):
        if is_project(paths[0]):
            from nnrt.exchange.console_import import read_console

            model = read_console(paths, contents or {})
        else:
            model = ModelData.read(paths, contents)
        if paths[1:]:
            from nnrt.runtime.recipes import require_standardization

            require_standardization(model)
        if sizes:
            with located(paths[0]):
                model.choose_sizes(sizes)
        return model
    if not find_spec("onnx"):  # importing it is slow, and seldom needed
        with located(paths[0]):
            import_extra("onnx", "onnx")
    from nnrt.exchange.onnx_import.model import read_onnx

    return read_onnx(paths, sizes or {}, contents or {})


def described(model: ModelData) -> ModelData:
    """`model` as its description alone has it, on the same parameters."""
    if any(map(is_nnb, model.paths)):
        from nnrt.exchange.nnb.reading import require_ordinary

        require_ordinary(model)
    if not model.importer:
        return model
    if problem := model.importer.problem:
        refusal = NnrtError(f"it can be run, but not written as one network: {problem}")
        raise refusal.within(model.label)
    return replace(model, importer=None)
