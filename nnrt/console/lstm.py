"""Console's LSTM layer, which is a unit that every project has."""

import functools

from nnrt.console.catalogue import layer_type
from nnrt.console.diagrams import Diagram, Layer, Link
from nnrt.console.ini import Entry

_SIZE, _AXIS = {"Size": "*Size"}, {"Axis": "*Axis"}
_GATE = ("Affine", "Concatenate", {"OutShape": "*Size"})
# By name: the type, the sources and the properties.
_LAYERS: dict[str, tuple[str, str, dict[str, str]]] = {
    "Size": ("Argument", "", {"Type": "PIntArray", "Value": "100"}),
    "Axis": ("Argument", "", {"Type": "UInt", "Value": "0"}),
    "Input": ("Input", "", {}),
    "RecurrentInput": ("RecurrentInput", "Input", _AXIS),
    "H": ("Delay", "Hidden", _SIZE | {"Initial.Dataset": "h"}),
    "C": ("Delay", "Cell", _SIZE),
    "Concatenate": ("Concatenate", "H RecurrentInput", _AXIS),
    **dict.fromkeys(("Affine", "IGate", "FGate", "OGate"), _GATE),
    "Candidate": ("Tanh", "Affine", {}),
    "Write": ("Sigmoid", "IGate", {}),
    "Keep": ("Sigmoid", "FGate", {}),
    "Show": ("Sigmoid", "OGate", {}),
    "Written": ("Mul2", "Write Candidate", {}),
    "Kept": ("Mul2", "Keep C", {}),
    "Cell": ("Add2", "Written Kept", {}),
    "Tanh": ("Tanh", "Cell", {}),
    "Hidden": ("Mul2", "Show Tanh", {}),
    "RecurrentOutput": ("RecurrentOutput", "Hidden", _AXIS),
}


@functools.cache
def lstm_diagram() -> Diagram:
    layers = {
        name: Layer(name, kind, {key: Entry(text) for key, text in properties.items()})
        for name, (kind, _, properties) in _LAYERS.items()
    }
    links = [
        Link(layers[source], layers[name])
        for name, (_, sources, _) in _LAYERS.items()
        for source in sources.split()
    ]
    side_pins = {}
    for pin, side in enumerate(layer_type("LSTM").sides, 1):
        inner, _, name = side.name.partition(".")
        names = [each.name for each in layers[inner].kind.sides]
        side_pins[pin] = layers[inner], 1 + names.index(name)
    return Diagram("LSTM", list(layers.values()), links, side_pins)
