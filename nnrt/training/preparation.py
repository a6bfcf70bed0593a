"""All that a run needs before its first step. Making it checks the model and every dataset."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from nnrt.base.arrays import Array, ceil_div
from nnrt.base.entries import CLASS_NAMES
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.files import seen_from
from nnrt.data.augmentation import Augmenter
from nnrt.data.dataset import RowOrder
from nnrt.data.recipe import Recipe
from nnrt.data.text import CsvStyle
from nnrt.factory.initializers import initial_values
from nnrt.format.solver_state import take_states
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters
from nnrt.training.augmenting import augmenter_for
from nnrt.training.checkpoint import Settings
from nnrt.training.classes import match_classes
from nnrt.training.communicator import Communicator
from nnrt.training.epochs import Turn
from nnrt.training.feeding import Feed, Reader, batch_size_for, open_datasets
from nnrt.training.monitor import Monitor
from nnrt.training.optimizer import Optimizer
from nnrt.training.schedules import Pace
from nnrt.training.stepper import Stepper


def read_model(model: str, parameter_files: Sequence[str], communicator: Communicator) -> ModelData:
    """Parameter files give weights and solver states, but never the set-up they were saved with."""
    bundle = communicator.read(Path(model))
    for path in parameter_files:
        later = communicator.read(Path(path))
        if later.parameters:
            ModelData([model], bundle.description).require_use_for(path, later.parameters)
        with located(path):
            require(later.parameters, "expected parameters, found none")
            for name, parameter in later.parameters.items():
                bundle.add_parameter(name, parameter)
        take_states(bundle, later)
        # Weights suit only the inputs and the classes that they were trained on.
        bundle.attachments = Recipe.saved_in(later.attachments).added_to(bundle.attachments)
        bundle.attachments |= {n: x for n, x in later.attachments.items() if n == CLASS_NAMES}
    parameters = Parameters(bundle.parameters)
    return ModelData([model, *parameter_files], bundle.description, parameters, bundle.attachments)


class Setup:
    """`recipe` is what the user gave, and `moved` has the datasets that they named files for."""

    def __init__(
        self,
        model: ModelData,
        context: Context,
        settings: Settings,
        *,
        epochs: int | None,
        memory_budget: int,
        recipe: Recipe,
        moved: Collection[str],
        style: CsvStyle,
        communicator: Communicator,
    ) -> None:
        seed, batch_size, controls = settings.seed or 0, settings.batch_size, settings.controls
        self.settings = settings._replace(seed=seed)
        description, stored = model.description, set(model.parameters)
        with located(model.label):
            communicator.divide(model)
            optimizers = description.optimizers.values()
            sizes = {job.name: batch_size or batch_size_for(model, job) for job in optimizers}
        self.stepper = stepper = Stepper(model, context, seed, controls, sizes, communicator)
        self.config = config = stepper.config
        if epochs is not None:
            config.max_epoch = epochs
        self.monitors: list[Monitor] = []
        with located(model.label):
            require(config.max_epoch >= 0, f"max_epoch is negative: {config.max_epoch}")
            if config.max_epoch:
                self._require_learning()
            for name, entry in description.monitors.items():
                with located(f"monitor {name!r}"):
                    size = batch_size or batch_size_for(model, entry)
                    self.monitors.append(Monitor(stepper, entry, size))
                    self.monitors[-1].bound.initialize(model.parameters, seed)
            initialize_remaining(model, seed)
        self.initialized = [name for name in model.parameters if name not in stored]

        jobs: list[Reader] = [*stepper.optimizers, *self.monitors]
        self.datasets, self.journal = open_datasets(model, jobs, recipe, memory_budget, style)
        self.digests = {name: dataset.digest() for name, dataset in self.datasets.items()}
        with located(model.label):
            self.notes = match_classes(model, list(self.datasets.values()))
        for name, data in self.datasets.items():
            communicator.require_same_files(f"dataset {name!r}", [data.table.path])
        self.feeds = {job: Feed(job, self.datasets) for job in jobs}
        self.batch_size = max(self.feeds[optimizer].batch_size for optimizer in stepper.optimizers)
        self.orders = {
            name: RowOrder(len(data), description.datasets[name].shuffle, (seed, i))
            for i, (name, data) in enumerate(self.datasets.items())
        }
        self._augmenters = self._plan_augmentation() if settings.augment or settings.flip else {}
        with located(model.label):
            self._size_epochs(moved)

    def _plan_augmentation(self) -> dict[Optimizer, Augmenter]:
        found = {
            optimizer: augmenter
            for optimizer in self.stepper.optimizers
            if (augmenter := augmenter_for(self.feeds[optimizer], self.journal, self.settings))
        }
        require(found, "`augment` and `flip` apply to pictures, but no input in training is one")
        changes = dict.fromkeys(augmenter.describe() for augmenter in found.values())
        self.notes += (f"Training pictures are {each}, at random" for each in changes)
        return found

    def _require_learning(self) -> None:
        optimizers = self.stepper.optimizers
        require(
            any(each.trained or each.bound.writes for each in optimizers),
            "no optimizer has a parameter to train; that needs a parameter_variable with a "
            "learning_rate_multiplier above 0",
        )
        require(
            self.settings.controls.learning_rate is not None
            or any(each.rate or each.bound.writes for each in optimizers),
            "the learning rate is 0, so nothing would be learnt; give one with `learning_rate`",
        )

    def _size_epochs(self, moved: Collection[str]) -> None:
        """An epoch is a pass, unless the file counts its steps for these data and this size."""
        stepper, config = self.stepper, self.config
        stated, batches = stepper.model.description.training, stepper.communicator.batches
        names = {name for each in stepper.optimizers for name in self.feeds[each].datasets}
        rows, size = max((len(self.datasets[name]) for name in names), default=0), self.batch_size
        networks = stepper.model.description.networks
        sizes = {
            batch_size_for(stepper.model, job) or networks[job.network].batch_size
            for job in stepper.model.description.optimizers.values()
        }
        is_pass = stated.iter_per_epoch in (rows // size, ceil_div(rows, size))
        is_outdated = bool(names & set(moved)) and not is_pass
        is_outdated |= self.settings.batch_size is not None and sizes != {size}
        epoch = 1.0
        if rows and (is_outdated or stated.iter_per_epoch <= 0):
            config.iter_per_epoch = ceil_div(rows, size * batches)
            if stated.iter_per_epoch > 0:
                epoch = config.iter_per_epoch * batches / stated.iter_per_epoch
        require(
            config.iter_per_epoch > 0 or not config.max_epoch,
            f"expected iter_per_epoch above 0 or a dataset to count, found {config.iter_per_epoch}",
        )
        run = config.max_epoch / stated.max_epoch if stated.max_epoch > 0 else 1.0
        for optimizer in stepper.optimizers:
            optimizer.keep_pace(Pace(batches, epoch, run))

    def files(self) -> Iterator[str]:
        """Those of all datasets."""
        return (file for dataset in self.datasets.values() for file in dataset.files())

    def name_data_from(self, folder: Path, typed: Collection[Path]) -> None:
        """Spell the paths that the user `typed` so that a model in `folder` finds them."""
        spellings = {str(path.resolve()): seen_from(folder, path) for path in typed}
        for dataset in self.stepper.model.description.datasets.values():
            dataset.uri = spellings.get(dataset.uri, dataset.uri)

    def next_turns(self) -> list[Turn]:
        """A dataset advances once in an iteration, and all its optimizers get that batch."""
        feeds = {optimizer: self.feeds[optimizer] for optimizer in self.stepper.active()}
        sizes = {name: feed.batch_size for feed in feeds.values() for name in feed.datasets}
        communicator = self.stepper.communicator

        def own(read: Callable[[RowOrder, int], Array]) -> dict[str, Array]:
            rows = {}
            for name, size in sizes.items():
                batches = read(self.orders[name], size * communicator.batches).reshape(-1, size)
                rows[name] = batches[communicator.batch_index]
            return rows

        positions = {name: self.orders[name].position for name in sizes}
        rows, turns = own(RowOrder.take), []
        for optimizer, feed in feeds.items():
            batch = feed.batch(rows)
            if augmenter := self._augmenters.get(optimizer):
                before = positions[next(iter(feed.datasets))]
                batch = augmenter.apply(batch, before + communicator.batch_index * feed.batch_size)
            turns.append(Turn(optimizer, batch, feed.batch_size, feed.blaming(rows)))
        coming = own(RowOrder.peek)
        for feed in feeds.values():
            feed.prefetch(coming)
        return turns

    @property
    def layout(self) -> dict[str, int | str]:
        """What a checkpoint's counts and solver states take for granted."""
        solvers = (optimizer.memory.id for optimizer in self.stepper.optimizers)
        config = self.stepper.model.description.training  # as for one process
        return {
            "the number of steps in an epoch": config.iter_per_epoch,
            **{f"the solver of {name!r}": solver for name, solver in solvers},
            **{f"the number of rows in {name!r}": len(x) for name, x in self.datasets.items()},
        }


def initialize_remaining(model: ModelData, seed: int) -> None:
    """Give values to the parameters that only other networks use, so that the result runs whole."""
    for network in model.description.networks:
        try:
            variables = model.network(network).variables.values()
        except NnrtError:  # a network that is not being run may be faulty
            continue
        for variable in variables:
            name, shape = variable.name, variable.shape
            wanted = variable.is_parameter and not variable.values and min(shape, default=1) > 0
            if wanted and name not in model.parameters:
                with located(f"variable {name!r}"):
                    kind, multiplier = variable.initializer.type, variable.initializer.multiplier
                    model.parameters[name] = initial_values(kind, multiplier, shape, name, seed)
