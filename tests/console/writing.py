"""Small projects from a short notation.

A line is `Name:Type Property=Value ... < source source@pin`. The name may be left out. Without `<`,
a layer reads the one before it. `== Name` starts a network, and `[Section] Key=Value` adds
settings. A semicolon ends a line too, and `~` stands for a space.
"""

import re
from collections import defaultdict

import nnrt
from nnrt.console.catalogue import NOTES
from nnrt.console.project import read_project

_SOURCES = ("Input", "Parameter", *NOTES)


def project_text(notation):
    sections, networks, layers = defaultdict(dict), {}, None
    sections["Engine"]["SDeepEngineType"] = "NNabla"
    for first, *words in filter(None, map(str.split, re.split("[\n;]", notation))):
        if first == "==":
            layers = networks[words[0]] = []
        elif first.startswith("["):
            sections[first[1:-1]] |= _pairs(words)
        else:
            layers = networks.setdefault("Main", []) if layers is None else layers
            name, _, kind = first.partition(":")
            kind, cut = kind or name, words.index("<") if "<" in words else len(words)
            before = [layers[-1][0]] if layers and kind not in _SOURCES else []
            sources = words[cut + 1 :] if "<" in words else before
            layers.append((name, kind, _pairs([f"Name={name}", *words[:cut]]), sources))
    sections["Global"] = {f"Network_{i}": name for i, name in enumerate(networks)}
    sections["Global"]["NumNetwork"] = len(networks)
    for name, layers in networks.items():
        sections |= _network_sections(name, layers)
    return "".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in entries.items())
        for name, entries in sections.items()
    )


def _pairs(words):
    return dict(word.replace("~", " ").split("=", 1) for word in words)


def _network_sections(network, layers):
    numbers = {name: number for number, (name, *_) in enumerate(layers)}
    sections, links = {}, []
    for number, (_, kind, properties, sources) in enumerate(layers):
        entries = sections[f"{network}_Layer_{number}"] = {"ID": number, "Type": kind}
        for index, (key, value) in enumerate(properties.items()):
            entries |= {f"Property_{index}_Name": key, f"Property_{index}_Value": value}
        entries["NumProperty"] = len(properties)
        links += [(*source.partition("@")[::2], number) for source in sources]
    for index, (source, pin, target) in enumerate(links):
        sections[f"{network}_Link_{index}"] = {
            "SourceLayerID": numbers.get(source, 999),
            "SourcePinIndex": 0,
            "DestLayerID": target,
            "DestPinIndex": pin or 0,
        }
    counts = {"NumLayer": len(layers), "NumLink": len(links)}
    return {f"{network}_Network_Global": counts, **sections}


def described(notation):
    return read_project(project_text(notation).encode()).description


def saved(folder, notation):
    (path := folder / "p.sdcproj").write_text(project_text(notation), encoding="utf-8")
    return path


def loaded(folder, notation):
    """With its parameters initialized."""
    model = nnrt.load(saved(folder, notation))
    model.trainer(ctx="numpy", seed=1)
    model.parameters.update(dict(model.parameters))  # so that they count as trained
    return model


def shapes(notation, network="Main"):
    return {name: x.shape for name, x in described(notation).networks[network].variables.items()}


def functions(notation, network="Main"):
    return {f.name: f for f in described(notation).networks[network].functions}


def jobs(optimizer="", executor="", network="Main", runtime="MainRuntime"):
    """The notation for an optimizer and an executor with these settings, and no monitor."""
    return (
        f";[Optimizer_0] Optimizer_Name=O Optimizer_NetworkName={network} {optimizer}"
        f";[Executor_0] Executor_Name=E Executor_NetworkName={runtime} {executor}"
        ";[Config] NumMonitor=0;"
    )
