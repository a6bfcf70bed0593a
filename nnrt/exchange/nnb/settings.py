"""The settings file, and the format that it gives each variable."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.files import PathLike
from nnrt.exchange.nnb.formats import FLOAT, Format, Setting, Type, finest, parse
from nnrt.exchange.nnb.network import Network
from nnrt.exchange.nnb.rules import tied_biases

_MOST_IMPLEMENTATIONS = 2**16


@dataclass(frozen=True)
class Settings:
    variables: Mapping[str, Setting] = field(default_factory=dict)
    implementations: Mapping[str, int] = field(default_factory=dict)  # by function
    default: Setting = Type.FLOAT32  # for the model's other variables; added ones stay floats


def read_settings(path: PathLike, default: Setting = Type.FLOAT32) -> Settings:
    with located(path):
        try:
            # Every scalar stays text, so a variable may be called `1` or `on`.
            document = yaml.load(Path(path).read_bytes(), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise NnrtError(f"expected YAML; {' '.join(str(error).split())[:200]}") from error
        sections = _mapping(document, "the file")
        unknown = sections.keys() - {"variables", "functions"}
        require(not unknown, f"expected 'variables' and 'functions', found {listing(unknown)}")
        variables, implementations = {}, {}
        for name, text in _mapping(sections.get("variables"), "variables").items():
            with located(f"variable {name!r}"):
                require(isinstance(text, str), "expected a type, such as FIXED16_10")
                variables[name] = parse(text)
        for name, entry in _mapping(sections.get("functions"), "functions").items():
            number = _mapping(entry, f"function {name!r}").get("implement", "0")
            require(
                isinstance(number, str)
                and number.isdecimal()
                and float(number) < _MOST_IMPLEMENTATIONS,
                f"function {name!r}: implement must be from 0 to {_MOST_IMPLEMENTATIONS - 1}",
            )
            implementations[name] = int(float(number))  # `int` limits even leading zeros
    return Settings(variables, implementations, default)


def _mapping(node: object, what: str) -> dict[str, Any]:
    require(not node or isinstance(node, dict), f"{what} must be a mapping of `name: value` lines")
    return node if isinstance(node, dict) else {}


def settings_text(variables: Mapping[str, Setting]) -> bytes:
    names = {n: x.name if isinstance(x, Type) else str(x) for n, x in variables.items()}
    body = yaml.safe_dump({"variables": names}, sort_keys=False, allow_unicode=True).encode()
    return body + _seal(body)


def is_unedited(template: Path) -> bool:
    *lines, last = template.read_bytes().splitlines(keepends=True)
    return last == _seal(b"".join(lines))


def _seal(body: bytes) -> bytes:
    return b"# nnrt replaces this file only until you edit it. Checksum: %08x\n" % zlib.crc32(body)


def choose_formats(network: Network, settings: Settings) -> dict[str, Format]:
    """A constant with no `fp_pos` gets the finest that holds it, or that which a bias must have."""
    formats: dict[str, Format] = {}
    chosen, unplaced = set(), []
    for name in network.shapes:
        setting = settings.variables.get(name, FLOAT if name in network.added else settings.default)
        values = network.constants.get(name)
        with located(f"variable {name!r}"):
            if isinstance(setting, Format):
                formats[name] = setting
            elif not setting.is_fixed:
                formats[name] = Format(setting)
            elif values is None:
                unplaced.append(name)
                continue
            else:
                formats[name] = finest(setting, values)
                chosen.add(name)
            if formats[name].type == Type.SIGN:
                require(
                    values is not None and values.size % 8 == 0 and (abs(values) == 1).all(),
                    "SIGN is for parameters that hold only 1 and -1, a multiple of 8 of them",
                )
            elif formats[name].type.is_fixed and values is not None:
                require(not np.isnan(values).any(), "a fixed-point type cannot hold NaN")
    require(
        not unplaced,
        f"a fixed-point buffer needs an fp_pos, as in FIXED16_10; there is none for "
        f"{listing(unplaced)}. `nnrt quantize` measures them from data",
    )
    tied = tied_biases(network, formats)
    return formats | {bias: formats[y] for bias, y in tied.items() if bias in chosen}
