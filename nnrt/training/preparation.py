"""All that a run needs before its first step. Making it checks the model and every dataset."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, located, require
from nnrt.data.class_names import with_class_names
from nnrt.data.dataset import Dataset, RowOrder
from nnrt.data.image_choices import ImageChoices
from nnrt.data.text import ANY_STYLE, CsvStyle
from nnrt.factory.initializers import initial_values
from nnrt.factory.network import is_parameter
from nnrt.format.bundle import by_name, find
from nnrt.format.solver_state import take_states
from nnrt.runtime.contents import Contents, Parameters
from nnrt.runtime.contexts import Context
from nnrt.training.checkpoint import Settings
from nnrt.training.feeding import Feed, batch_size_for, open_datasets
from nnrt.training.monitor import Monitor
from nnrt.training.optimizer import Optimizer
from nnrt.training.stepper import Stepper
from nnrt.training.team import ALONE, Team


class Turn(NamedTuple):
    """One optimizer's data for one iteration."""

    optimizer: Optimizer
    feed: Feed
    rows: Mapping[str, Array]
    batch: Mapping[str, Array]


def read_model(model: str, parameter_files: Sequence[str], team: Team = ALONE) -> Contents:
    """Parameter files give weights and solver states, but never the set-up they were saved with."""
    bundle = team.read(Path(model))
    for path in parameter_files:
        later = team.read(Path(path))
        with located(path):
            require(later.parameters, "expected parameters, found none")
            for name, parameter in later.parameters.items():
                bundle.add_parameter(name, parameter)
        take_states(bundle, later)
        # Weights suit only the images that they were trained on.
        bundle.attachments = ImageChoices.saved_in(later.attachments).added_to(bundle.attachments)
    parameters = Parameters(bundle.parameters)
    return Contents([model, *parameter_files], bundle.description, parameters, bundle.attachments)


class Setup:
    def __init__(
        self,
        contents: Contents,
        context: Context,
        settings: Settings,
        *,
        epochs: int | None,
        memory_budget: int,
        fresh_solvers: bool,
        style: CsvStyle = ANY_STYLE,
        team: Team = ALONE,
    ) -> None:
        seed, batch_size, controls = settings.seed or 0, settings.batch_size, settings.controls
        self.settings = settings._replace(seed=seed)
        description, stored = contents.description, set(contents.parameters)
        with located(contents.label):
            team.divide(contents)
            sizes = {
                o.name: batch_size or batch_size_for(contents, o) for o in description.optimizer
            }
        self.stepper = stepper = Stepper(
            contents, context, seed, controls, sizes, fresh_solvers=fresh_solvers, team=team
        )
        self.config = config = stepper.config
        if epochs is not None:
            config.max_epoch = epochs
        self.monitors: list[Monitor] = []
        with located(contents.label):
            require(
                config.max_epoch == 0 or min(config.max_epoch, config.iter_per_epoch) > 0,
                f"expected max_epoch and iter_per_epoch above 0, found {config.max_epoch} "
                f"and {config.iter_per_epoch}",
            )
            for name, entry in by_name(description.monitor).items():
                with located(f"monitor {name!r}"):
                    size = batch_size or batch_size_for(contents, entry)
                    self.monitors.append(Monitor(stepper, entry, size))
                    self.monitors[-1].wiring.initialize(contents.parameters, seed)
            initialize_remaining(contents, seed)
        self.initialized = [name for name in contents.parameters if name not in stored]

        jobs: list[Optimizer | Monitor] = [*stepper.optimizers, *self.monitors]
        readers = {job: (job.description, job.wiring) for job in jobs}
        self.datasets = open_datasets(contents, list(readers.values()), memory_budget, style)
        _keep_class_names(contents, self.datasets)
        for name, data in self.datasets.items():
            team.require_same_files(f"dataset {name!r}", [data.table.path])
        self.feeds = {job: Feed(reader, self.datasets) for job, reader in readers.items()}
        self.batch_size = max(self.feeds[optimizer].batch_size for optimizer in stepper.optimizers)
        self.orders = {
            name: RowOrder(len(data), find(description.dataset, name, "dataset").shuffle, (seed, i))
            for i, (name, data) in enumerate(self.datasets.items())
        }

    def next_turns(self) -> list[Turn]:
        """A dataset advances once in an iteration, and all its optimizers get that batch."""
        feeds = {optimizer: self.feeds[optimizer] for optimizer in self.stepper.active()}
        sizes = {name: feed.batch_size for feed in feeds.values() for name in feed.datasets}
        team = self.stepper.team

        def own(read: Callable[[RowOrder, int], Array]) -> dict[str, Array]:
            return {
                name: read(self.orders[name], size * team.batches).reshape(-1, size)[
                    team.batch_index
                ]
                for name, size in sizes.items()
            }

        rows = own(RowOrder.take)
        turns = [Turn(optimizer, feed, rows, feed.batch(rows)) for optimizer, feed in feeds.items()]
        coming = own(RowOrder.peek)
        for feed in feeds.values():
            feed.prefetch(coming)
        return turns

    @property
    def layout(self) -> dict[str, int | str]:
        """What a checkpoint's counts and solver states take for granted."""
        solvers = (optimizer.memory.id for optimizer in self.stepper.optimizers)
        config = self.stepper.contents.description.training_config  # as for one process
        return {
            "the number of steps in an epoch": config.iter_per_epoch,
            **{f"the solver of {name!r}": solver for name, solver in solvers},
            **{f"the number of rows in {name!r}": len(x) for name, x in self.datasets.items()},
        }


def _keep_class_names(contents: Contents, datasets: Mapping[str, Dataset]) -> None:
    """Those of a header, unless the model has its own."""
    lists = (names for dataset in datasets.values() for names in dataset.class_names.values())
    contents.attachments = {
        **with_class_names({}, next(filter(None, lists), [])),
        **contents.attachments,
    }


def initialize_remaining(contents: Contents, seed: int) -> None:
    """Give values to the parameters that only other networks use, so that the result runs whole."""
    for network in by_name(contents.description.network):
        try:
            variables = contents.network(network).variable
        except NnrtError:  # a network that is not being run may be faulty
            continue
        for variable in variables:
            name, shape = variable.name, tuple(variable.shape.dim)
            wanted = is_parameter(variable) and min(shape, default=1) > 0
            if wanted and name not in contents.parameters:
                with located(f"variable {name!r}"):
                    kind, multiplier = variable.initializer.type, variable.initializer.multiplier
                    contents.parameters[name] = initial_values(kind, multiplier, shape, name, seed)
