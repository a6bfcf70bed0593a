"""Writing a model in the format that an extension names."""

import importlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from nnrt.base.errors import import_extra, listing, located, require
from nnrt.base.files import PathLike
from nnrt.data.class_names import class_names_in, require_use_for, with_class_names
from nnrt.data.recipe import Recipe
from nnrt.exchange.jobs import Options, Report
from nnrt.runtime.bound_network import bind, require_weights
from nnrt.runtime.jobs import describe_executor, with_inference_mode
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import with_recipe_saved
from nnrt.training.classes import class_count

Writer = Callable[[ModelData, Path, Options], Report]


class _Target(NamedTuple):
    write: Writer
    options: tuple[str, ...] = ()  # those that it takes, besides the common ones
    is_program: bool = False  # whether it holds one executor, to be run elsewhere
    holds_recipe: bool = True


def _parameters(model: ModelData, path: Path, options: Options) -> Report:
    model.write(path)
    return Report(path.suffix[1:].lower(), [os.fspath(path)])


def _description(model: ModelData, path: Path, options: Options) -> Report:
    if options.batch_size is not None:
        from nnrt.exchange.pruning import at_batch_size

        model = at_batch_size(model, options.batch_size)
    return _parameters(model, path, options)


def _lazily(module: str, function: str = "write") -> Writer:
    return lambda *job: getattr(importlib.import_module(f"nnrt.exchange.{module}"), function)(*job)


def _onnx(model: ModelData, path: Path, options: Options) -> Report:
    import_extra("onnx", "onnx")
    return _lazily("onnx_export.export")(model, path, options)


_COMMON = ("executor", "network", "batch_size", "inference_only", "fold", "verify", "guard")
_TARGETS = {
    ".onnx": _Target(_onnx, ("opset",), is_program=True),
    ".c": _Target(_lazily("c.export"), is_program=True),
    ".nnb": _Target(
        _lazily("nnb.export"),
        ("api_level", "nnb_version", "settings", "default_type"),
        is_program=True,
        holds_recipe=False,
    ),
    **dict.fromkeys(
        (".yaml", ".yml"),
        _Target(_lazily("nnb.export", "write_template"), ("default_type",), is_program=True),
    ),
    **dict.fromkeys((".nnp", ".nntxt", ".prototxt", ".protobuf"), _Target(_description)),
    **dict.fromkeys((".h5", ".npz", ".safetensors"), _Target(_parameters, holds_recipe=False)),
}


def export(model: ModelData, path: PathLike, options: Options) -> Report:
    """Write `path`, or refuse and leave it as it was. No stored parameter changes."""
    path = Path(path)
    extension = path.suffix.lower()
    with located(path):
        require(
            extension in _TARGETS,
            f"expected a model file ending in {', '.join(_TARGETS)}; found {path.suffix!r}",
        )
        target = _TARGETS[extension]
        for option in fields(options):
            require(
                option.name in (*_COMMON, *target.options)
                or getattr(options, option.name) == option.default,
                f"{option.name.replace('_', ' ')} does not apply to a {extension} file",
            )
    if options.settings is not None:
        options.guard.protect(lambda: [str(options.settings)])
    options.guard.spare_inputs([path])
    if target.is_program:
        model = _ready_to_run(model, options)
    details: dict[str, int | str] = {}
    chosen = options.executor is not None or options.network is not None
    if options.inference_only or options.fold or chosen:
        from nnrt.exchange.folding import folded
        from nnrt.exchange.pruning import for_inference

        model = for_inference(model, options.executor, options.network)
        if options.fold:
            model, details["folded_normalizations"] = folded(model)
        options = replace(options, executor=None, network=None)  # it is now the only one
    report = target.write(model, path, options)
    notes = list(report.notes)
    if (table := Recipe.saved_in(model.attachments).table) and target.write is not _description:
        order = listing(table.features, 20)
        notes.append(
            f"The input takes these numbers, in their own units and in this order: {order}"
        )
    notes += [] if target.holds_recipe else _left_out(model, extension)
    return replace(report, details={**report.details, **details}, notes=notes)


def trained_with(model: ModelData, recipe: Recipe, labels: Sequence[str]) -> ModelData:
    """The model with what the user knows of its training. It must have had some."""
    declared = model.declared_parameters()
    trained = model.parameters.keys() - model.parameters.made_up
    require(
        not declared or any(name in trained for name in declared),
        f"{model.label}: no trained weights are stored for {listing(declared, most=3)}; give "
        "them with `parameters='FILE'`, or run `nnrt train` first. "
        "`nnrt convert` writes a bare description",
    )
    attachments = recipe.added_to(model.attachments)
    if labels:
        require_use_for(labels, list(filter(None, [class_count(model)])))
        attachments = with_class_names(attachments, labels)
    return replace(model, attachments=attachments)


def _ready_to_run(model: ModelData, options: Options) -> ModelData:
    executor = describe_executor(model, options.executor, options.network)
    model = with_recipe_saved(with_inference_mode(model, executor), [executor])
    with located(model.label):
        bound = bind(model, executor)
    require_weights(model, bound)
    return model


def _left_out(model: ModelData, extension: str) -> Iterator[str]:
    """What whoever uses the file must be told in another way."""
    lacks = (
        "nnabla-c-runtime ignores" if extension == ".nnb" else f"A {extension} file has no room for"
    )
    recipe = Recipe.saved_in(model.attachments)
    saved = recipe._replace(table=None, sound_level=None).given  # the network applies those
    if settings := {name: x for name, x in saved.items() if (name, x) != ("resize", "crop")}:
        yield f"{lacks} the inputs' recipe: {json.dumps(settings)}"
    if names := class_names_in(model.attachments):
        yield f"{lacks} the names of the classes: {listing(names, 20)}"
