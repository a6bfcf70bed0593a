"""Moving a run's whole state into a checkpoint, and back."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace

from nnrt.base.arrays import aligned_zeros
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.data.recipe import Recipe
from nnrt.format.solver_state import read_state
from nnrt.runtime.model_data import ModelData
from nnrt.training.checkpoint import Checkpoint, HeldArray, RunState, Settings, Snapshot
from nnrt.training.controls import Controls
from nnrt.training.history import DECIDING_MONITOR, Epoch, is_lowest
from nnrt.training.preparation import Setup
from nnrt.training.stepper import Stepper


def as_model(model: ModelData) -> Snapshot:
    """The model as it is now, with no state of a run."""
    return Snapshot(model.description, model.parameters.stored, model.attachments)


def as_checkpoint(stepper: Stepper, run: RunState) -> Snapshot:
    stepper.model.parameters.settle()
    memories = [optimizer.memory for optimizer in stepper.optimizers]
    arrays = [HeldArray(None, name, x) for (name, _), x in stepper.model.buffers.items()]
    arrays += [HeldArray(m.id.name, *entry) for m in memories for entry in m.accumulated().items()]
    solvers = {memory.id: memory.state() for memory in memories}
    return replace(as_model(stepper.model), run=run, solvers=solvers, arrays=arrays)


def inherited(given: Settings, checkpoint: Checkpoint | None) -> tuple[Settings, list[str]]:
    """Fill what was not given from the checkpoint. Also returns what was given otherwise."""
    if checkpoint is None or checkpoint.run is None:
        return given, []
    before, now = (
        {"seed": each.seed, "batch_size": each.batch_size, **asdict(each.controls)}
        for each in (checkpoint.run.settings, given)
    )
    merged = {name: before[name] if value in (None, ()) else value for name, value in now.items()}
    changed = [name for name in merged if merged[name] != before[name]]
    return Settings(merged.pop("seed"), merged.pop("batch_size"), Controls(**merged)), changed


def inherit_recipe(model: ModelData, given: Recipe, checkpoint: Checkpoint | None) -> list[str]:
    """Save the user's recipe, over the checkpoint's. Returns the settings in which they differ."""
    before = Recipe.saved_in(checkpoint.model.attachments if checkpoint else {})
    model.attachments = given.over(before).added_to(model.attachments)
    return [name for name, x in given.given.items() if checkpoint and x != getattr(before, name)]


def restore(setup: Setup, checkpoint: Checkpoint) -> None:
    """Put a checkpoint's numbers in place. No step may have run yet."""
    stepper, model, saved = setup.stepper, setup.stepper.model, checkpoint.model
    with located(checkpoint.path):
        try:
            _require_same_run(model, checkpoint, setup.layout)
            for name, digest in checkpoint.run.digests.items() if checkpoint.run else ():
                if setup.digests.get(name, digest) != digest:
                    path = setup.datasets[name].table.path
                    raise NnrtError(f"the samples of {path} are not those that it was trained with")
            for name, parameter in saved.parameters.items():
                if name in model.parameters:
                    model.parameters[name] = parameter.array
        except NnrtError as error:
            raise NnrtError(
                f"it belongs to another run: {error}. To train on from its weights, "
                "pass it with `parameters` and choose another folder with `out`"
            ) from error
        for memory in (optimizer.memory for optimizer in stepper.optimizers):
            memory.restore(
                read_state(memory.id, saved.description, saved.attachments),
                {x.name: x.array for x in checkpoint.arrays if x.optimizer == memory.id.name},
            )
    for _, name, array in (held for held in checkpoint.arrays if held.optimizer is None):
        model.buffers.setdefault((name, array.shape), aligned_zeros(array.shape))[...] = array


def _require_same_run(
    model: ModelData, checkpoint: Checkpoint, layout: Mapping[str, int | str]
) -> None:
    ours, theirs = set(model.parameters), set(checkpoint.model.parameters)
    if any(network.has_types for network in model.description.networks.values()):
        # A checkpoint may have other constants of an ONNX file, and fewer of its weights.
        theirs = {name for name in theirs if not name.startswith("constant/")}
        ours &= theirs
    if checkpoint.run is None:  # nnabla saves only the parameters of the networks that it built
        ours &= theirs
    require(
        ours == theirs, f"only one of the two has the parameters {listing(sorted(ours ^ theirs))}"
    )
    saved = checkpoint.run.layout if checkpoint.run else layout
    for fact in {**saved, **layout}:
        before, now = saved.get(fact, "none"), layout.get(fact, "none")
        require(before == now, f"{fact} was {before}, and is now {now}")


def history_from_report(report: Mapping[int, dict[str, float]], epochs: int) -> list[Epoch]:
    """The history behind a checkpoint of nnabla's, which holds none."""
    history: list[Epoch] = []
    for number in range(1, epochs + 1):
        values = report.get(number, {})
        best = is_lowest(values.get(DECIDING_MONITOR, math.nan), history)
        history.append(Epoch(number, values, 0.0, None, best))
    return history
