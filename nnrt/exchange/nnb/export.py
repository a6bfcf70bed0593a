"""The `.nnb` target, and the settings file to start from."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from nnrt.base.errors import listing, located, require
from nnrt.exchange.deployment import Deployment, deploy
from nnrt.exchange.jobs import Options, Report
from nnrt.exchange.nnb.annex import Annex
from nnrt.exchange.nnb.encoding import encode
from nnrt.exchange.nnb.formats import FLOAT, Format, Setting, Type, parse
from nnrt.exchange.nnb.lowering import lower
from nnrt.exchange.nnb.network import Network
from nnrt.exchange.nnb.rules import breaches, require_no_breach
from nnrt.exchange.nnb.settings import (
    Settings,
    choose_formats,
    is_unedited,
    read_settings,
    settings_text,
)
from nnrt.exchange.nnb.signatures import DEFAULT_LEVEL, HIGHEST_LEVEL
from nnrt.runtime.model_data import ModelData

# What the runtime allocates for its own records, rounded up from what it took on a 64-bit machine.
_FUNCTION_BYTES, _VARIABLE_BYTES = 512, 48


def write(
    model: ModelData, path: Path, options: Options, settings: Settings | None = None
) -> Report:
    """`settings` takes the place of the file and the default type in `options`."""
    if settings is None:
        default = _default_type(options)
        given = options.settings
        settings = Settings(default=default) if given is None else read_settings(given, default)
    level = DEFAULT_LEVEL if options.api_level is None else options.api_level
    version = 2 if options.nnb_version is None else options.nnb_version
    with located(path):
        require(
            1 <= level <= HIGHEST_LEVEL,
            f"the API level must be from 1 to {HIGHEST_LEVEL}, the highest that a released runtime "
            f"loads; found {level}",
        )
        require(version in (2, 3), f"the NNB version must be 2 or 3, found {version}")
        deployment = deploy(model, options)
        network = lower(deployment, level)
        _check_names(model, deployment, network, settings)
        formats = choose_formats(network, settings)
        require_no_breach(breaches(network, formats), formats)
        _require_same_results(deployment, network, formats)
        names = (
            [port.name for port in deployment.bound.ports],
            [y.name for y in deployment.executor.results],
        )
        content, buffer_bytes = encode(
            network,
            formats,
            level,
            version,
            settings.implementations,
            Annex(*names, model.attachments),
        )
    with options.guard.writing(path) as file:
        file.write(content)

    details: dict[str, int | str] = {
        "api_level": level,
        "version": version,
        "functions": len(network.functions),
        "file_bytes": len(content),
        "buffer_bytes": buffer_bytes,
        "ram_bytes": len(content) + buffer_bytes + _runtime_bytes(network),
    }
    if rewritten := Counter(origin.type for origin in network.rewritten):
        details["rewritten"] = ", ".join(f"{count} {kind}" for kind, count in rewritten.items())
    gone = [name for name in settings.variables if name not in network.shapes]
    notes = [f"the settings for {listing(gone)} have no effect: the file has no such variable"]
    inputs, outputs = deployment.bound.inputs, deployment.bound.outputs
    return Report("nnb", [os.fspath(path)], inputs, outputs, details, notes=notes * bool(gone))


def write_template(model: ModelData, path: Path, options: Options) -> Report:
    """Settings that list every variable, to edit. Half the bits of a buffer are fraction."""
    options.guard.spare_handwritten(path, is_unedited)
    default = _default_type(options)
    with located(path):
        network = lower(deploy(model, options))
    buffers = default
    if isinstance(default, Type) and default.is_fixed:
        buffers = Format(default, default.bits // 2)
    variables = {
        name: FLOAT if name in network.added else default if name in network.constants else buffers
        for name in network.shapes
    }
    with options.guard.writing(path) as file:
        file.write(settings_text(variables))
    return Report("yaml", [os.fspath(path)], details={"variables": len(variables)})


def _runtime_bytes(network: Network) -> int:
    """Batch normalization keeps a mean and a variance besides, whether or not it needs them."""
    norms = (f for f in network.functions if f.type == "BatchNormalization")
    statistics = sum(2 * 4 * math.prod(network.shapes[f.inputs[1]]) for f in norms)
    records = _FUNCTION_BYTES * len(network.functions) + _VARIABLE_BYTES * len(network.shapes)
    return statistics + records


def _default_type(options: Options) -> Setting:
    with located("the default type"):
        return Type.FLOAT32 if options.default_type is None else parse(options.default_type)


def _check_names(
    model: ModelData, deployment: Deployment, network: Network, settings: Settings
) -> None:
    source = model.network(deployment.executor.network)
    for kind, named, known in (
        ("variable", settings.variables, {*network.shapes, *source.variables}),
        ("function", settings.implementations, {function.name for function in source.functions}),
    ):
        unknown = [name for name in named if name not in known]
        require(
            not unknown,
            f"the settings name a {kind} that network {source.name!r} lacks: {listing(unknown)}. "
            "Export to a .yaml file for the names",
        )


def _require_same_results(
    deployment: Deployment, network: Network, formats: Mapping[str, Format]
) -> None:
    executor, generated = deployment.executor, deployment.bound.generated
    drawn = [name for name, how in generated.items() if how.type in ("Normal", "Uniform")]
    require(
        not drawn,
        f"NNB cannot draw the random variables {listing(drawn)}; export the network with "
        f"`network={executor.network!r}`, which makes them inputs, or export to .c",
    )
    dropouts = [origin.name for origin in network.rewritten if origin.type == "Dropout"]
    require(
        executor.combination != "std" and not (dropouts and executor.evaluations > 1),
        f"executor {executor.name!r} combines several evaluations, and NNB runs one; "
        f"export its network with `network={executor.network!r}`",
    )
    clipped = [name for name, x in network.constants.items() if not formats[name].holds(x)]
    require(
        not clipped,
        f"values of {listing(clipped)} are past the range of their type and fp_pos; in the "
        "settings, lower fp_pos, leave it out, or choose a wider type",
    )
