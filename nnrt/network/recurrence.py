"""Console's recurrent loops as loops, which run for sequences of any length."""

from dataclasses import replace

from nnrt.functions import FUNCTIONS, loops
from nnrt.graph.core import FLOAT32
from nnrt.network.loops import LOOP_FUNCTIONS
from nnrt.network.network import Function, Network


def with_recurrence(network: Network) -> Network:
    """For running only. A loop whose turns differ in more than their data is left as it is."""
    for name in network.loops:
        if _is_regular(network, name):
            network = _rolled(network, name)
    return network


def _wires(network: Network, loop: str, kind: str) -> list[Function]:
    return [f for f in network.functions if f.type == kind and f.arguments["repeat_id"] == loop]


def _is_regular(network: Network, loop: str) -> bool:
    inside = [f for f in network.functions if loop in f.loops]
    wires = {kind: _wires(network, loop, kind) for kind in LOOP_FUNCTIONS}
    ends = wires["RecurrentOutput"]
    if wires["RepeatStart"] or wires["RepeatEnd"] or not (wires["RecurrentInput"] and ends):
        return False
    produced = {name for function in inside for name in function.outputs}
    varying = network.downstream(f.outputs[0] for f in inside if f.type in LOOP_FUNCTIONS)
    return (
        all(f.loops == [loop] and _is_stateless(f) for f in inside)
        and all(name in produced for name, x in network.variables.items() if loop in x.loops)
        and all(not f.loops and f.arguments["length"] == network.loops[loop] for f in ends)
        and not any(f.inputs[1] in varying for f in wires["Delay"])
    )


def _is_stateless(function: Function) -> bool:
    if function.type not in FUNCTIONS:
        return function.type in LOOP_FUNCTIONS
    definition = FUNCTIONS[function.type]
    has_services = any(map(definition.uses, ("random", "state", "measure")))
    writes = function.inputs[definition.traits.state] and function.arguments.get("batch_stat", True)
    return not (has_services or writes)


def _rolled(network: Network, loop: str) -> Network:
    delays, starts, ends = (
        _wires(network, loop, kind) for kind in ("Delay", "RecurrentInput", "RecurrentOutput")
    )
    variables = {
        n: replace(x, loops=[]) if loop in x.loops else x for n, x in network.variables.items()
    }
    wiring = [*delays, *starts, *ends]
    functions = [
        replace(f, loops=[]) if loop in f.loops else f for f in network.functions if f not in wiring
    ]
    sources = [*(f.inputs[1] for f in delays), *(f.inputs[0] for f in starts)]
    for wire, source in zip([*delays, *starts], sources, strict=True):
        arguments = {
            "without": wire.arguments["axis"] if wire in starts else None,
            "size": (),
            "type": FLOAT32,
        }
        functions.append(Function(wire.name, loops.slot, [source], wire.outputs, arguments))
    last = [f"the last state of {f.outputs[0]}" for f in delays]
    variables |= {name: variables[f.outputs[0]] for name, f in zip(last, delays, strict=True)}
    inputs = [
        *sources,
        *(f.outputs[0] for f in (*delays, *starts)),
        *(f.inputs[0] for f in (*delays, *ends)),
    ]
    walked, stacked = (tuple(f.arguments["axis"] for f in group) for group in (starts, ends))
    settings = {"states": len(delays), "walked": walked, "stacked": stacked, "reverse": False}
    functions.append(
        Function(loop, loops.loop, inputs, [*last, *(f.outputs[0] for f in ends)], settings)
    )
    return replace(network, variables=variables, functions=functions)
