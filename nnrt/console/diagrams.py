"""A project's networks as they are drawn: layers with properties in text, and links."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nnrt.base.errors import NnrtError, NnrtWarning, counted, listing, located, require, suggestion
from nnrt.base.names import Names
from nnrt.console.catalogue import NOTES, LayerType, layer_type
from nnrt.console.ini import Entry, Section, Sections

MAIN = "Main"
LONGEST = 1000  # characters of a property or a name, which units multiply
# Console works these out itself, or they change no result.
_IGNORED = re.compile(
    "Name|Inputs?|Output|InPlace|Cost.*|ID|RecurrentGroupID|Length|InnerShape|IsLossFunction|Shared"
)
_FORMER_NAMES = {"SkipAtInspection": "SkipAtTest", "Axis": "Axes"}


@dataclass(eq=False)
class Layer:
    name: str
    type: str
    properties: Mapping[str, Entry]
    line: int = 0

    @property
    def kind(self) -> LayerType:
        return layer_type(self.type)

    def __str__(self) -> str:
        return Entry("", self.line).place(f"layer {self.name!r}")


class Link(NamedTuple):
    source: Layer
    target: Layer
    pin: int = 0


@dataclass(eq=False)
class Diagram:
    name: str
    layers: list[Layer]
    links: list[Link]
    # In a built-in unit: the inner layer and pin that each of its side pins leads to.
    side_pins: Mapping[int, tuple[Layer, int]] = field(default_factory=dict)


def escaped(name: str) -> str:
    """Console drops spaces and most ASCII signs from names, and so from those of its weights."""
    return re.sub(r"[^\w'./{}\x80-\U0010ffff]", "", name.replace("#", "_"))


def require_short(text: str, what: str) -> None:
    require(len(text) <= LONGEST, f"{what} is longer than the limit of {LONGEST:,} characters")


class Diagrams:
    """Each is read when it is first needed, so a fault in an unused one stops nothing."""

    def __init__(self, sections: Sections) -> None:
        self._sections, self._read = sections, dict[str, Diagram]()
        listed = sections["Global"]
        names = map(listed.text, listed.counted("NumNetwork", "Network_#", listed.entries))
        self._prefixes = {name: f"{name}_" for name in names} or {MAIN: ""}

    @property
    def names(self) -> list[str]:
        return list(self._prefixes)

    def __contains__(self, name: str) -> bool:
        return name in self._prefixes

    def __getitem__(self, name: str) -> Diagram:
        if name not in self._read:
            if name not in self:
                known = f"the project has {listing(self.names)}{suggestion(name, self.names)}"
                raise NnrtError(f"there is no network called {name!r}; {known}")
            with located(f"network {name!r}"):
                self._read[name] = _diagram(self._sections, name, self._prefixes[name])
        return self._read[name]


def _diagram(sections: Sections, name: str, prefix: str) -> Diagram:
    holder = f"{prefix}Network_Global"
    layers, names = dict[int, Layer](), Names()
    for section in sections.numbered(holder, "NumLayer", f"{prefix}Layer_#"):
        layer = _layer(section, names)
        first = layers.setdefault(section.whole("ID"), layer)
        require(first is layer, f"{layer}: its ID is also that of {first}")
    require(layers, f"expected layers, from a section [{prefix}Layer_0] on; found none")
    links = (_link(x, layers) for x in sections.numbered(holder, "NumLink", f"{prefix}Link_#"))
    # To Console, a link that is there twice counts once.
    return Diagram(name, list(layers.values()), list(dict.fromkeys(links)))


def _layer(section: Section, names: Names) -> Layer:
    kind, properties = section.text("Type"), dict[str, Entry]()
    for key in section.counted("NumProperty", "Property_#_Name", section.entries):
        value = section.entry(key.removesuffix("Name") + "Value")
        first = properties.setdefault(escaped(section.text(key)), value)
        with section.at(key):
            require_short("" if kind == "Comment" else value.text, "its value")
            require(first.text == value.text, f"line {first.line} gives it another value")
    name = escaped(properties.get("Name", Entry("")).text) or kind
    layer = Layer(names.fresh(name), kind, properties, section.line)
    with located(layer):
        known = layer.kind.defaults
        for former, key in _FORMER_NAMES.items():
            if former in properties and key in known:
                properties.setdefault(key, properties.pop(former))
        if kind not in ("Unit", *NOTES):
            pass_over(layer, [key for key in properties if key not in known], known)
    return layer


def pass_over(layer: Layer, unknown: Iterable[str], known: Iterable[str]) -> None:
    """Other releases of Console have other properties, but a misspelt one would change results."""
    for key in unknown:
        if not _IGNORED.fullmatch(key):
            place = layer.properties[key].place(repr(key))
            hint = suggestion(key, [name for name in known if name not in layer.properties])
            require(not hint, f"it has no property {place}{hint}")
            message = f"{layer}: the property {place} is not known, and is passed over"
            warnings.warn(message, NnrtWarning, stacklevel=2)


def _link(section: Section, layers: Mapping[int, Layer]) -> Link:
    numbers = [section.whole(key) for key in ("SourceLayerID", "DestLayerID")]
    source, target = map(layers.get, numbers)
    with located(section):
        if not (source and target):
            ends = [str(layers.get(n, f"the ID {n}, which no layer has")) for n in numbers]
            raise NnrtError(f"the link is broken: it goes from {ends[0]} to {ends[1]}")
        gives = source.type not in ("Output", *NOTES) and not section.whole("SourcePinIndex", 0)
        require(gives, f"the link starts at an output that {source} does not have")
        pin, pins = section.whole("DestPinIndex", 0), 1 + len(target.kind.sides)
        if target.type in ("Input", "Parameter", *NOTES):
            pins = 0
        require(
            pin < pins or target.type == "Unit",
            f"the link ends at pin {pin}, but {target} has {counted(pins, 'input')}",
        )
    return Link(source, target, pin)
