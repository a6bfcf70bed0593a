"""Finding the update that spoilt the weights, by going over the same steps again."""

from nnrt.base.errors import listing
from nnrt.training.preparation import Setup


def first_bad_update(setup: Setup, last_iteration: int) -> str | None:
    """Describe it, given a run set back to a point before. None if no update is at fault."""
    stepper, parameters = setup.stepper, setup.stepper.model.parameters
    if stepper.spoilt_parameters():
        return None
    while stepper.iteration <= last_iteration:
        for optimizer, _, _, batch in setup.next_turns():
            before = {name: parameters[name] for name in optimizer.bound.parameters}
            stepper.run(optimizer, batch)
            if names := stepper.spoilt_parameters():
                parameters.update(before)
                return (
                    f"{stepper.model.label}: optimizer {optimizer.description.name!r}: the "
                    f"update of step {stepper.iteration + 1} put NaN or infinity into "
                    f"{listing(names, most=3)}: {stepper.explain(optimizer, batch)}"
                )
        stepper.iteration += 1
    return None
