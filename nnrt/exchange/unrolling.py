"""A model whose loops are written out, for programs that do not know Console's loops."""

from dataclasses import replace

from nnrt.base.errors import located
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.runtime.model_data import ModelData


def without_loops(model: ModelData) -> ModelData:
    description = pb.NNablaProtoBuf()
    description.CopyFrom(model.description)
    with located(model.label):
        expansions = {name: model.expansion(name) for name in by_name(description.network)}
    del description.network[:]
    description.network.extend(expansion.network for expansion in expansions.values())
    jobs: list[pb.Optimizer | pb.Monitor | pb.Executor]
    jobs = [*description.optimizer, *description.monitor, *description.executor]
    for job in jobs:
        copies = expansions[job.network_name].copies if job.network_name in expansions else {}
        for field, entries in job.ListFields():
            if field.name.endswith("_variable"):
                originals = [type(entry).FromString(entry.SerializeToString()) for entry in entries]
                del entries[:]
                for entry in originals:
                    for name in copies.get(entry.variable_name, [entry.variable_name]):
                        entries.append(entry)
                        entries[-1].variable_name = name
    return replace(model, description=description)
